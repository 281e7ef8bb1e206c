"""Issues and proposals, as their authors and the project's team have left them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from email.errors import MessageError
from email.header import decode_header, make_header
from email.parser import HeaderParser

from msgspec import Struct

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey, newest_first
from purgatorio.web.render import clip
from purgatorio.web.repository.visit import PageVisit
from purgatorio.web.served import where

STATUSES = {1630: "open", 1631: "merged", 1632: "closed", 1633: "draft"}
COMMENTS = frozenset({1, 1111, 1622})
COVER_NOTE = 1624
LABEL = 1985
MAX_DEPTH = 500
"""Of replies to replies. The patches of a series may each name only the one before."""

_MARKERS = frozenset({"root", "revision-root", "root-revision", "cover-letter"})
_MAX_HEADER_LENGTH = 4096
_HANDING_OVER = "Git patch closed as forthcoming update is too large"


class Topic(Struct, frozen=True):
    root: Event
    upgrades: list[Event]
    """The pull requests that a patch has grown into."""
    edits: list[Event]
    """The statuses and labels that count, the newest first."""

    @property
    def ids(self) -> list[EventId]:
        """All that people may reply to, and mean this."""
        return [one.id for one in (self.root, *self.upgrades)]

    @property
    def statuses(self) -> list[Event]:
        return [one for one in self.edits if one.kind in STATUSES and not self._hands_over(one)]

    @property
    def status(self) -> str:
        return self.status_after(self.statuses[0]) if self.statuses else "open"

    def status_after(self, event: Event) -> str:
        status = STATUSES[event.kind]
        return "resolved" if status == "merged" and self.root.kind == kinds.ISSUE else status

    @property
    def is_open(self) -> bool:
        return self.status in ("open", "draft")

    @property
    def is_closed_for_ngit(self) -> bool:
        """It closes a patch as it sends the pull request, and then takes both for closed."""
        latest = next((one for one in self.edits if one.kind in STATUSES), None)
        return latest is not None and self._hands_over(latest)

    @property
    def noun(self) -> str:
        return kinds.noun(kinds.PULL_REQUEST if self.upgrades else self.root.kind)

    @property
    def title(self) -> str:
        return clip(next(iter(self._labelled("#subject")), ""), 160) or title_of(self.root)

    @property
    def labels(self) -> list[str]:
        named = dict.fromkeys([*self.root.values("t"), *reversed(self._labelled("#t"))])
        return [name for name in named if name and name not in _MARKERS]

    def _labelled(self, namespace: str) -> list[str]:
        tags = (tag for one in self.edits if one.kind == LABEL for tag in one.named("l"))
        return [tag[0] for tag in tags if tag[1:2] == (namespace,)]

    def _hands_over(self, status: Event) -> bool:
        return bool(self.upgrades) and (status.value("alt") or "").startswith(_HANDING_OVER)


def revisers(visit: PageVisit, root: Event) -> set[Pubkey]:
    """Who may send a new version."""
    return {*visit.maintainers, root.pubkey}


def deciders(visit: PageVisit, roots: Iterable[Event]) -> set[Pubkey]:
    """Whose statuses, labels and cover notes count on these."""
    return {*visit.maintainers, *visit.order.hosted.moderators, *(root.pubkey for root in roots)}


def issues(visit: PageVisit) -> list[Topic]:
    return _topics(visit, visit.events.read(where([kinds.ISSUE], a=visit.coordinates)))


def proposals(visit: PageVisit) -> list[Topic]:
    here = visit.coordinates
    first_patches = where([kinds.PATCH], a=here, t=["root"])
    found = visit.events.read(where([kinds.PULL_REQUEST], a=here), first_patches)
    by_id = {event.id: event for event in found}

    def continues_another(event: Event) -> bool:
        named = (by_id[one] for one in event.values("e") if one in by_id)
        return any(_continues(visit, event, earlier) for earlier in named)

    return _topics(visit, [event for event in found if not continues_another(event)])


def topic_of(visit: PageVisit, event_id: str) -> Topic | None:
    """The one in this repository that the event begins, continues or comments on."""
    wanted = {*kinds.ROOTS, kinds.PULL_REQUEST_UPDATE, *COMMENTS}
    found = visit.events.with_ids([event_id], wanted)
    root = None
    for _ in range(MAX_DEPTH):
        if not found:
            break
        event = found[-1]  # The oldest, which is nearest to the beginning.
        # What it continues may have been sent to another repository. Then it begins a topic here.
        if event.kind in kinds.ROOTS and not set(visit.coordinates).isdisjoint(event.values("a")):
            root = event
        named = (event.values("E") or event.values("e"))[:8]
        earlier = visit.events.with_ids(named, wanted)
        found = [one for one in earlier if _continues(visit, event, one)]
    return _topics(visit, [root])[0] if root else None


def _continues(visit: PageVisit, event: Event, earlier: Event) -> bool:
    """Whether `event`, which names `earlier`, belongs to its topic and begins none."""
    if event.kind == kinds.PULL_REQUEST:
        is_first_patch = earlier.kind == kinds.PATCH and is_first(earlier)
        return is_first_patch and event.pubkey in revisers(visit, earlier)
    if event.kind == kinds.PATCH:
        return earlier.kind in (kinds.PATCH, kinds.PULL_REQUEST) and not is_first(event)
    return event.kind != kinds.ISSUE


def _topics(visit: PageVisit, roots: list[Event]) -> list[Topic]:
    by_id = {root.id: Topic(root, [], []) for root in roots}
    patches = [root.id for root in roots if root.kind == kinds.PATCH]
    if patches:
        for request in visit.events.read(where([kinds.PULL_REQUEST], e=patches)):
            for topic in filter(None, map(by_id.get, request.values("e"))):
                if _continues(visit, request, topic.root):
                    topic.upgrades.append(request)
    topics = list(by_id.values())
    named: defaultdict[EventId, list[Topic]] = defaultdict(list)
    for topic in topics:
        for event_id in topic.ids:
            named[event_id].append(topic)
    team = deciders(visit, [])
    # Anybody can open a topic, and send so many edits that a single query would miss the team's.
    edits = [
        *visit.events.read(where([*STATUSES, LABEL], team, e=named)),
        *visit.events.read(where([*STATUSES, LABEL], deciders(visit, roots) - team, e=named)),
    ]
    for event in sorted(edits, key=newest_first):
        meant = {t.root.id: t for one in event.values("e") for t in named.get(one, ())}
        for topic in meant.values():
            if event.pubkey in team or event.pubkey == topic.root.pubkey:
                topic.edits.append(event)
    return topics


def parent_of(event: Event) -> EventId | None:
    """What it answers: by NIP-10's marks, or else the last that it names."""
    tags = [tag for tag in event.named("e") if tag and tag[2:3] != ("mention",)]
    replies = [tag for tag in tags if tag[2:3] == ("reply",)]
    return (replies or tags)[-1][0] if tags else None


def is_revision(patch: Event) -> bool:
    return not {"revision-root", "root-revision"}.isdisjoint(patch.values("t"))


def is_first(patch: Event) -> bool:
    """Of the first version."""
    return "root" in patch.values("t") and not is_revision(patch)


def is_cover_letter(patch: Event) -> bool:
    return "cover-letter" in patch.values("t")


def title_of(event: Event) -> str:
    title = event.value("subject") or event.content.strip().partition("\n")[0]
    if event.kind == kinds.PATCH and (subject := _as_mail(event.content)[0]):
        title = subject
    return clip(title, 160) or "Untitled"


def message_of(patch: Event) -> str:
    """What stands between its subject and its diff."""
    body = _as_mail(patch.content)[1]
    return re.split(r"(?m)^(?:---|-- |diff --git .*)\r?$", body, maxsplit=1)[0].strip()


def _as_mail(text: str) -> tuple[str, str]:
    """The subject and the body of what `git format-patch` wrote."""
    mail = HeaderParser().parsestr(text[:_MAX_HEADER_LENGTH])
    body = str(mail.get_payload()) + text[_MAX_HEADER_LENGTH:]
    subject = str(mail.get("Subject", ""))
    with suppress(MessageError, LookupError, ValueError):
        subject = str(make_header(decode_header(subject)))
    return re.sub(r"^\[[^\]]*PATCH[^\]]*\]\s*", "", subject), body
