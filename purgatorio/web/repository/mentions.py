"""What people write in posts and release notes, with links to what they mention."""

import os
from contextlib import suppress

from markupsafe import Markup

from purgatorio.nostr import kinds
from purgatorio.nostr.bech32 import decode_npub, decode_pointer, encode_npub
from purgatorio.nostr.event import Event
from purgatorio.web.repository.highlight import MAX_STYLED_BYTES
from purgatorio.web.repository.markdown import MENTION, as_written, markdown
from purgatorio.web.repository.threads import topic_of
from purgatorio.web.repository.visit import PageVisit

MAX_PER_POST = 25
MAX_PER_PAGE = 100
"""Each may take a few runs of git."""
PAGE_STYLING_SECONDS = 3.0
"""Of processor time. A few costly posts would otherwise make the whole page too slow to show."""


class Prose:
    """For one page."""

    def __init__(self, visit: PageVisit, seconds: float = PAGE_STYLING_SECONDS) -> None:
        self._visit = visit
        self._deadline = _processor_time() + seconds
        self._known: dict[str, tuple[str, str] | None] = {}

    def of(self, event: Event, revision: str | None = None, *, breaks: bool = True) -> Markup:
        if _processor_time() > self._deadline:
            return as_written(event.content)
        written = list(dict.fromkeys(MENTION.findall(event.content[:MAX_STYLED_BYTES])))
        for text in written[:MAX_PER_POST]:
            if text not in self._known and len(self._known) < MAX_PER_PAGE:
                self._known[text] = self._look_up(text)
        mentions = {text: link for text in written if (link := self._known.get(text))}
        base = self._visit.base(revision)
        return markdown(event.content, base, breaks=breaks, mentions=mentions, name=event.id[:8])

    def _look_up(self, text: str) -> tuple[str, str] | None:
        visit = self._visit
        if not text.startswith("nostr:"):
            found = visit.commit_named(text)
            return (visit.link("commit", found.commit), text[:10]) if found else None
        name = text.removeprefix("nostr:")
        prefix, short = name.partition("1")[0], f"{name[:14]}…"
        with suppress(ValueError):
            if prefix in ("npub", "nprofile"):
                key = decode_npub(name) if prefix == "npub" else decode_pointer(prefix, name)
                return visit.site_link(q=encode_npub(key)), f"@{visit.name_of(key) or short}"
            if prefix == "naddr":
                return visit.site_link(q=name), short
            if prefix in ("note", "nevent"):
                if (topic := topic_of(visit, decode_pointer(prefix, name))) is None:
                    return text, short  # For the visitor's own Nostr client.
                section = "issues" if topic.root.kind == kinds.ISSUE else "pulls"
                return visit.link(section, topic.root.id), topic.title
        return None


def _processor_time() -> float:
    """With that of the processes that this one has waited for."""
    used = os.times()
    return used.user + used.system + used.children_user + used.children_system
