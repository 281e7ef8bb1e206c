"""Types for the arguments of the long-running checks, so that none passes by doing nothing."""

from argparse import ArgumentTypeError


def natural(text):
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def positive(text):
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)
