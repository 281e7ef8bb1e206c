"""python -m tests.simulation [--seeds N] [--first SEED] [--trace]"""

import re
import sys
import time
import traceback
from collections import Counter

from tests.simulation.scheduler import Violation
from tests.simulation.world import simulate
from tests.support.arguments import parser_for, positive, run_check


def narrate(line):
    line = re.sub(r"sig='\w+'|<[^<>]* at 0x\w+>", "…", line)
    print(re.sub(r"\b([0-9a-f]{8})[0-9a-f]{32,}", r"\1", line))


def main():
    parser = parser_for(
        "tests.simulation", "Run the deterministic simulation, about five seeds a second."
    )
    parser.add_argument("--seeds", type=positive, default=10_000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start with")
    parser.add_argument(
        "--trace", action="store_true", help="run the first seed alone, and print each message"
    )
    options = parser.parse_args()
    count = 1 if options.trace else options.seeds
    seen, failures, digest = Counter(), 0, 0
    for seed in range(options.first, options.first + count):
        try:
            world = simulate(seed, narrate if options.trace else None)
        except (Violation, Exception) as error:
            failures += 1
            print(f"seed {seed}: {error!r:.300}", flush=True)
            if options.trace:
                traceback.print_exc(file=sys.stdout)
        else:
            seen += world.seen
            digest ^= world.digest
    for name, times in sorted(seen.items(), key=lambda item: item[0].lower()):
        print(f"{times:>12,} {name}")
    print(f"{count:,} seeds, {failures} failed, digest {digest:08x}")
    print(f"{time.process_time():.0f} s of CPU", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    run_check(main)
