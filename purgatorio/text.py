"""Showing text that strangers wrote, and amounts."""

import re

# Controls, line breaks, stray bytes, and what sets the direction of the text that follows it.
# Joiners and direction marks are spelling in many scripts, and reorder no more than a letter does.
_COMMANDS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

SECRET_KEY = re.compile(r"(?i)nsec1[a-z0-9]{20,}")
"""Even one that is mistyped or cut short gives too much away."""


def printable(text: str, limit: int = 300) -> str:
    """Return one bounded line in which control characters are spelled out, not obeyed."""
    shown = spelled_out(text[:limit])
    return shown + "…" if len(text) > limit else shown


def spelled_out(text: str, but: str = "") -> str:
    """Spell out every control character that is not in `but`."""
    return _COMMANDS.sub(lambda c: c[0] if c[0] in but else ascii(c[0])[1:-1], text)


def without_secret_keys(text: str) -> str:
    """For errors and logs, which quote what people have pasted, and are passed around."""
    return SECRET_KEY.sub("[a secret key]", text)


def size(count: int) -> str:
    """Return a number of bytes the way settings spell it."""
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= scale:
            return f"{round(count / scale, 1):g} {unit}"
    return count_of(count, "byte")


def count_of(number: int, noun: str) -> str:
    plural = "repositories" if noun == "repository" else f"{noun}s"
    return f"{number} {noun if number == 1 else plural}"


def duration(seconds: float) -> str:
    """Such as `45 s`, `12 min` or `3 h 5 min`."""
    whole = max(0, round(seconds))
    if whole < 120:
        return f"{whole} s"
    hours, minutes = divmod(round(whole / 60), 60)
    if hours >= 48:
        return f"{round(hours / 24)} days"
    if not hours:
        return f"{minutes} min"
    return f"{hours} h {minutes} min" if minutes else f"{hours} h"
