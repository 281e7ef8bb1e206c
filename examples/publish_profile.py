"""Publish a member's profile on a private server, which ngit 3.0.4 needs and cannot do.

ngit account export-keys --secret | python publish_profile.py wss://git.example NAME
"""

import asyncio
import json
import sys
from pathlib import Path

try:
    import aiohttp

    from purgatorio import PurgatorioError
    from purgatorio.key_files import read_key
    from purgatorio.nostr.keys import Signer
except ImportError as error:
    sys.exit(f"publish_profile.py: {error}; install Purgatorio, or run this with `./dev python`")

PROFILE, AUTHENTICATION = 0, 22242
ANSWER_SECONDS = 60


async def publish(url: str, key: Signer, name: str) -> None:
    profile = key.sign(PROFILE, content=json.dumps({"name": name}))
    async with aiohttp.ClientSession() as session, session.ws_connect(url) as relay:
        while True:
            match await relay.receive_json(timeout=ANSWER_SECONDS):
                case ["AUTH", str(challenge)]:
                    proof = key.sign(AUTHENTICATION, [("relay", url), ("challenge", challenge)])
                    await relay.send_str(f'["AUTH",{proof.to_json().decode()}]')
                case ["OK", _, False, reason]:
                    sys.exit(f"refused: {reason!r}")
                case ["OK", profile.id, True, *_]:
                    print(f"Published the profile of {key.npub}.")
                    return
                case ["OK", _, True, *_]:  # The proof was accepted.
                    await relay.send_str(f'["EVENT",{profile.to_json().decode()}]')


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        asyncio.run(publish(sys.argv[1], read_key(Path("/dev/stdin")), sys.argv[2]))
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, PurgatorioError, aiohttp.ClientError, aiohttp.WSMessageTypeError) as error:
        sys.exit(f"stopped: {str(error) or 'the relay does not answer'}")
