"""Asks relays about topics, and hands what they give to a sink: once, or from now on.

Sync, `mirror` and `import` differ only in the topics that they choose, and in their sink.
"""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import replace

from purgatorio.peers.peer import Means, Peer
from purgatorio.peers.plan import Plan
from purgatorio.peers.status import PeerState
from purgatorio.peers.topics import Topic
from purgatorio.urls import Url

_AT_REST = (PeerState.LIVE, PeerState.INCOMPLETE, PeerState.DOWN, PeerState.PRIVATE)


class Follower:
    """Each relay is read by a task of `tasks`. Unless it `goes_on`, nothing is watched live."""

    def __init__(self, means: Means, tasks: asyncio.TaskGroup, goes_on: bool = True) -> None:
        self.peers: dict[Url, Peer] = {}
        self.changed = asyncio.Event()
        """Set when a peer's status may have changed."""
        self._means = replace(means, on_change=self.changed.set)
        self._tasks, self._goes_on = tasks, goes_on
        self._reading: dict[Url, asyncio.Task[None]] = {}

    def ask(self, url: Url, topics: Iterable[Topic], no_longer: Iterable[Topic] = ()) -> None:
        """A relay that is new is dialled."""
        now = time.monotonic()
        if url not in self.peers:
            plan = Plan(now, self._means.waits, self._goes_on)
            self.peers[url] = Peer(url, plan, self._means)
            self._reading[url] = self._tasks.create_task(self.peers[url].run())
        peer = self.peers[url]
        peer.plan.unwant(no_longer, now)
        peer.plan.want(topics, now)
        peer.wake()

    def leave(self, url: Url) -> None:
        del self.peers[url]
        self._reading.pop(url).cancel()

    def busy(self) -> tuple[str, ...]:
        """The relays that have more to give."""
        statuses = (peer.status() for peer in self.peers.values())
        return tuple(one.url for one in statuses if one.state not in _AT_REST)
