"""The `purgatorio` command. Nothing slow or unportable may be imported before `main` runs."""

import sys
from importlib.util import find_spec


def main() -> None:
    if find_spec("fcntl") is None:
        print("purgatorio: only Linux is supported; on Windows, run it in WSL", file=sys.stderr)
        sys.exit(2)
    try:
        from purgatorio.cli.app import run

        run()
    except BaseException as error:
        # Python 3.11 wraps an interrupt that comes while a class is being defined.
        if isinstance(error.__cause__ or error, KeyboardInterrupt):
            sys.exit(130)
        raise
