"""The limits of the relay's side of NIP-77."""

import asyncio

import pytest

from purgatorio import Settings
from purgatorio.errors import Refused
from purgatorio.nostr.filter import Filter
from purgatorio.server.relay.querying import Reconciliations
from tests.support.events import Author
from tests.support.server import Server

OPENING = "6100000200"


def test_the_responder_keeps_its_limits(tmp_path):
    limits = {"max_negentropy_exchanges": 2, "max_negentropy_items": 10}
    events = [Author().event(10317) for _ in range(8)]

    def first(count):
        return {"ids": [event.id for event in events[:count]]}

    def answer(*frame):
        client.send(*frame)
        return client.receive()

    def refusal(*frame):
        verb, _, reason = answer(*frame)
        return verb == "NEG-ERR" and reason

    with Server(tmp_path / "data", "--no-sync", **limits) as server, server.connect() as client:
        server.publish(*events)
        assert answer("NEG-OPEN", "a", first(6), "62") == ["NEG-MSG", "a", "61"]
        assert not refusal("NEG-OPEN", "a", first(8), OPENING)
        assert "max-negentropy-items" in refusal("NEG-OPEN", "b", first(3), OPENING)
        assert not refusal("NEG-OPEN", "b", first(2), OPENING)
        assert "max-negentropy-exchanges" in refusal("NEG-OPEN", "c", {}, OPENING)
        client.send("NEG-CLOSE", "a")
        assert refusal("NEG-MSG", "a", "61").startswith("closed:")
        for bad in (["NEG-MSG", "b", "zz"], ["NEG-OPEN", "b", [], "61"], ["NEG-OPEN", "b"]):
            assert refusal(*bad).startswith("invalid:")
        assert answer("NEG-MSG", 7)[0] == "NOTICE"


def test_an_idle_reconciliation_is_closed():
    async def read_nothing(query):
        return []

    async def talk():
        reconciliations = Reconciliations(Settings(), read_nothing, idle=0)
        await reconciliations.open("idle", Filter(), OPENING)
        await asyncio.sleep(0.001)
        with pytest.raises(Refused, match=r"^closed:"):
            await reconciliations.go_on("idle", "61")

    asyncio.run(talk())
