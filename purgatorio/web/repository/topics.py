"""Issues, patches and pull requests, as their authors and the maintainers have left them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from email.errors import MessageError
from email.header import decode_header, make_header

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.web.events import where
from purgatorio.web.render import clip
from purgatorio.web.repository.visit import Visit

STATUSES = {1630: "open", 1631: "merged", 1632: "closed", 1633: "draft"}
COMMENTS = frozenset({1, 1111, 1622})
COVER_NOTE = 1624
LABEL = 1985
MAX_LABELS = 8

_MARKERS = frozenset({"root", "revision-root", "root-revision", "cover-letter"})
_SUBJECT = re.compile(r"^Subject: (?:\[PATCH[^\]]*\] *)?(.*(?:\n[ \t].*)*)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Topic:
    root: Event
    edits: list[Event]
    """The statuses and labels that count, the newest first."""

    @property
    def status(self) -> str:
        latest = next((one for one in self.edits if one.kind in STATUSES), None)
        return self.status_after(latest) if latest else "open"

    def status_after(self, event: Event) -> str:
        status = STATUSES[event.kind]
        return "resolved" if status == "merged" and self.root.kind == kinds.ISSUE else status

    @property
    def is_open(self) -> bool:
        return self.status in ("open", "draft")

    @property
    def title(self) -> str:
        return clip(next(iter(self._labelled("#subject")), ""), 160) or title_of(self.root)

    @property
    def labels(self) -> list[str]:
        named = dict.fromkeys([*self.root.values("t"), *reversed(self._labelled("#t"))])
        return [clip(name, 30) for name in named if name and name not in _MARKERS][:MAX_LABELS]

    def _labelled(self, namespace: str) -> list[str]:
        tags = (tag for one in self.edits if one.kind == LABEL for tag in one.named("l"))
        return [tag[0] for tag in tags if tag[1:2] == (namespace,)]


def deciders(visit: Visit, roots: Iterable[Event]) -> set[Pubkey]:
    """Whose word counts on these."""
    return {*visit.maintainers, *visit.order.hosted.moderators, *(root.pubkey for root in roots)}


def topics(visit: Visit, roots: list[Event]) -> list[Topic]:
    authors, team = {root.id: root.pubkey for root in roots}, deciders(visit, [])
    edits: defaultdict[EventId, list[Event]] = defaultdict(list)
    for event in visit.events.read(where([*STATUSES, LABEL], deciders(visit, roots), e=authors)):
        for root_id in authors.keys() & event.values("e"):
            if event.pubkey in team or event.pubkey == authors[root_id]:
                edits[root_id].append(event)
    return [Topic(root, edits[root.id]) for root in roots]


def is_revision(patch: Event) -> bool:
    return not {"revision-root", "root-revision"}.isdisjoint(patch.values("t"))


def title_of(event: Event) -> str:
    title = event.value("subject") or event.content.strip().partition("\n")[0]
    if event.kind == kinds.PATCH and (subject := _SUBJECT.search(event.content[:4096])):
        title = subject[1]
        with suppress(MessageError, LookupError, ValueError):
            title = str(make_header(decode_header(title)))
    return clip(title, 160) or "Untitled"


def split_patch(content: str) -> tuple[str, str]:
    """What `git format-patch` wrote, as the message below its subject and the diff."""
    mail = re.sub(r"\n-- \n[^\n]*\n*\Z", "\n", content)
    above, start, below = f"\n{mail}".partition("\ndiff --git ")
    message = above.partition("\n\n")[2] if _SUBJECT.search(above) else above
    return f"\n{message}".partition("\n---\n")[0].strip(), (start + below).lstrip("\n")
