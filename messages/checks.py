"""Checks a request in the thread that sends it, where a mistake is best reported."""

import math
import re
from numbers import Integral, Real

from purgatorio.errors import PurgatorioError
from purgatorio.messages import requests
from purgatorio.messages.base import Request
from purgatorio.nostr.event import Event, is_hex32
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.urls import parse_url

_SURROGATE = re.compile("[\ud800-\udfff]")
_ORIGINS = tuple(Origin)
_ONE_OF_THE_ORIGINS = f"one of {', '.join(Origin)}"


class BadArgument(PurgatorioError, TypeError, ValueError):
    """A program has passed something that makes no sense."""


def check_request(request: object) -> None:
    """Only the library's requests are checked in full. Our own front ends have mypy."""
    match request:
        case requests.SubmitEvent(event, origin):
            check_type("event", event, Event)
            _expect(origin in _ORIGINS, "origin", _ONE_OF_THE_ORIGINS, origin)
        case requests.HoldEvent(event, delay, sources):
            check_type("event", event, Event)
            _check_delay(delay)
            _check_sources(sources)
        case requests.HoldPlaceholder(repo, event_id, oid):
            check_type("repo", repo, RepoAddress)
            _check_text("event_id", event_id)
            _check_text("oid", oid)
        case requests.DropEvent(event_id):
            _check_text("event_id", event_id)
        case requests.AwaitOutcome(event_id):
            is_id = isinstance(event_id, str) and is_hex32(event_id)
            _expect(is_id, "event_id", "64 hex digits in lower case", event_id)
        case requests.EnqueueSync(identifier, delay):
            _check_text("identifier", identifier)
            _check_delay(delay)
        case requests.HuntNow() | requests.RemoveFromQueue() | requests.HasPendingEvents():
            _check_text("identifier", request.identifier)
        case requests.GetDomain(domain):
            _check_text("domain", domain)
        case requests.GetQueue(limit):
            _check_limit(limit)
        case requests.Explain(target, limit, repo):
            if target is not None:
                _check_text("target", target)
            _check_limit(limit)
            _expect(isinstance(repo, RepoAddress | None), "repo", "of type RepoAddress", repo)
        case Request():
            pass
        case _:
            raise BadArgument(f"expected a message such as SubmitEvent(event), not {request!r}")


def check_type(name: str, value: object, kind: type) -> None:
    _expect(isinstance(value, kind), name, f"of type {kind.__name__}", value)


def _expect(is_sound: bool, name: str, expected: str, value: object) -> None:
    if not is_sound:
        raise BadArgument(f"{name} must be {expected}, not {value!r}")


def _check_text(name: str, text: object) -> None:
    check_type(name, text, str)
    # The database cannot hold a lone surrogate.
    _expect(not _SURROGATE.search(str(text)), name, "valid Unicode", text)


def _check_delay(delay: object) -> None:
    if delay is not None:
        is_sound = isinstance(delay, Real) and 0 <= float(delay) < math.inf
        _expect(is_sound, "delay", "zero or more seconds", delay)


def _check_limit(limit: object) -> None:
    if limit is not None:
        is_sound = isinstance(limit, Integral) and int(limit) >= 0
        _expect(is_sound, "limit", "a whole number, zero or more", limit)


def _check_sources(sources: object) -> None:
    if sources is not None:
        is_sound = isinstance(sources, list | tuple) and all(
            isinstance(url, str) and parse_url(url) for url in sources
        )
        _expect(is_sound, "sources", "a list of http or https URLs", sources)
