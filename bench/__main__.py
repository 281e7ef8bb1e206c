"""Runs benchmarks, and prints medians, ratios and whether each target is met."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench import (
    commands,
    feed,
    growth,
    held,
    importing,
    mirror,
    pages,
    relay,
    scale,
    slot,
    strangers,
    sync,
    takedowns,
    transfers,
)
from bench.comparison import Checkout, check_out, compare
from bench.harness import Bench, BenchError
from bench.namespace import ISOLATED_VARIABLE, has_only_loopback, namespace_command
from bench.processes import ROOT
from bench.report import Figure
from bench.servers import Rival

BENCHMARKS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    "mirror": mirror.many,
    "import": importing.many,
    "distant": mirror.distant,
    "again": mirror.again,
    "commands": commands.commands,
    "archive": sync.archive,
    "large": mirror.large,
    "throttle": mirror.throttled,
    "slot": slot.slot,
    "held": held.held,
    "stored": growth.stored,
    "crowded-hold": growth.crowded_hold,
    "crowded-push": growth.crowded_push,
    "selective": growth.selective,
    "followers": strangers.followers,
    "siblings": strangers.siblings,
    "abuse": strangers.abuse,
    "takedowns": takedowns.takedowns,
    "scale": scale.scale,
    "ingest": relay.ingest,
    "feed": feed.feed,
    "query": relay.query,
    "clone": transfers.clone,
    "push": transfers.push,
    "pages": pages.pages,
    "restart": sync.restart,
    "spread": sync.spread,
    "heavy-mirror": mirror.heavy,
    "heavy-push": transfers.heavy,
}


def main() -> int:
    options = _parse_arguments()
    with_rival = shutil.which(Rival.name) is not None
    _restart_in_namespaces()
    if with_rival and not has_only_loopback():
        sys.exit(
            f"{Rival.name} looks for public relays, so it is run only in a network namespace, and"
            " `unshare` and `ip` could not make one; take it off the PATH to run the rest"
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that servers are stopped.
    if options.quick:
        print("Quick scale: one sample, at a twentieth of each size below. Verdicts mean little.\n")
    cache = options.cache.absolute()
    try:
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"cannot use {cache} as the cache: {error.strerror}")
    if options.against is None:
        return _report(options.names, partial(_measure, cache, options, with_rival))
    with tempfile.TemporaryDirectory(dir=cache, prefix="checkout-") as directory:
        try:
            other = check_out(options.against, cache, Path(directory))
        except BenchError as error:
            sys.exit(f"cannot check out {options.against}: {error}")
        here, flags = Checkout("this checkout", ROOT, cache), ["--quick"] if options.quick else []
        flags.append(f"--samples={options.samples}")
        return _report(options.names, lambda name: compare(name, here, other, options.turns, flags))


def _measure(
    cache: Path, options: argparse.Namespace, with_rival: bool, name: str
) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(dir=cache, prefix="work-") as work:
        yield from BENCHMARKS[name](
            Bench(cache, Path(work), options.quick, with_rival, options.samples)
        )


def _report(names: list[str], figures_of: Callable[[str], Iterator[Figure]]) -> int:
    """Return the exit status."""
    failures = 0
    for name in names or BENCHMARKS:
        print(f"{name}: {BENCHMARKS[name].__doc__}", flush=True)
        started = time.monotonic()
        try:
            for figure in figures_of(name):
                print(figure, flush=True)
        except (BenchError, OSError) as error:
            print(f"  FAILED: {error}", flush=True)
            failures += 1
        print(f"  (took {time.monotonic() - started:.0f} s)", flush=True)
    return 1 if failures else 0


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="\n".join(f"{name:<14}{run.__doc__}" for name, run in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="what to run; by default all")
    parser.add_argument("--quick", action="store_true", help="small sizes, to try it out")
    parser.add_argument(
        "--cache",
        type=Path,
        metavar="DIR",
        default=Path(tempfile.gettempdir()) / "purgatorio-bench",
        help="where inputs are kept and the work is done (%(default)s)",
    )
    parser.add_argument(
        "--samples", type=int, default=sys.maxsize, metavar="N", help="take no more than so many"
    )
    parser.add_argument("--against", metavar="COMMIT", help="take turns with that commit")
    parser.add_argument(
        "--turns", type=int, default=2, metavar="N", help="for each side of --against (%(default)s)"
    )
    options = parser.parse_args()
    if options.samples < 1:
        parser.error("--samples must be 1 or more")
    if options.turns < 1:
        parser.error("--turns must be at least 1")
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark {unknown[0]!r}; choose from {', '.join(BENCHMARKS)}")
    return options


def _restart_in_namespaces() -> None:
    """Return only if that is done already, or not allowed."""
    if ISOLATED_VARIABLE not in os.environ and (isolated := namespace_command("--mount")):
        os.environ[ISOLATED_VARIABLE] = "1"
        os.execvp("unshare", [*isolated, sys.executable, "-m", "bench", *sys.argv[1:]])


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
