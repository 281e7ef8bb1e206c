"""python -m tests.soak [--minutes N] [--connections N]"""

import argparse
import resource
import sys
import tempfile
from pathlib import Path

from tests.soak.soak import RELAY_ACTIONS_PER_SECOND, SAMPLES, peaks, run, still_growing
from tests.support.arguments import positive


def show(label, usage):
    print(
        f"{label}: {usage.threads} threads, {usage.descriptors} descriptors,"
        f" {usage.mebibytes:.1f} MiB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description="Keep a server busy, and watch for leaks.")
    parser.add_argument("--minutes", type=positive, default=20)
    parser.add_argument("--connections", type=positive, default=1000)
    options = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def progress(samples):
        if len(samples) % 6 == 0:
            show(f"minute {len(samples) * options.minutes / SAMPLES:g}", samples[-1])

    with tempfile.TemporaryDirectory() as root:
        samples, tally = run(
            Path(root), options.minutes * 60, options.connections, on_sample=progress
        )
    for name, times in sorted(tally.items()):
        print(f"{times:>8,} {name}")
    for number, usage in enumerate(peaks(samples), 1):
        show(f"peak of quarter {number}", usage)
    if growing := still_growing(samples):
        sys.exit(f"Still growing: {', '.join(growing)}.")
    if tally["relay actions in all"] < RELAY_ACTIONS_PER_SECOND * options.minutes * 60 / 2:
        sys.exit("Less than half of the intended traffic got through, which proves too little.")
    print("Threads, descriptors and memory levelled off.")


if __name__ == "__main__":
    main()
