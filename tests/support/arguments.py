"""The command line of the long-running checks, none of which may pass by doing nothing."""

import sys
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser, ArgumentTypeError


def parser_for(module, description):
    return ArgumentParser(
        f"python -m {module}",
        description=description,
        formatter_class=ArgumentDefaultsHelpFormatter,
    )


def run_check(main):
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Interrupted.")


def natural(text):
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def positive(text):
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)
