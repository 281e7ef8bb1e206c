"""One client of the relay: reads each frame, and words each refusal as its verb requires."""

import time
from functools import partial
from typing import Any

import msgspec

from purgatorio.errors import Refused
from purgatorio.nostr.filter import Filter, FilterIndex
from purgatorio.server.gate import AUTH_REQUIRED, Door
from purgatorio.server.relay.outbox import Outbox
from purgatorio.server.relay.publishing import Publishing, Submissions
from purgatorio.server.relay.querying import (
    MAX_VALUES_PER_CONNECTION,
    LiveQuery,
    Reconciliations,
    RunQuery,
    Subscriptions,
)
from purgatorio.server.relay.rates import Allowance, Bucket
from purgatorio.settings import Settings
from purgatorio.store import queries
from purgatorio.text import printable
from purgatorio.web.clients import Traffic

_FRAME_BYTES = 100
_MAX_COMMAS = 200_000
_ALLOWED_AT_ANY_RATE = ("CLOSE", "NEG-CLOSE")
_decode_frame = msgspec.json.Decoder(list[msgspec.Raw]).decode
_MALFORMED = (ValueError, msgspec.DecodeError, RecursionError)


class _Identified(msgspec.Struct):
    id: str


class _Start(msgspec.Struct, array_like=True):
    """Enough of a frame to refuse it properly."""

    verb: str
    subject: msgspec.Raw


class Connection:
    """Frames are handled in order. A query sees every event that the client sent before it."""

    def __init__(
        self,
        settings: Settings,
        submissions: Submissions,
        live: FilterIndex[LiveQuery],
        read: RunQuery,
        outbox: Outbox,
        traffic: Traffic,
        allowance: Allowance,
        door: Door | None = None,
    ) -> None:
        self.publishing = Publishing(settings, submissions, outbox, traffic, allowance)
        self._subscriptions = Subscriptions(settings, live, read, outbox)
        self.outbox = outbox
        self._settings = settings
        self._read = read
        self._reconciliations = Reconciliations(settings, read)
        self._messages = Bucket("messages", lambda: settings.messages_per_minute, time.monotonic())
        self._queries = Bucket("queries", lambda: settings.queries_per_minute, time.monotonic())
        self._door = door
        if door:
            self.publishing.challenge()

    async def receive(self, message: bytes) -> None:
        # Megabytes of tiny values would take fifty times the room once decoded, so only the
        # start of such a message is read.
        could_be_event = len(message) <= self._settings.max_event_bytes + _FRAME_BYTES
        is_bloated = not could_be_event and message.count(b",") > _MAX_COMMAS
        verb, arguments = _split(message, only_start=is_bloated)
        try:
            if self._door and not self._door.is_open:
                return self._keep_out(self._door, verb, arguments)
            if verb not in _ALLOWED_AT_ANY_RATE:
                self._messages.take(time.monotonic())
            if is_bloated:
                limits = f"is larger than max-event-bytes and has over {_MAX_COMMAS} values"
                raise Refused(f"invalid: the message {limits}")
            await self._handle(verb, arguments)
        except Refused as refusal:
            self._refuse(verb, arguments, printable(str(refusal), 1000))

    def close(self) -> None:
        self._subscriptions.close_all()
        self._reconciliations.close_all()
        if self._door:
            self._door.close()

    def _keep_out(self, door: Door, verb: str | None, arguments: list[msgspec.Raw]) -> None:
        """All that an outsider's frames can reach."""
        if verb == "AUTH" and arguments:
            door.knock(partial(self.publishing.authenticate, arguments[0]))
            self.outbox.send("OK", _subject(arguments[0], is_event=True), True, "")
        elif verb in ("EVENT", "REQ", "COUNT", "NEG-OPEN"):
            raise Refused(AUTH_REQUIRED)
        else:
            self.outbox.send("NOTICE", AUTH_REQUIRED)

    async def _handle(self, verb: str | None, arguments: list[msgspec.Raw]) -> None:
        match verb, arguments:
            case "EVENT", [event]:
                await self.publishing.publish(event)
            case "AUTH", [event]:
                self.publishing.authenticate(event)
                self.outbox.send("OK", _subject(event, is_event=True), True, "")
            case "REQ", [name, *filters]:
                await self._subscriptions.open(*await self._query(name, filters))
            case "COUNT", [name, *filters]:
                await self._count(*await self._query(name, filters))
            case "CLOSE", [name]:
                self._subscriptions.close(self._name(name))
            case "NEG-OPEN", [name, filter, message]:
                subject, (wanted,) = await self._query(name, [filter])
                reply = await self._reconciliations.open(subject, wanted, _decode(message))
                await self._send_difference(subject, reply)
            case "NEG-MSG", [name, message]:
                subject = self._name(name)
                reply = await self._reconciliations.go_on(subject, _decode(message))
                await self._send_difference(subject, reply)
            case "NEG-CLOSE", [name, *_]:
                self._reconciliations.close(self._name(name))
            case None, _:
                raise Refused("invalid: a message must be a JSON array that starts with its type")
            case _:
                raise Refused(
                    f"invalid: unknown message, or wrong number of arguments: {verb!s:.40}"
                )

    def _refuse(self, verb: str | None, arguments: list[msgspec.Raw], reason: str) -> None:
        subject = _subject(arguments[0], verb in ("EVENT", "AUTH")) if arguments else None
        if subject is None:
            self.outbox.send("NOTICE", reason)
        elif verb == "EVENT":
            self.publishing.answer(subject, False, reason)
        elif verb == "AUTH":
            self.outbox.send("OK", subject, False, reason)
        elif verb in ("REQ", "COUNT"):
            self._subscriptions.close(subject)
            self.outbox.send("CLOSED", subject, reason)
        elif verb in ("NEG-OPEN", "NEG-MSG"):
            self._reconciliations.close(subject)
            self.outbox.send("NEG-ERR", subject, reason)
        else:
            self.outbox.send("NOTICE", reason)

    def _name(self, json: msgspec.Raw) -> str:
        name, limit = _decode(json), self._settings.max_subscription_id_bytes
        if not isinstance(name, str) or not 0 < len(name.encode()) <= limit:
            raise Refused(
                f"invalid: a subscription id must be a string of 1 to {limit} bytes"
                " (max-subscription-id-bytes)"
            )
        return name

    async def _query(self, name: msgspec.Raw, given: list[msgspec.Raw]) -> tuple[str, list[Filter]]:
        self._queries.take(time.monotonic())
        limit = self._settings.max_filters
        if not 0 < len(given) <= limit:
            raise Refused(f"invalid: a request must have 1 to {limit} filters (max-filters)")
        filters = [Filter.parse(_decode(one)) for one in given]
        if sum(one.size for one in filters) > (most := MAX_VALUES_PER_CONNECTION):
            raise Refused(f"invalid: a request's filters may list at most {most} values")
        await self.publishing.settle()
        return self._name(name), filters

    async def _count(self, name: str, filters: list[Filter]) -> None:
        total = await self._read(partial(queries.count, filters=filters, wall=time.time()))
        self.outbox.send("COUNT", name, {"count": total})

    async def _send_difference(self, name: str, reply: str) -> None:
        self.outbox.send("NEG-MSG", name, reply)
        await self.outbox.drain()


def _split(message: bytes, only_start: bool) -> tuple[str | None, list[msgspec.Raw]]:
    try:
        if only_start:
            start = msgspec.json.decode(message, type=_Start)
            return start.verb, [start.subject]
        verb, *arguments = _decode_frame(message)
        return msgspec.json.decode(verb, type=str), arguments
    except _MALFORMED:
        return None, []


def _decode(json: msgspec.Raw) -> Any:
    try:
        return msgspec.json.decode(json)
    except _MALFORMED as error:
        raise Refused(f"invalid: malformed JSON: {error}") from None


def _subject(json: msgspec.Raw, is_event: bool) -> str | None:
    """The event id or subscription id that a refusal must repeat, if one can be made out."""
    try:
        if is_event:
            return msgspec.json.decode(json, type=_Identified).id
        return msgspec.json.decode(json, type=str)
    except _MALFORMED:
        return None
