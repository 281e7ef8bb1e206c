"""Each target hands any bytes to a parser, which must refuse them in words or read them soundly.

A target that checks only what was accepted returns True when it got that far.
"""

import asyncio
import base64
import functools
import io
import json
import zlib
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import aiohttp
import msgspec
from dulwich.errors import GitProtocolError
from requests import Request
from urllib3.util import parse_url as parse_as_dialled

from purgatorio.admin.targets import BadTarget, parse_target, spelled
from purgatorio.errors import PurgatorioError, Refused
from purgatorio.git.fetch import wire
from purgatorio.messages.reports import Receipt, Standing
from purgatorio.mirror.event_files import read_file
from purgatorio.nostr import bech32 as names
from purgatorio.nostr.authentication import read_credential
from purgatorio.nostr.event import Event
from purgatorio.nostr.filter import Filter, FilterIndex
from purgatorio.nostr.negentropy import BadMessage, Initiator, Items, decode, respond
from purgatorio.nostr.nip34.address import RepoAddress, is_oid
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.authority import maintainers_by_owner
from purgatorio.nostr.nip34.git_event import parse_git_event
from purgatorio.nostr.nip34.nostr_url import parse_nostr_url
from purgatorio.nostr.nip34.policy import Origin, Policy, ProfileTerms
from purgatorio.nostr.nip34.push import PushRefused, check_names, check_signed
from purgatorio.nostr.nip34.state import State
from purgatorio.peers.dial import ConnectionFailed
from purgatorio.peers.limits import classify
from purgatorio.peers.link import Link
from purgatorio.server.relay.frames import Connection
from purgatorio.server.relay.rates import Allowance, EventRates
from purgatorio.server.smart_http import transfer
from purgatorio.server.smart_http.receive import Commands
from purgatorio.server.smart_http.transfer import BadRequest
from purgatorio.settings import Settings
from purgatorio.store import queries
from purgatorio.store.database import open_for_writing
from purgatorio.store.writer import Writer
from purgatorio.urls import HTTP, WEBSOCKET, format_authority, parse_authority, parse_url
from purgatorio.web.clients import Traffic
from purgatorio.web.repository.diffs import Diffs
from tests.fuzz.samples import AUTHOR, CREDENTIAL, DOMAIN, EVENTS, ITEMS, item
from tests.support.store import plant

SETTINGS = Settings(domain=DOMAIN, contributor_repos=True)
POLICY = Policy(SETTINGS)
WALL = 1000


@functools.cache
def _database():
    database = open_for_writing(Path(":memory:"))
    for event in EVENTS:
        plant(database, event)
    return database


@functools.cache
def _runner():
    return asyncio.Runner()


def _text(data):
    return data.decode(errors="surrogateescape")


def events(data):
    """Whatever has the shape of an event is signed afresh, to get past the signature check."""
    with suppress(Refused):
        given = Event.from_json(data)
        assert Event.from_json(given.to_json()) == given
        with suppress(Refused):
            given.verify()
        event = AUTHOR.sign(given.kind, given.tags, given.content, given.created_at)
        POLICY.check_welcome(event, Origin.CLIENT, False, WALL)
        match parse_git_event(event):
            case Announcement() as announcement:
                POLICY.hosting(announcement, Origin.CLIENT)
                maintainers_by_owner({event.pubkey: announcement})[event.pubkey]
            case State() as state:
                assert not any(c <= " " or c == "\x7f" for name, _ in state.refs for c in name)
            case request if request:
                POLICY.contributor_repos(request)
        _database().execute("BEGIN")
        try:
            writer = Writer(_database(), Settings(domain=DOMAIN))
            writer.admit(event, Origin.CLIENT, ProfileTerms(strangers=2))
            plant(_database(), event)
        finally:
            _database().execute("ROLLBACK")
        return True
    return False


class _Outbox:
    def __init__(self):
        self.frames = []

    def send(self, *frame):
        self.frames.append(json.dumps(frame, ensure_ascii=False).encode())

    def send_events(self, opening, events):
        self.frames += [json.loads(opening + event + b"]") for event in events]

    async def drain(self):
        pass


def client_frames(data):
    """One frame a line. Each but a close must be answered, and none may leave anything behind."""

    async def submit(event, _, then, alone):
        then(Receipt(event.id, Standing.SERVED))

    async def read(query):
        return query(_database())

    async def converse():
        outbox, live = _Outbox(), FilterIndex()
        engine = SimpleNamespace(submit=submit)
        allowance = Allowance(EventRates(lambda: SETTINGS.events_per_minute), "127.0.0.1", 0)
        connection = Connection(SETTINGS, engine, live, read, outbox, Traffic(), allowance)
        for frame in data.split(b"\n"):
            outbox.frames.clear()
            await connection.receive(frame)
            assert outbox.frames or b"CLOSE" in frame or b"\\u00" in frame
        connection.close()
        assert not live

    _runner().run(converse())


def peer_frames(data):
    messages = [aiohttp.WSMessage(aiohttp.WSMsgType.TEXT, one, None) for one in data.split(b"\n")]

    async def receive():
        closed = aiohttp.WSMessage(aiohttp.WSMsgType.CLOSED, None, None)
        return messages.pop(0) if messages else closed

    async def take(*_):
        pass

    async def converse():
        socket = SimpleNamespace(receive=receive, send_frame=take)
        url = parse_url("ws://peer.example", WEBSOCKET)
        link = Link(
            socket, url, AUTHOR, SimpleNamespace(put=take, delivered=take), asyncio.Semaphore()
        )
        link.open([Filter()]).page = {}
        with suppress(ConnectionFailed):
            await link.read(classify)
        assert not messages

    _runner().run(converse())


def event_files(data):
    with patch("sys.stdin", SimpleNamespace(buffer=io.BytesIO(data))), suppress(PurgatorioError):
        entries = list(read_file("-"))
        assert all(bool(entry.event) != bool(entry.problem.encode()) for entry in entries)
        lines = [entry.line for entry in entries]
        assert lines == sorted(lines)


def filters(data):
    """The database, the index of live subscriptions and `matches` must agree."""
    try:
        given = json.loads(data)
        json.dumps(given, ensure_ascii=False).encode()  # The relay's decoder has no surrogates.
        wanted = Filter.parse(given)
    except (ValueError, RecursionError, Refused):
        return False
    expected = [event.id for event in reversed(EVENTS) if wanted.matches(event)]
    found = queries.items(_database(), wanted, WALL, 100)
    assert {event_id.hex() for _, event_id in found} == set(expected[: wanted.limit])
    assert queries.count(_database(), [wanted], WALL) == len(expected)
    live = FilterIndex()
    live.add("subscriber", [wanted])
    assert [event.id for event in reversed(EVENTS) if live.matching(event)] == expected
    return True


def push_commands(data):
    async def converse():
        body, commands = io.BytesIO(data), Commands()

        async def read_exactly(length):
            if len(found := body.read(length)) < length:
                raise BadRequest("the request ends in the middle of its commands")
            return found

        try:
            await commands.read(SimpleNamespace(read_exactly=read_exactly))
            check_names(commands.updates, contributor=False)
            assert all(update.deletes or is_oid(update.new) for update in commands.updates)
            commands.report()
            check_signed({}, commands.updates, [State.parse(EVENTS[1])])
        except (BadRequest, PushRefused) as refusal:
            assert len(transfer.failure(str(refusal), commands.side_band)) <= transfer.MAX_LENGTH
            commands.refusal(str(refusal))

    _runner().run(converse())


def fetch_replies(data):
    accepted = False
    with suppress(GitProtocolError):
        listing = wire.read_advertisement(io.BytesIO(data).read)
        assert all(map(is_oid, listing.tips)) and listing.branches_and_tags <= listing.tips
        accepted = True
    for reader in (
        wire.read_pack_v2,
        functools.partial(wire.read_pack_v0, offered=frozenset()),
        functools.partial(wire.read_pack_v0, offered=frozenset([b"side-band-64k"])),
    ):
        with suppress(GitProtocolError, wire.WantRefused):
            assert len(b"".join(reader(io.BytesIO(data).read))) <= len(data)
            accepted = True
    return accepted


def negentropy(data):
    """The bytes are a message to each side, and now and then a set to reconcile with ours."""
    limit = 4096
    for answer in (functools.partial(respond, ITEMS, limit=limit), Initiator(ITEMS, limit).answer):
        try:
            reply = answer(data)
        except BadMessage:
            continue
        assert reply is None or (len(reply) <= limit and list(decode(reply)) is not None)
    if zlib.crc32(data) % 32:  # A whole exchange is slow.
        return
    ours = {ITEMS[index] for index in range(len(ITEMS))}
    theirs = set(map(item, data))
    initiator = Initiator(Items(theirs), limit)
    message = initiator.opening()
    while message:
        message = initiator.answer(respond(ITEMS, message, limit))
    assert initiator.need == {event_id for _, event_id in ours - theirs}


def bech32(data):
    encoded = names.encode("naddr", data[:300])
    assert names.decode("naddr", encoded) == data[:300]
    for text in (_text(data), encoded):
        with suppress(ValueError):
            names.decode_naddr(text)
    with suppress(ValueError):
        assert names.encode_npub(names.decode_npub(_text(data))) == _text(data).lower()


def urls(data):
    """The host that is throttled and checked must be the host that is dialled."""
    text = _text(data)
    if url := parse_url(text, HTTP + WEBSOCKET):
        assert parse_url(str(url), HTTP + WEBSOCKET) == url
    if url and url.scheme in HTTP:
        dialled = parse_as_dialled(Request("GET", f"{url}/info/refs").prepare().url)
        assert (dialled.host.strip("[]"), dialled.port) == (url.host, url.port)
    for repo in filter(None, (RepoAddress.from_url_path(text), RepoAddress.from_coordinate(text))):
        assert RepoAddress.from_url_path(repo.url_path) == repo
    try:
        authority = parse_authority(text)
    except ValueError:
        return url is not None
    assert parse_authority(format_authority(*authority)) == authority
    return url is not None


def pasted_names(data):
    with suppress(ValueError):
        parse_nostr_url(_text(data))
    with suppress(BadTarget):
        spelled(parse_target(_text(data)))


def credentials(data):
    for header in (_text(data), f"Nostr {base64.b64encode(data).decode()}"):
        with suppress(Refused):
            assert read_credential(header, "GET", CREDENTIAL.created_at).event.id == CREDENTIAL.id


def diffs(data):
    event = msgspec.structs.replace(CREDENTIAL, content=data.decode(errors="replace"))
    Diffs(objects=None, only="").of_patch(event)
