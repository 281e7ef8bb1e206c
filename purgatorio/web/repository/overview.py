"""A repository's front page."""

import re
import shlex
import time
from contextlib import suppress
from urllib.parse import quote

from purgatorio.git.command import GitError
from purgatorio.nostr import kinds
from purgatorio.store.lookups import held_events
from purgatorio.text import spelled_out
from purgatorio.web.questions import MAX_HELD_SHOWN
from purgatorio.web.render import Answer
from purgatorio.web.repository import stuck
from purgatorio.web.repository.files import directory
from purgatorio.web.repository.visit import Visit

_LONGEST_DIRECTORY = 60


def overview(visit: Visit) -> Answer:
    public, repo = visit.order.public, visit.repo
    # The engine's answer may be seconds old, and a push or a ban may have come since.
    still = {one.id for one in held_events(visit.database, [one.id for one in visit.order.held])}
    held = [one for one in visit.order.held if one.id in still]
    target = _directory_for(repo.identifier)
    states = stuck.held_states(visit)
    requests = [one for one in held if one.kind in kinds.PULL_REQUESTS]
    revision, files = visit.default(), None
    with suppress(GitError):  # What is stuck matters most when something is damaged.
        files = revision and directory(visit, revision, "", revision.commit)
    return visit.page(
        "overview",
        revision=revision,
        directory=files,
        nostr_clone=shlex.join(["git", "clone", public.nostr_url(repo), *target]),
        http_clone=shlex.join(["git", "clone", public.clone_url(repo), *target]),
        states=states,
        expired=stuck.expired_state(visit, states),
        orphaned=stuck.orphaned_state(visit),
        announcement=next((e for e in held if e.kind == kinds.ANNOUNCEMENT), None),
        requests=requests,
        more_held=len(requests) == MAX_HELD_SHOWN,
        now=time.time(),
    )


def _directory_for(identifier: str) -> list[str]:
    """Git would name it after the URL, where escapes make it unreadable, and soon too long."""
    if quote(identifier) == identifier and not identifier.startswith((".", "-")):
        return []
    name = re.sub(r"[^\w.\x80-\U0010ffff]+", "-", spelled_out(identifier))
    return [name[:_LONGEST_DIRECTORY].strip("-.") or "repository"]
