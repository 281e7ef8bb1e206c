"""Negentropy against its vectors, plain set difference, and another implementation."""

import asyncio
import hashlib
import random

import nostr_sdk as sdk
import pytest
from hypothesis import given
from hypothesis import strategies as st

from purgatorio.nostr.negentropy import (
    END,
    BadMessage,
    Initiator,
    Items,
    Mode,
    Range,
    decode,
    encode,
    respond,
    varint,
)
from tests.support.events import Author
from tests.support.relay import RelayClient
from tests.support.server import UNHURRIED, Server

OPENING = "6100000200"


def test_vectors():
    assert (varint(0).hex(), varint(300).hex()) == ("00", "822c")
    assert Initiator(Items([])).opening().hex() == OPENING
    assert Items([]).fingerprint(0, 0).hex() == "7f9c9e31ac8256ca2f258583df262dbc"
    two = Items([(1, b"\xff" * 32), (2, b"\x02" + bytes(31))])
    assert two.fingerprint(0, 2).hex() == "6092a26dea6bc7bdc57a942f1df2d0d7"
    ranges = [Range((1000, b"\xab"), Mode.SKIP), Range(END, Mode.IDS)]
    assert encode(ranges).hex() == "876901ab0000000200"
    assert list(decode(bytes.fromhex("61876901ab0000000200"))) == ranges


@given(
    st.integers(),
    st.tuples(*[st.sampled_from([0, 1, 31, 32, 200, 1500])] * 3),
    st.sampled_from([1, 20, 2**62]),
    st.sampled_from([4096, 60_000]),
    st.sampled_from([0, 30]),
)
def test_it_finds_exactly_the_set_difference(seed, sizes, seconds, limit, shared_prefix):
    chance = random.Random(seed)
    ids = {bytes(shared_prefix) + chance.randbytes(32 - shared_prefix) for _ in range(sum(sizes))}
    items = [(chance.randrange(seconds), one) for one in sorted(ids)]
    chance.shuffle(items)
    ours, theirs, both = items[: sizes[0]], items[sizes[0] :][: sizes[1]], items[sum(sizes[:2]) :]
    initiator, responder = Initiator(Items(ours + both), limit), Items(theirs + both)
    message = initiator.opening()
    while message:
        answer = respond(responder, message, limit)
        assert max(len(message), len(answer)) <= limit
        message = initiator.answer(answer)
    assert initiator.need == {one for _, one in theirs}


@given(st.binary(max_size=60) | st.lists(st.integers(0, 3), max_size=60).map(bytes))
def test_any_bytes_are_answered_or_refused(body):
    items = Items((n % 3, hashlib.sha256(bytes([n])).digest()) for n in range(100))
    try:
        answer = respond(items, b"\x61" + body)
    except BadMessage:
        return
    assert all(isinstance(one, Range) for one in decode(answer))


@pytest.mark.parametrize("text", ["", "70", "6100", "61000003", "610021", "6100000201", "61000001"])
def test_a_broken_message_is_refused(text):
    with pytest.raises(BadMessage):
        respond(Items([]), bytes.fromhex(text))


@pytest.fixture(scope="module")
def events():
    """Ours alone, theirs alone, and shared. Server lists need no repository."""
    made = [Author().event(10317, at=1000 + n // 7) for n in range(900)]
    return made[0::9], made[1::9], [event for n, event in enumerate(made) if n % 9 > 1]


async def database_with(directory, events):
    database = sdk.NostrDatabase.lmdb(str(directory))
    for event in events:
        await database.save_event(sdk.Event.from_json(event.to_json().decode()))
    return database


def test_nostr_sdk_reconciles_with_our_relay(tmp_path, events):
    ours, theirs, both = events

    async def compare(url):
        database = await database_with(tmp_path / "sdk", theirs + both)
        client = sdk.ClientBuilder().database(database).build()
        await client.add_relay(sdk.RelayUrl.parse(url))
        await client.connect()
        output = await client.sync(sdk.Filter().kind(sdk.Kind(10317)), sdk.SyncOptions().dry_run())
        await client.shutdown()
        return output.report

    with Server(tmp_path / "data", **UNHURRIED) as server:
        with server.connect() as client:
            for event in ours + both:
                client.send("EVENT", event)
            assert all(client.expect("OK")[2] for _ in ours + both)
        report = asyncio.run(compare(server.ws))
    assert {one.to_hex() for one in report.remote} == {event.id for event in ours}
    assert {one.to_hex() for one in report.local} == {event.id for event in theirs}


def test_we_reconcile_with_the_relay_of_nostr_sdk(tmp_path, events):
    ours, theirs, both = events
    initiator = Initiator(Items((e.created_at, bytes.fromhex(e.id)) for e in ours + both))

    def compare(url):
        with RelayClient(url) as client:
            client.send("NEG-OPEN", "n", {"kinds": [10317]}, initiator.opening().hex())
            while reply := initiator.answer(bytes.fromhex(client.expect("NEG-MSG")[2])):
                client.send("NEG-MSG", "n", reply.hex())

    async def serve():
        database = await database_with(tmp_path / "sdk", theirs + both)
        relay = sdk.LocalRelay(sdk.RelayBuilder().addr("127.0.0.1").database(database))
        await relay.run()
        try:
            await asyncio.to_thread(compare, str(await relay.url()))
        finally:
            relay.shutdown()

    asyncio.run(serve())
    assert {one.hex() for one in initiator.need} == {event.id for event in theirs}
