"""Asks relays what an agenda says, and hands what they give to a sink: once, or from now on."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from purgatorio.peers.agenda import Agenda
from purgatorio.peers.peer import Means, Peer
from purgatorio.peers.peer_status import PeerState
from purgatorio.peers.plan import Plan
from purgatorio.peers.topics import Topic
from purgatorio.urls import Url

_AT_REST = (PeerState.LIVE, PeerState.INCOMPLETE, PeerState.DOWN, PeerState.PRIVATE)

Chooser = Callable[[Collection[Url]], Collection[Url]]
"""Given the relays that are followed, it says which to follow from now on."""


class Follower:
    """Each relay is read by a task of `tasks`. Unless it `goes_on`, nothing is watched live."""

    def __init__(
        self, agenda: Agenda, choose: Chooser, means: Means, tasks: asyncio.TaskGroup, goes_on: bool
    ) -> None:
        self.peers: dict[Url, Peer] = {}
        self.changed = asyncio.Event()
        """Set when a peer's status may have changed."""
        self._agenda, self._choose = agenda, choose
        self._means = replace(means, on_change=self.changed.set)
        self._tasks, self._goes_on = tasks, goes_on
        self._reading: dict[Url, asyncio.Task[None]] = {}

    def steer(self) -> None:
        """Act on what has changed in the agenda."""
        self.changed.clear()
        for url, gained, lost in self._agenda.take_changes():
            if url in self.peers:
                self._ask(url, gained, lost)
        if self._agenda.needs_choosing:
            self._agenda.needs_choosing = False
            chosen = set(self._choose(self.peers))
            for url in self.peers.keys() - chosen:
                self.leave(url)
            for url in chosen - self.peers.keys():
                plan = Plan(time.monotonic(), self._means.waits, self._goes_on)
                self.peers[url] = Peer(url, plan, self._means)
                self._reading[url] = self._tasks.create_task(self.peers[url].run())
                self._ask(url, self._agenda.topics[url])

    def leave(self, url: Url) -> Peer:
        self._reading.pop(url).cancel()
        return self.peers.pop(url)

    def busy(self) -> tuple[str, ...]:
        """The relays that have more to give."""
        statuses = (peer.status() for peer in self.peers.values())
        return tuple(one.url for one in statuses if one.state not in _AT_REST)

    def _ask(self, url: Url, topics: Iterable[Topic], no_longer: Iterable[Topic] = ()) -> None:
        peer, now = self.peers[url], time.monotonic()
        peer.plan.unwant(no_longer, now)
        peer.plan.want(topics, now)
        peer.wake()
