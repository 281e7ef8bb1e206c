"""Checks a request in the thread that sends it, where a mistake is best reported."""

import math
import re
from dataclasses import fields
from numbers import Integral, Real
from types import UnionType
from typing import Any, get_args

from purgatorio.errors import PurgatorioError
from purgatorio.messages.requests import PublicRequest
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.urls import parse_url

_SURROGATE = re.compile("[\ud800-\udfff]")
_ORIGINS = tuple(Origin)


class BadArgument(PurgatorioError, TypeError, ValueError):
    """A program has passed something that makes no sense."""


def check_request(request: object) -> None:
    checked = (_CHECKED_FIELDS[base] for base in type(request).__mro__ if base in _CHECKED_FIELDS)
    if (names := next(checked, None)) is None:
        raise BadArgument(f"expected a message such as SubmitEvent(event), not {request!r}")
    for name, kind in names:
        value = getattr(request, name)
        if expected := _unmet(name, kind, value):
            raise BadArgument(f"{type(request).__name__}: {name} must be {expected}, not {value!r}")


def _unmet(name: str, kind: Any, value: object) -> str | None:
    """What the value should have been, unless it is fine."""
    if name == "origin":
        return None if value in _ORIGINS else f"one of {', '.join(Origin)}"
    if name == "delay" and value is not None:
        is_sound = isinstance(value, Real) and 0 <= float(value) < math.inf
        return None if is_sound else "zero or more seconds"
    if name == "limit" and value is not None:
        is_sound = isinstance(value, Integral) and int(value) >= 0
        return None if is_sound else "a whole number, zero or more"
    if name == "sources":
        urls = value if isinstance(value, list | tuple) else [] if value is None else [None]
        is_sound = all(isinstance(url, str) and parse_url(url) for url in urls)
        return None if is_sound else "a list of http or https URLs"
    if isinstance(value, str) and _SURROGATE.search(value):  # The database cannot hold one.
        return "valid Unicode"
    return None if isinstance(value, kind) else f"of type {getattr(kind, '__name__', kind)}"


def _checked_fields(request: Any) -> list[tuple[str, Any]]:
    """Anything passes for a flag, and only our own front ends send tuples."""
    plain = (one for one in fields(request) if isinstance(one.type, type | UnionType))
    return [(one.name, one.type) for one in plain if one.type is not bool]


_CHECKED_FIELDS = {request: _checked_fields(request) for request in get_args(PublicRequest)}
