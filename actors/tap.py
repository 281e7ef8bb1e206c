"""The one tap on a system's messages. It feeds traces and the DEBUG log."""

import logging
import threading
import time
from collections.abc import Sequence
from typing import Any

from purgatorio.actors.subscriptions.live import Subscription
from purgatorio.git.fetch.contract import FetchOutcome
from purgatorio.messages import notices
from purgatorio.messages.base import Call, JobId
from purgatorio.messages.purgatory import Asked
from purgatorio.messages.reports import CALLER, SUBSCRIBERS, Traced
from purgatorio.messages.requests import SubmitEvents
from purgatorio.messages.throttle import CapacityFreed
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, is_hex32
from purgatorio.nostr.nip34.address import is_identifier
from purgatorio.nostr.nip34.git_event import identifier_of
from purgatorio.nostr.nip34.pull_request import repositories_named
from purgatorio.urls import parse_url

log = logging.getLogger("purgatorio.trace")

this_thread = threading.local()
"""On an actor's thread, `actor` is that actor."""


class Tap:
    """Every sender calls it on its own thread, before the message can be received.

    So a trace has each cause before its effects, and needs no lock.
    """

    def __init__(self) -> None:
        self._traces: dict[Subscription[Traced], None] = {}

    def listen(self, backlog: int) -> Subscription[Traced]:
        trace = Subscription((Traced,), backlog)
        self._traces[trace] = None
        return trace

    def close(self) -> None:
        for trace in self._traces.copy():
            trace.close()

    def is_heard(self) -> bool:
        return bool(self._traces) or log.isEnabledFor(logging.DEBUG)

    def note(self, receiver: str, message: object) -> None:
        if not self.is_heard():
            return
        sender = this_thread.actor.name if hasattr(this_thread, "actor") else CALLER
        message = unwrapped(message)
        for part in message.submissions if isinstance(message, SubmitEvents) else [message]:
            self._tell(_traced(sender, receiver, part))

    def _tell(self, traced: Traced) -> None:
        log.debug("%s", traced)
        for trace in self._traces.copy():
            trace._offer([traced])
            if trace.closed:
                self._traces.pop(trace, None)


class NoticeTap(Subscription[Any]):
    """Notices pass through no inbox, so the tap subscribes to them."""

    def __init__(self, tap: Tap) -> None:
        super().__init__((), backlog=0)
        self._tap = tap

    def _offer(self, notices: Sequence[object]) -> None:
        if self._tap.is_heard():
            for notice in notices:
                self._tap.note(SUBSCRIBERS, notice)


def unwrapped(message: object) -> object:
    return message.request if isinstance(message, Asked | Call) else message


def name_of(message: object) -> str:
    return "Callback" if callable(message) else type(message).__name__.removeprefix("_")


def _traced(sender: str, receiver: str, message: Any) -> Traced:
    """All messages use the same few names for the fields that say what they concern."""
    identifier = getattr(message, "identifier", None)
    domain = getattr(message, "domain", None)
    event_id = getattr(message, "event_id", None)
    job: JobId | None = message.job.id if hasattr(message, "job") else None
    job = getattr(message, "job_id", job)
    if job:
        identifier, domain = job.identifier, job.domain
    elif event := getattr(message, "event", None):
        identifier, event_id = identifier_in(event), event.id
    elif repo := getattr(message, "repo", None):
        identifier = repo.identifier
    if hasattr(message, "url") and (url := parse_url(message.url)):
        domain = url.host
    # An event is traced before it is checked, and may have any text in these places.
    return Traced(
        time.time(),
        sender,
        receiver,
        name_of(message),
        identifier if identifier and is_identifier(identifier) else None,
        domain,
        event=event_id if event_id and is_hex32(event_id) else None,
        fetch=job.number if job else None,
        detail=_detail(message),
    )


def identifier_in(event: Event) -> str | None:
    named = (repo.identifier for repo in repositories_named(event))
    return identifier_of(event) or next(named, None)


def _detail(message: Any) -> str:
    """Only words of our own: what an author or a host wrote may be private."""
    match message:
        case notices.Dropped(event, reason):
            return f"{kinds.noun(event.kind)}, {reason}"
        case notices.HuntEnded(_, complete):
            return "complete" if complete else "incomplete"
        case CapacityFreed(pause=pause) if pause:
            return f"pause for {pause:g} s"
        case object(event=Event(kind=kind)):
            return kinds.noun(kind)
        case object(outcome=FetchOutcome(result)):
            return result.summary
    return ""
