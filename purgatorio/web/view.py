"""What a repository's page may say. Nothing here comes from an event that is held."""

import re
import shlex
from urllib.parse import quote

from purgatorio.messages.reports import RepoStatus, SourceReport
from purgatorio.nip34.address import Oid
from purgatorio.web.questions import Hosted
from purgatorio.web.render import clip


def relay_hint(ws_base: str) -> str:
    """The relay as ngit takes it: wss:// goes without saying, ws:// does not."""
    return ws_base.removeprefix("wss://")


class RepositoryView:
    def __init__(self, hosted: Hosted, http_base: str, ws_base: str) -> None:
        info, self._published_urls = hosted.info, hosted.published_urls
        self.repo = repo = info.address
        self.hosting = info.hosting
        self.state = info.state
        self.damaged = info.damaged
        self.served = info.status is RepoStatus.SERVED
        self.name, self.description, self.maintainers = repo.identifier, "", [repo.owner]
        if self.served:
            event = info.announcement.event
            self.name = clip(event.value("name") or "", 80) or repo.identifier
            self.description = clip(event.value("description") or "", 400)
            self.maintainers = sorted(info.maintainers, key=lambda key: (key != repo.owner, key))

        parts = (repo.npub, relay_hint(ws_base), repo.identifier)
        path = "/".join(quote(part, safe="") for part in parts)
        self.workshop_url = f"https://gitworkshop.dev/{path}"
        self.nostr_clone = shlex.join(["git", "clone", f"nostr://{path}"])
        self.http_clone = shlex.join(["git", "clone", http_base + repo.url_path])

    def source_name(self, source: SourceReport) -> str:
        """A URL that only a held event gives is cut down to its host."""
        return source.url if source.url in self._published_urls else source.domain

    def refs_under(self, prefix: str) -> list[tuple[str, Oid]]:
        """Branches with the default first; tags with the highest version first."""
        if self.state is None:
            return []
        refs, head = [ref for ref in self.state.refs if ref[0].startswith(prefix)], self.state.head
        if prefix == "refs/tags/":
            return sorted(refs, key=lambda ref: _version_order(ref[0]), reverse=True)
        return sorted(refs, key=lambda ref: ref[0] != head)


def _version_order(name: str) -> str:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name)
