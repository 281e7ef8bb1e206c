"""Purgatory and throttled fetching alone, for a server that admits events by its own rules.

    python own_server.py DATA < requests.jsonl

Each line is one of these. A real server would get them from its relay and its git routes.

    {"hold": EVENT, "urls": [URL, ...]}
    {"push": PACK_FILE, "owner": HEX_KEY, "identifier": TEXT}
    {"drop": EVENT_ID}
    {"hunt": IDENTIFIER}
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

import purgatorio
from purgatorio import AwaitIdle, DropEvent, Dropped, Event, HoldEvent, HuntNow, Released


async def handle(system: purgatorio.System, request: dict[str, Any]) -> None:
    if "hold" in request:
        hold = HoldEvent(Event.from_dict(request["hold"]), delay=0, sources=request["urls"])
        receipt = await system.ask_async(hold)
        print(receipt.standing, receipt.id, receipt.message)
    elif "push" in request:
        repo = purgatorio.RepoAddress(request["owner"], request["identifier"])
        with Path(request["push"]).open("rb") as pack:
            await asyncio.to_thread(purgatorio.receive_pack, system, repo, pack)
    elif "drop" in request:
        await system.ask_async(DropEvent(request["drop"]))
    else:
        await system.ask_async(HuntNow(request["hunt"]))


async def report(outcomes: purgatorio.Subscription[Released | Dropped]) -> None:
    async for outcome in outcomes:
        print("released" if isinstance(outcome, Released) else outcome.reason, outcome.event.id)


async def main(data: Path) -> None:
    # Leave out `allow_private_hosts` if strangers choose the URLs.
    async with purgatorio.start(purgatorio.Settings(data=data, allow_private_hosts=True)) as system:
        reporting = asyncio.create_task(report(system.subscribe(Released, Dropped)))
        while line := await asyncio.to_thread(sys.stdin.readline):
            try:
                await handle(system, json.loads(line))
            except (purgatorio.PurgatorioError, ValueError, KeyError, TypeError, OSError) as error:
                print("bad request:", repr(error), file=sys.stderr)
        await system.ask_async(AwaitIdle(), timeout=None)
    await reporting


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
