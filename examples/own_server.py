"""Purgatory and throttled fetching alone, for a server that admits events by its own rules.

    python own_server.py DATA < requests.jsonl

Each line is one of these. A real server would get them from its relay and its git routes.

    {"hold": EVENT, "urls": [URL, ...]}
    {"push": PACK_FILE, "owner": HEX_KEY, "identifier": TEXT}
    {"drop": EVENT_ID}
    {"hunt": IDENTIFIER}
"""

import json
import sys
import threading
from pathlib import Path
from typing import Any

try:
    import purgatorio
    from purgatorio import AwaitIdle, DropEvent, Dropped, Event, HoldEvent, HuntNow, Released
except ImportError as error:
    sys.exit(f"own_server.py: {error}; install Purgatorio, or run this with `./dev python`")


def handle(system: purgatorio.System, request: dict[str, Any]) -> None:
    if "hold" in request:
        hold = HoldEvent(Event.from_dict(request["hold"]), delay=0, sources=request["urls"])
        receipt = system.ask(hold)
        say(f"{receipt.standing} {receipt.id} {receipt.message}")
    elif "push" in request:
        repo = purgatorio.RepoAddress(request["owner"], request["identifier"])
        with Path(request["push"]).open("rb") as pack:
            purgatorio.receive_pack(system, repo, pack)
    elif "drop" in request:
        system.ask(DropEvent(request["drop"]))
    else:
        system.ask(HuntNow(request["hunt"]))


def report(outcomes: purgatorio.Subscription[Released | Dropped]) -> None:
    for outcome in outcomes:
        how = "released" if isinstance(outcome, Released) else outcome.reason
        say(f"{how} {outcome.event.id}")


def say(line: str) -> None:
    print(line + "\n", end="", flush=True)  # In one piece, since two threads print.


def main(data: Path) -> None:
    # Leave out `allow_private_hosts` if strangers choose the URLs.
    settings = purgatorio.Settings(data=data, allow_private_hosts=True)
    with purgatorio.start(settings) as system, purgatorio.taking_commands(system):
        reporter = threading.Thread(target=report, args=[system.subscribe(Released, Dropped)])
        reporter.start()
        for line in filter(bytes.strip, sys.stdin.buffer):
            try:
                handle(system, json.loads(line))
            except (purgatorio.PurgatorioError, ValueError, KeyError, TypeError, OSError) as error:
                print("bad request:", repr(error), file=sys.stderr)
        system.ask(AwaitIdle(), timeout=None)
    reporter.join()


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit("usage: python own_server.py DATA < requests.jsonl")
    try:
        main(Path(sys.argv[1]))
    except purgatorio.PurgatorioError as error:
        sys.exit(f"own_server.py: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
