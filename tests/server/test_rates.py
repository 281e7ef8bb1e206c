"""The allowances that reconnecting does not refill."""

import msgspec
import pytest

from purgatorio.errors import Refused
from purgatorio.server.relay import rates
from tests.support.events import Author
from tests.support.server import Server


def test_an_author_pays_for_new_events_over_all_connections(tmp_path):
    def send(event):
        with server.connect() as client:
            return client.publish(event)[1]

    alice = Author()
    with Server(tmp_path / "data", events_per_minute=1) as server:
        first = alice.event(0)
        assert send(first) == ""
        forged = msgspec.structs.replace(alice.event(0), sig=first.sig)
        for event in (first, forged, alice.event(1)) * 3:
            assert not send(event).startswith("rate-limited")
        assert send(alice.event(0)) == ""
        assert "more than 2 events a minute by one author" in send(alice.event(0))


def test_an_address_is_limited_unless_it_is_local():
    def flood(address):
        shared = rates.EventRates(lambda: 1)
        for _ in range(11):
            rates.Allowance(shared, address, 0).take(0)

    for address in ("127.0.0.1", "192.168.1.1", "::/64", "fd00::/64"):
        flood(address)
    for address in ("203.0.113.7", "2001:db8::/64"):
        with pytest.raises(Refused, match="10 events a minute from one address"):
            flood(address)


def test_an_ephemeral_event_costs_its_author_nothing():
    shared, event = rates.EventRates(lambda: 1), Author().event(20001)
    rates.Allowance(shared, "::/64", 0).stored(event, 0, 100)
    assert shared.authors.wait(event.pubkey, 0) == 0


def test_allowances_take_bounded_memory():
    buckets = rates.Buckets(lambda: 60, "", most=3)
    for key in "abcde":
        buckets.charge(key, 0, 60)
    assert [key for key in "abcde" if buckets.wait(key, 0)] == list("cde")
