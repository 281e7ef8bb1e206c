"""Memory follows the size of events, so their number alone is no limit."""

import asyncio
from dataclasses import replace

import pytest

from purgatorio import Origin, PurgatorioError, Settings, SubmitEvent
from purgatorio.mirror.harvest import Harvest
from purgatorio.mirror.mirror_run import MirrorRun
from purgatorio.mirror.network import Network
from purgatorio.mirror.sources import parse_sources
from purgatorio.nostr.negentropy import Items
from purgatorio.nostr.nip34.nostr_url import parse_relay
from purgatorio.peers.agenda import Agenda
from purgatorio.peers.dial import Guard
from purgatorio.peers.follower import Follower
from purgatorio.peers.peer import Means
from purgatorio.peers.reader import reader_of
from purgatorio.peers.topics import Layer

RELAYS = 8


class SlowSink:
    """It judges nothing until every relay's event has asked for room."""

    def __init__(self):
        self.room, self.most_at_once, self.judged = None, 0, set()
        self._asking, self._in_flight = 0, 0
        self._all_have_asked = asyncio.Event()

    async def __aenter__(self):
        self._asking += 1
        if self._asking == RELAYS:
            self._all_have_asked.set()
        await self.room.acquire()

    async def __aexit__(self, *_):
        self.room.release()

    async def items(self, wanted):
        return Items(())

    async def deliver(self, peer, events):
        self._in_flight += 1
        self.most_at_once = max(self.most_at_once, self._in_flight)
        await self._all_have_asked.wait()
        await asyncio.sleep(0)  # Others that got room in the same turn of the loop are yet to come.
        self._in_flight -= 1
        self.judged.update(events)
        return []


def test_few_large_events_are_in_flight_over_all_relays(us):
    coordinate = us.owner.coordinate("repo")
    issues = [us.owner.event(1621, ("a", coordinate), content="x" * 300_000) for _ in range(RELAYS)]
    urls, agenda = [parse_relay(us.relay([issue]).ws) for issue in issues], Agenda()
    agenda.ask("test", urls, [(Layer.REPOSITORIES, coordinate)])
    sink = SlowSink()
    means = Means(Settings(), Guard(Settings(), urls), us.operator, sink)
    sink.room, means = means.room_for_large, replace(means, room_for_large=sink)

    async def read():
        async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
            follower = Follower(agenda, lambda _: urls, means, tasks, goes_on=False)
            follower.steer()
            while follower.busy():
                await follower.changed.wait()
                follower.changed.clear()
            for url in urls:
                follower.leave(url)

    asyncio.run(read())
    assert (sink.judged, sink.most_at_once) == (set(issues), 4)


def test_a_mirror_stops_at_its_limit_while_it_reads_what_it_has_stored(us):
    us.start()
    issues = us.issues(300)
    for answer in [us.system.ask_later(SubmitEvent(issue, Origin.FILE)) for issue in issues]:
        answer.result()
    relay = us.relay([us.announcement, *issues], negentropy=True)
    run, sources = MirrorRun(us.system, 60), parse_sources([relay.ws], [])
    network = Network(us.system, run, sources, False, None, max_bytes=5000)
    with network, pytest.raises(PurgatorioError, match="mirror less"):
        network.catch_up()

    async def load():
        async with reader_of(us.system) as reader:
            harvest = Harvest(us.system.policy, reader, max_bytes=5000)
            await harvest.lacking(parse_relay(relay.ws), [issue.id for issue in issues])
            return harvest.genuine

    assert 0 < len(asyncio.run(load())) < len(issues)
