"""The lists of issues and of proposals, and the thread of each."""

from dataclasses import dataclass
from functools import partial

from markupsafe import Markup

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, is_hex32
from purgatorio.nostr.nip34.address import Oid
from purgatorio.store.queries import Match
from purgatorio.web.events import MAX_EVENTS, where
from purgatorio.web.paging import NotFound, page_of
from purgatorio.web.render import Answer
from purgatorio.web.repository.diffs import Diff, parse_diff
from purgatorio.web.repository.markdown import markdown
from purgatorio.web.repository.objects import Commit
from purgatorio.web.repository.topics import (
    COMMENTS,
    COVER_NOTE,
    STATUSES,
    Topic,
    deciders,
    is_revision,
    split_patch,
    title_of,
    topics,
)
from purgatorio.web.repository.visit import Visit

TOPICS_PER_PAGE = 30
POSTS_PER_PAGE = 50
MAX_DEPTH = 16
MAX_COMMITS = 100

_KINDS = {"issues": {kinds.ISSUE}, "pulls": {kinds.PATCH, kinds.PULL_REQUEST}}


@dataclass(frozen=True, slots=True)
class Post:
    event: Event
    deed: str
    """What its author did, such as `commented`."""
    html: Markup
    title: str = ""
    diff: Diff | None = None


@dataclass(frozen=True, slots=True)
class Proposed:
    tip: Oid
    commits: list[Commit]
    diff: Diff


def discussion(visit: Visit) -> Answer:
    section, asked = visit.order.section, visit.order.path
    if not asked:
        return _list(visit)
    found = visit.events.with_ids(filter(is_hex32, [asked]), _KINDS[section])
    if not found or set(visit.coordinates).isdisjoint(found[0].values("a")):
        noun = "issue" if section == "issues" else "pull request or patch"
        raise NotFound(f"This repository has no such {noun}.", asked)
    return _thread(visit, *topics(visit, found))


def _list(visit: Visit) -> Answer:
    section, here = visit.order.section, visit.coordinates
    if section == "issues":
        roots = visit.events.read(where([kinds.ISSUE], a=here))
    else:
        series = where([kinds.PATCH], a=here, t=["root"])
        found = visit.events.read(where([kinds.PULL_REQUEST], a=here), series)
        roots = [one for one in found if one.kind != kinds.PATCH or not is_revision(one)]
    closed = visit.order.query.get("status") == "closed"
    every = topics(visit, roots)
    chosen = [topic for topic in every if topic.is_open != closed]
    link = partial(visit.link, section, status="closed" if closed else None)
    page = page_of(chosen, TOPICS_PER_PAGE, visit.page_asked, link)
    ids = [topic.root.id for topic in page.items]
    comments = {i: visit.events.count(where(COMMENTS, E=[i]), where(COMMENTS, e=[i])) for i in ids}
    still_open = sum(topic.is_open for topic in every)
    counts = {"open": still_open, "closed": len(every) - still_open}
    return visit.page("topics", page=page, closed=closed, counts=counts, comments=comments)


def _thread(visit: Visit, topic: Topic) -> Answer:
    root = topic.root
    link = partial(visit.link, visit.order.section, root.id)
    page = page_of(_replies(visit, root), POSTS_PER_PAGE, visit.page_asked, link)
    events = [root, *visit.events.load(page.items)]
    posts = [_post(visit, topic, event) for event in events[bool(page.previous) :]]
    proposed = _proposed(visit, root) if root.kind == kinds.PULL_REQUEST else None
    return visit.page("thread", topic=topic, page=page, posts=posts, proposed=proposed)


def _replies(visit: Visit, root: Event) -> list[Match]:
    """The oldest first. A reply need name only its parent."""
    team, this = deciders(visit, [root]), [root.id]
    found = set(
        visit.events.find(
            where(COMMENTS, E=this),
            where([*STATUSES, COVER_NOTE], team, e=this),
            where([kinds.PULL_REQUEST_UPDATE], team, E=this),
        )
    )
    replying = COMMENTS if root.kind == kinds.ISSUE else COMMENTS | {kinds.PATCH}
    parents = {root.id, *(event_id for _, event_id, _, _ in found)}
    for _ in range(MAX_DEPTH):
        new = set(visit.events.find(where(replying, e=parents))) - found
        found |= new
        parents = {event_id for _, event_id, _, _ in new}
        if not new or len(found) >= MAX_EVENTS:
            break
    # The patches of a series share a second, and were sent in their order.
    return sorted(found, key=lambda match: (-match[0], match[2]))


def _post(visit: Visit, topic: Topic, event: Event) -> Post:
    rendered = partial(markdown, base=visit.base(), breaks=True)
    if event.kind == kinds.PATCH:
        message, diff = split_patch(event.content)
        deed = "sent a new version" if is_revision(event) else "sent a patch"
        html = rendered(message, breaks=False)
        return Post(event, deed, html, title_of(event), parse_diff(diff) if diff else None)
    if event.kind in STATUSES:
        deed = f"marked this as {topic.status_after(event)}"
    elif event.kind == kinds.PULL_REQUEST_UPDATE:
        deed = f"updated this to {(event.value('c') or '')[:10]}"
    elif event.kind == COVER_NOTE:
        deed = "added a cover note"
    else:
        deed = "opened this" if event is topic.root else "commented"
    return Post(event, deed, rendered(event.content))


def _proposed(visit: Visit, root: Event) -> Proposed | None:
    """What the latest version of a pull request would bring."""
    updates = where([kinds.PULL_REQUEST_UPDATE], deciders(visit, [root]), E=[root.id])
    latest, *_ = *visit.events.load(visit.events.find(updates)[:1]), root
    objects = visit.objects
    tip = objects.as_commit(latest.value("c") or "")
    if tip is None:
        return None
    # The author says where it forked. That could hide commits, unless it is signed history.
    fork = objects.as_commit(latest.value("merge-base") or "")
    if not (fork and visit.is_signed(fork)):
        fork = visit.refs.get(visit.head)
    base = objects.merge_base(tip, fork) if fork else None
    if base == tip:  # It has been merged, and nothing says where it began.
        base = next(iter(objects.commit(tip).parents), None)
    commits = objects.log(f"{base}..{tip}" if base else tip, MAX_COMMITS)
    return Proposed(tip, commits[::-1], parse_diff(*objects.diff(base, tip)))
