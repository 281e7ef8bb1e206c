"""Releases that maintainers have published. Their files are on other servers."""

from markupsafe import Markup
from msgspec import Struct

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.web.render import Answer
from purgatorio.web.repository.markdown import Prose
from purgatorio.web.repository.visit import TAGS, PageVisit, Revision
from purgatorio.web.served import link_in, number_in, where

RELEASES_PER_PAGE = 10
MAX_ASSETS = 50

_APPLICATION = 32267


class Asset(Struct, frozen=True):
    name: str
    url: str | None
    size: int | None
    sha256: str


class Release(Struct, frozen=True):
    event: Event
    version: str
    channel: str
    source: Revision | None
    notes: Markup
    assets: list[Asset]


def releases(visit: PageVisit) -> Answer:
    applications = visit.events.read(where([_APPLICATION], visit.maintainers, a=visit.coordinates))
    subjects = [*visit.coordinates, *filter(None, (one.coordinate for one in applications))]
    found = visit.events.find(where([kinds.RELEASE], visit.maintainers, a=subjects))
    page = visit.paged(found, RELEASES_PER_PAGE, "releases")
    prose = Prose(visit)
    shown = [_release(visit, prose, event) for event in visit.events.load(page.items)]
    return visit.page("releases", page=page, releases=shown)


def _release(visit: PageVisit, prose: Prose, event: Event) -> Release:
    version = event.value("version") or (event.value("d") or "").rpartition("@")[2]
    source = _source(visit, event, version)
    files = visit.events.with_ids(event.values("e")[:MAX_ASSETS], [kinds.ASSET])
    assets = sorted(map(_asset, files), key=lambda asset: asset.name)
    notes = prose.of(event, source.name if source else None, breaks=False)
    return Release(event, version, event.value("c") or "", source, notes, assets)


def _source(visit: PageVisit, event: Event, version: str) -> Revision | None:
    """A tag of the same name may be older than the release, so it counts only as a last resort."""
    if commit := event.value("commit"):
        return visit.commit_named(commit)
    return visit.revision_at(TAGS + version) or visit.revision_at(f"{TAGS}v{version}")


def _asset(event: Event) -> Asset:
    digest = event.value("x") or ""
    name = event.value("filename") or (event.value("url") or "").rpartition("/")[2] or digest
    return Asset(name, link_in(event, "url"), number_in(event, "size"), digest)
