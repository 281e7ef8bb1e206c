"""Signed events for generated repositories. Keys follow from names, so caches stay valid."""

import hashlib
from collections.abc import Mapping, Sequence

from bench.git import MAIN
from bench.harness import event_dates
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.nip34.address import RepoAddress

_COMMENT = 1111
_ISSUE_TEXT = "The build fails on a clean checkout; the log and the steps follow. " * 6


def signer(name: str) -> Signer:
    return Signer(hashlib.sha256(name.encode()).digest())


AUTHORS = [signer(f"author-{number}") for number in range(997)]


def erasure(author: Signer, events: Sequence[Event]) -> Event:
    return author.sign(kinds.DELETION, [("e", event.id) for event in events], "", next(event_dates))


def withdrawn_state(identifier: str, tip: str) -> Event:
    """A state without an announcement, by one of `AUTHORS`."""
    second = next(event_dates)
    tags = [("d", identifier), (MAIN, tip), ("HEAD", f"ref: {MAIN}")]
    return AUTHORS[second % len(AUTHORS)].sign(kinds.STATE, tags, "", second)


class Project:
    """A repository with an owner of its own."""

    def __init__(self, identifier: str, owner: str = "") -> None:
        self.owner = signer(owner or identifier)
        self.address = RepoAddress(self.owner.pubkey, identifier)

    def url_at(self, domain: str) -> str:
        return f"http://{domain}{self.address.url_path}"

    def announcement(self, clone: Sequence[str], relays: Sequence[str] = ()) -> Event:
        return self._sign(kinds.ANNOUNCEMENT, ("clone", *clone), ("relays", *relays))

    def announcement_listing(self, *domains: str, maintainers: Sequence["Project"] = ()) -> Event:
        tags = [("clone", *map(self.url_at, domains)), ("relays", *(f"ws://{d}" for d in domains))]
        if maintainers:
            tags.append(("maintainers", *(one.owner.pubkey for one in maintainers)))
        return self._sign(kinds.ANNOUNCEMENT, *tags)

    def state(self, tip: str, others: Mapping[str, str] = {}) -> Event:
        return self._sign(kinds.STATE, (MAIN, tip), *others.items(), ("HEAD", f"ref: {MAIN}"))

    def issue(self, author: Signer) -> Event:
        tags = [("a", self.address.coordinate), ("p", self.owner.pubkey), ("subject", "It fails")]
        return author.sign(kinds.ISSUE, tags, _ISSUE_TEXT, next(event_dates))

    def reply(self, root: Event) -> Event:
        tags = [("E", root.id), ("e", root.id), ("p", root.pubkey)]
        return self.owner.sign(_COMMENT, tags, _ISSUE_TEXT, next(event_dates))

    def pull_request(self, author: Signer, commit: str, text: str = _ISSUE_TEXT) -> Event:
        tags = [("a", self.address.coordinate), ("p", self.owner.pubkey), ("c", commit)]
        return author.sign(kinds.PULL_REQUEST, tags, text, next(event_dates))

    def _sign(self, kind: int, *tags: Sequence[str]) -> Event:
        return self.owner.sign(kind, [("d", self.address.identifier), *tags], "", next(event_dates))
