"""Memory follows the size of events, so their number alone is no limit."""

import asyncio
from queue import SimpleQueue

import pytest

from purgatorio import Origin, PurgatorioError, SubmitEvent
from purgatorio.mirror import network
from purgatorio.mirror.sources import parse_sources
from purgatorio.peers.inbox import Inbox
from purgatorio.peers.link import Link
from purgatorio.peers.reader import Reader

RELAYS = 8


def test_few_large_events_are_in_flight_over_all_relays(us, monkeypatch):
    about = ("a", us.owner.coordinate("repo"))
    issues = [us.owner.event(1621, about, content="x" * 300_000) for _ in range(RELAYS)]
    hear, deliver = Link._hear, Inbox.deliver
    senders, all_have_sent, in_flight, counts = set(), asyncio.Event(), set(), []

    async def hearing(link, frame, on_notice):
        if len(frame[-1]) > 300_000:
            senders.add(link)
        if len(senders) == RELAYS:
            all_have_sent.set()
        await hear(link, frame, on_notice)

    async def delivering(inbox, peer, events):
        in_flight.add(peer)
        counts.append(len(in_flight))
        await all_have_sent.wait()
        again = await deliver(inbox, peer, events)
        in_flight.remove(peer)
        return again

    monkeypatch.setattr(Link, "_hear", hearing)
    monkeypatch.setattr(Inbox, "deliver", delivering)
    us.start(*(us.relay([issue]) for issue in issues))
    us.gets(issues)
    assert max(counts) == 4


def test_a_mirror_stops_at_its_limit_while_it_reads_what_it_has_stored(us, monkeypatch):
    us.start()
    issues, loaded, served = us.issues(300), [], Reader.served
    for answer in [us.system.ask_later(SubmitEvent(issue, Origin.FILE)) for issue in issues]:
        answer.result()
    relay = us.relay([us.announcement, *issues], negentropy=True)
    monkeypatch.setattr(network, "MAX_BYTES", 5000)
    monkeypatch.setattr(Reader, "served", lambda self, ids: loaded.extend(ids) or served(self, ids))
    gatherer = network._Gatherer(
        us.system, parse_sources([relay.ws], []), False, None, SimpleQueue()
    )
    with pytest.raises(ExceptionGroup) as raised:
        asyncio.run(gatherer.run())
    assert raised.group_contains(PurgatorioError, match="mirror less")
    assert len(loaded) < len(issues)
