"""Send a file of signed events to a relay: python publish.py wss://relay.example events.jsonl

It prints each refusal, and exits with 1 if there was any. Sending an event twice does no harm.
"""

import asyncio
import json
import sys
from pathlib import Path

try:
    import aiohttp
except ImportError as error:
    sys.exit(f"publish.py: {error}; install aiohttp, or run this with `./dev python`")

ANSWER_SECONDS = 60
PAUSE_SECONDS = 10


async def send(relay: aiohttp.ClientWebSocketResponse, line: str) -> str | None:
    """Return why the event was refused, if it was."""
    await relay.send_str(f'["EVENT",{line}]')
    while True:
        match await relay.receive_json(timeout=ANSWER_SECONDS):
            case ["OK", _, True, *_]:
                return None
            case ["OK", _, False, str(reason)]:
                return reason


async def publish(url: str, lines: list[str]) -> int:
    refused = 0
    async with aiohttp.ClientSession() as session, session.ws_connect(url) as relay:
        for line in lines:
            while (reason := await send(relay, line)) and reason.startswith("rate-limited:"):
                await asyncio.sleep(PAUSE_SECONDS)
            if reason is not None:
                print(f"{json.loads(line)['id']}: {reason!r}")
                refused += 1
    print(f"{len(lines) - refused} taken, {refused} refused")
    return 1 if refused else 0


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        text = Path(sys.argv[2]).read_text("utf-8-sig")
        events = [line for line in text.split("\n") if line.strip()]
        sys.exit(asyncio.run(publish(sys.argv[1], events)))
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, UnicodeError, aiohttp.ClientError, aiohttp.WSMessageTypeError) as error:
        sys.exit(f"stopped: {str(error) or 'the relay does not answer'}")
