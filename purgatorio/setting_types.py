"""What a setting may be: how each type is read from a flag or a file, checked, and shown."""

import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from purgatorio.text import size

_TRUTH = {"1": True, "true": True, "yes": True, "on": True}
_TRUTH |= {"0": False, "false": False, "no": False, "off": False}
_UNITS = {"": 1, "b": 1, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40}
_UNITS |= {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}


class SettingType:
    name: str
    """In the docs."""
    metavar: str
    """In `--help`."""

    def read(self, raw: object) -> object:
        """`raw` is a text, or a value from TOML. Raises `ValueError`."""
        raise NotImplementedError

    def problems(self, value: Any) -> Iterator[str]:
        raise NotImplementedError

    def show(self, value: Any) -> str:
        """As a user would type it."""
        return str(value)


class Switch(SettingType):
    name = "switch"

    def read(self, raw: object) -> bool:
        try:
            return _TRUTH[str(raw).strip().lower()]
        except KeyError:
            raise ValueError("expected true or false") from None

    def problems(self, value: Any) -> Iterator[str]:
        if isinstance(value, str):  # Any text but the empty one would count as true.
            yield f"must be True or False, not the text {value!r}"

    def show(self, value: bool) -> str:
        return str(value).lower()


class Number(SettingType):
    name, metavar = "number", "N"

    def __init__(self, least: int = 1) -> None:
        self._least = least

    def read(self, raw: object) -> float:
        try:
            return int(str(raw))
        except ValueError:
            raise ValueError("expected a whole number") from None

    def problems(self, value: Any) -> Iterator[str]:
        if not (isinstance(value, int | float) and self._least <= value < math.inf):
            yield f"must be a number, at least {self._least}, not {value!r}"


class Size(Number):
    name, metavar = "size", "SIZE"

    def read(self, raw: object) -> int:
        found = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([a-z]*)", str(raw).strip().lower())
        if not found or found[2] not in _UNITS or ("." in found[1] and not found[2]):
            raise ValueError("expected a size such as 500000, 192KiB or 2GiB")
        return int(float(found[1]) * _UNITS[found[2]])

    def show(self, value: int) -> str:
        return size(value).replace(" ", "") if value >= 1024 else str(value)


class Seconds(Number):
    name, metavar = "seconds", "SECONDS"

    def read(self, raw: object) -> float:
        try:
            return float(str(raw))
        except ValueError:
            raise ValueError("expected a number") from None

    def show(self, value: float) -> str:
        return f"{value:g}"


class Days(Seconds):
    name, metavar = "days", "N"


class Text(SettingType):
    name, metavar = "text", "TEXT"

    def __init__(self, check: Callable[[str], object] = str) -> None:
        """`check` raises `ValueError` for a text that will not do."""
        self._check = check

    def read(self, raw: object) -> object:
        if not isinstance(raw, str):
            raise ValueError("expected a text")
        return raw

    def problems(self, value: Any) -> Iterator[str]:
        if not isinstance(value, str | os.PathLike):
            yield f"must be a text, not {value!r}"
            return
        try:
            self._check(os.fspath(value))
        except ValueError as error:
            yield f"{value!r}: {error}"


class Folder(Text):
    metavar = "DIR"

    def read(self, raw: object) -> Path:
        return Path(os.path.expanduser(str(super().read(raw))))


class Texts(Text):
    name, metavar = "list", "LIST"

    def read(self, raw: object) -> tuple[str, ...]:
        parts = raw if isinstance(raw, list) else str(raw).split(",")
        if not all(isinstance(part, str) for part in parts):
            raise ValueError("expected a list of texts")
        return tuple(filter(None, map(str.strip, parts)))

    def problems(self, value: Any) -> Iterator[str]:
        if isinstance(value, str):
            yield f"must be a list, not the text {value!r}"
        elif isinstance(value, tuple | list):
            for entry in value:
                yield from super().problems(entry)

    def show(self, value: tuple[str, ...]) -> str:
        return ",".join(value)
