"""A seeded discussion of one repository, in every shape that clients give it."""

import random

from tests.support.events import Author


class Discussion:
    """Each round deletes some of what earlier rounds said, and adds to what is left of them."""

    def __init__(self, seed, owner, announcement, state):
        self._random = random.Random(seed)
        self._owner, self._repository = owner, announcement.coordinate
        self._people = [Author() for _ in range(8)]
        self._trunk = [announcement, state]
        self._standing = {}
        """Each event that can be answered or deleted, with its author."""

    def round(self, size):
        """The events, in a random one of the orders in which a relay accepts them."""
        erasers = self._erase() if self._standing else []
        events = [event for _ in range(size) for event in self._say()]
        for eraser in erasers:
            events.insert(self._random.randrange(len(events)), eraser)
        return events

    def _erase(self):
        # A release stays, since nothing else leads to its assets.
        mortal = [event for event in self._standing if event.kind != 30063]
        leaver = self._standing[self._random.choice([e for e in mortal if e.kind != 3063])]
        self._people[self._people.index(leaver)] = Author()
        erasers = [leaver.event(62, ("relay", "ALL_RELAYS"))]
        self._standing = {e: who for e, who in self._standing.items() if who is not leaver}
        for event in self._random.sample(mortal, len(mortal) // 5):
            if author := self._standing.pop(event, None):
                erasers.append(author.event(5, self._tag_for(event)))
        return erasers

    def _say(self):
        pick, unique = self._random.choice, str(self._random.random())
        recent = [*self._trunk, *self._standing][-self._random.choice((3, 1000)) :]
        parent, repository = pick(recent), ("a", self._repository)
        to_parent = self._tag_for(parent)
        shapes = [
            (pick((1617, 1621)), repository),
            (1111, (to_parent[0].upper(), to_parent[1])),
            (1111, to_parent, self._tag_for(pick(recent))),
            (pick((1, 7, 1111, 1630, 1985)), to_parent),
            (1, ("q", to_parent[1])),
            (pick((30023, 32267)), ("d", unique), to_parent),
        ]
        if self._random.random() < 0.1:
            asset = self._owner.event(3063, content=unique)
            release = self._owner.event(30063, ("d", unique), repository, ("e", asset.id))
            said = dict.fromkeys([release, asset], self._owner)
        else:
            author = pick(self._people)
            said = {author.event(*pick(shapes), content=unique): author}
        self._standing |= said
        return said

    def _tag_for(self, event):
        name = self._random.choice(event.names)
        return ("e" if name == event.id else "a", name)
