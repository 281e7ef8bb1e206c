"""The lists of issues and of proposals, and the page of each."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from markupsafe import Markup
from msgspec import Struct
from msgspec.structs import replace

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey, is_hex32
from purgatorio.nostr.filter import Filter
from purgatorio.store.queries import Match
from purgatorio.web.links import NotFound, Page, page_of
from purgatorio.web.render import Answer
from purgatorio.web.repository import stuck
from purgatorio.web.repository.markdown import Prose
from purgatorio.web.repository.proposals import Patch, Version, patch_of, review_of, versions_of
from purgatorio.web.repository.threads import (
    COMMENTS,
    COVER_NOTE,
    MAX_DEPTH,
    STATUSES,
    Topic,
    deciders,
    is_cover_letter,
    issues,
    message_of,
    parent_of,
    proposals,
    title_of,
    topic_of,
)
from purgatorio.web.repository.visit import PageVisit
from purgatorio.web.served import where

TOPICS_PER_PAGE = 30
POSTS_PER_PAGE = 50
SHORTEST_ID = 8


class Post(Struct, frozen=True):
    event: Event
    deed: str
    """What its author did, such as `commented`."""
    html: Markup
    answers: tuple[Pubkey, str, str] | None = None
    """The author, first line and address of the earlier post that it replies to."""
    version: Version | None = None
    patch: Patch | None = None
    """One that is no part of a version."""


def discussion(visit: PageVisit) -> Answer:
    section, asked = visit.order.section, visit.order.path
    if not asked:
        return _list(visit)
    topic = topic_of(visit, asked) if is_hex32(asked) else _starting_with(visit, asked)
    if topic is None or (topic.root.kind == kinds.ISSUE) != (section == "issues"):
        noun = "issue" if section == "issues" else "pull request or patch"
        raise NotFound(f"This repository has no such {noun}.", asked)
    versions = versions_of(visit, topic) if section == "pulls" else []
    review = review_of(visit, topic, versions) if versions else None
    thread = _Conversation(visit, topic, versions)
    notes = visit.events.find(where([COVER_NOTE], deciders(visit, [topic.root]), e=topic.ids))
    cover_note = visit.events.load(notes[:1])
    page = thread.page()
    events = visit.events.load(page.items)
    if not page.previous:
        events.insert(0, topic.root)
    posts = [thread.post(event) for event in (*cover_note, *events)]
    return visit.page("thread", topic=topic, page=page, posts=posts, review=review)


def _topics(visit: PageVisit) -> list[Topic]:
    return issues(visit) if visit.order.section == "issues" else proposals(visit)


def _starting_with(visit: PageVisit, digits: str) -> Topic | None:
    """The one whose id starts with these. ngit prints the first eight."""
    if len(digits) < SHORTEST_ID:
        return None
    found = [topic for topic in _topics(visit) if topic.root.id.startswith(digits)]
    return found[0] if len(found) == 1 else None


def _list(visit: PageVisit) -> Answer:
    section = visit.order.section
    every = _topics(visit)
    lists: dict[str, Sequence[Topic | stuck.HeldRequest]] = {
        "open": [topic for topic in every if topic.is_open],
        "closed": [topic for topic in every if not topic.is_open],
        "held": stuck.held_requests(visit) if section == "pulls" else [],
    }
    status = visit.order.query.get("status", "")
    status = status if status in lists else "open"
    in_address = None if status == "open" else status
    page = visit.paged(lists[status], TOPICS_PER_PAGE, section, status=in_address)
    comments = {
        topic.root.id: visit.events.count(
            where(COMMENTS, E=topic.ids), where(COMMENTS, e=topic.ids)
        )
        for topic in page.items
        if isinstance(topic, Topic)
    }
    counts = {name: len(items) for name, items in lists.items()}
    return visit.page("topics", page=page, chosen=status, counts=counts, comments=comments)


class _Conversation:
    """All that followed a topic's first event, the oldest first."""

    def __init__(self, visit: PageVisit, topic: Topic, versions: list[Version]) -> None:
        self._visit, self._topic, self._prose = visit, topic, Prose(visit)
        self._link: Callable[..., str] = partial(visit.link, visit.order.section, topic.root.id)
        self._versions = {version.event.id: version for version in versions}
        self._patches = {patch.id: one for one in versions for patch in one.patches}
        self._matches = self._in_order(self._find())
        self._places = {match[1]: place for place, match in enumerate(self._matches)}

    def page(self) -> Page[Match]:
        return page_of(self._matches, POSTS_PER_PAGE, self._visit.page_asked, self._link)

    def post(self, event: Event) -> Post:
        if version := self._versions.get(event.id):
            deed = "opened this" if version.number == 1 else f"sent version {version.number}"
            return Post(event, deed, self._description(event), version=version)
        if event.kind == kinds.PATCH:
            patch = patch_of(self._visit, event)
            return Post(event, "suggested a patch", Markup(), self._answered(event), patch=patch)
        html = self._prose.of(event)
        if event.kind in STATUSES:
            return Post(event, f"marked this as {self._topic.status_after(event)}", html)
        if event.kind == COVER_NOTE:
            return Post(event, "wrote this cover note", html)
        if event.kind == kinds.ISSUE:
            return Post(event, "opened this", html)
        return Post(event, "commented", html, self._answered(event))

    def _description(self, event: Event) -> Markup:
        if event.kind != kinds.PATCH:
            return self._prose.of(event)
        if is_cover_letter(event):
            return self._prose.of(replace(event, content=message_of(event)))
        return Markup()

    def _answered(self, event: Event) -> tuple[Pubkey, str, str] | None:
        parent = parent_of(event)
        if parent in self._places:
            address = self._link(page=self._places[parent] // POSTS_PER_PAGE + 1)
        elif parent in self._patches and parent != self._topic.root.id:
            address = self._link(version=self._patches[parent].number)
        else:
            return None
        found = self._visit.events.read(Filter(ids=frozenset([parent])))
        return (found[0].pubkey, title_of(found[0]), f"{address}#{parent}") if found else None

    def _find(self) -> set[Match]:
        events, topic = self._visit.events, self._topic
        known = {*self._versions, *(status.id for status in topic.statuses)}
        found = {*events.find(Filter(ids=frozenset(known)), where(COMMENTS, E=topic.ids))}
        # A reply need name only its parent.
        parents = {topic.root.id, *self._patches, *(match[1] for match in found)}
        replying = COMMENTS | {kinds.PATCH} if self._versions else COMMENTS
        replies = events.descendants(parents, replying, None, MAX_DEPTH)
        found.update(match for match in replies if match[1] not in self._patches)
        return {match for match in found if match[1] != topic.root.id}

    def _in_order(self, matches: set[Match]) -> list[Match]:
        """Within one second, a reply follows what it answers."""
        seconds = Counter(match[0] for match in matches)
        tied = self._visit.events.load([match for match in matches if seconds[match[0]] > 1])
        parents = {event.id: parent_of(event) for event in tied}

        def depth(event_id: EventId | None) -> int:
            steps = 0
            while event_id in parents and steps < MAX_DEPTH:
                event_id, steps = parents[event_id], steps + 1
            return steps

        def place(match: Match) -> tuple[int, int, int]:
            negated_time, event_id, row, _ = match
            return -negated_time, depth(event_id), row

        return sorted(matches, key=place)
