"""python -m tests.soak [--minutes N] [--connections N]"""

import resource
import sys
import tempfile
from pathlib import Path

from tests.soak.soak import RELAY_ACTIONS_PER_SECOND, SAMPLES, peaks, run, still_growing
from tests.support.arguments import parser_for, positive, run_check


def show(label, usage):
    print(
        f"{label}: {usage.threads} threads, {usage.descriptors} descriptors,"
        f" {usage.mebibytes:.1f} MiB",
        flush=True,
    )


def main():
    parser = parser_for("tests.soak", "Keep a server busy, and watch for leaks.")
    parser.add_argument("--minutes", type=positive, default=20, help="how long to run")
    parser.add_argument("--connections", type=positive, default=1000, help="relay clients")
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
    for name, times in tally.most_common():
        print(f"{times:>8,} {name}")
    for number, usage in enumerate(peaks(samples), 1):
        show(f"peak of quarter {number}", usage)
    if growing := still_growing(samples):
        sys.exit(f"Still growing: {', '.join(growing)}.")
    if tally["relay actions in all"] < RELAY_ACTIONS_PER_SECOND * options.minutes * 60 / 2:
        sys.exit("Less than half of the intended traffic got through, which proves too little.")
    _, early, _, late = peaks(samples)
    growth = late.mebibytes / early.mebibytes - 1
    print(
        f"From the second quarter to the last, memory grew by {growth:.1%}"
        " of the 10% allowed. Threads and descriptors kept within their bounds too."
    )


if __name__ == "__main__":
    run_check(main)
