"""The `purgatorio` command. Nothing slow may be imported before `main` can catch Ctrl-C."""

import sys


def main() -> None:
    try:
        from purgatorio.cli.app import run

        run()
    except BaseException as error:
        # Python 3.11 wraps an interrupt that comes while a class is being defined.
        if isinstance(error.__cause__ or error, KeyboardInterrupt):
            sys.exit(130)
        raise
