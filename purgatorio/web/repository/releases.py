"""Releases that maintainers have published. Their files are on other servers."""

from dataclasses import dataclass
from functools import partial

from markupsafe import Markup

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, is_hex32
from purgatorio.web.links import NotFound, page_of
from purgatorio.web.render import Answer
from purgatorio.web.repository.mentions import Prose
from purgatorio.web.repository.visit import TAGS, PageVisit, Revision
from purgatorio.web.served import where

RELEASES_PER_PAGE = 10
MAX_ASSETS = 50

_APPLICATION = 32267


@dataclass(frozen=True, slots=True)
class Asset:
    name: str
    url: str | None
    size: int | None
    sha256: str


@dataclass(frozen=True, slots=True)
class Release:
    event: Event
    version: str
    channel: str
    source: Revision | None
    notes: Markup
    assets: list[Asset]


def releases(visit: PageVisit) -> Answer:
    if visit.order.path:
        raise NotFound("This repository has no such page.", f"releases/{visit.order.path}")
    applications = visit.events.read(where([_APPLICATION], visit.maintainers, a=visit.coordinates))
    subjects = [*visit.coordinates, *filter(None, (one.coordinate for one in applications))]
    found = visit.events.find(where([kinds.RELEASE], visit.maintainers, a=subjects))
    page = page_of(found, RELEASES_PER_PAGE, visit.page_asked, partial(visit.link, "releases"))
    prose = Prose(visit)
    shown = [_release(visit, prose, event) for event in visit.events.load(page.items)]
    return visit.page("releases", page=page, releases=shown)


def _release(visit: PageVisit, prose: Prose, event: Event) -> Release:
    version = event.value("version") or (event.value("d") or "").rpartition("@")[2]
    source = _source(visit, event, version)
    files = visit.events.with_ids(filter(is_hex32, event.values("e")[:MAX_ASSETS]), [kinds.ASSET])
    assets = sorted(map(_asset, files), key=lambda asset: asset.name)
    notes = prose.of(event, source.name if source else None, breaks=False)
    return Release(event, version, event.value("c") or "", source, notes, assets)


def _source(visit: PageVisit, event: Event, version: str) -> Revision | None:
    """A tag of the same name may be older than the release, so it counts only as a last resort."""
    if commit := event.value("commit"):
        return visit.commit_named(commit)
    for ref in (TAGS + version, f"{TAGS}v{version}"):
        if commit := visit.objects.as_commit(visit.refs.get(ref, "")):
            return Revision(visit.short(ref), commit)
    return None


def _asset(event: Event) -> Asset:
    url, size, digest = (event.value(name) or "" for name in ("url", "size", "x"))
    return Asset(
        event.value("filename") or url.rpartition("/")[2] or digest,
        url if url.startswith(("https://", "http://")) else None,
        int(size) if size.isdecimal() and len(size) < 16 else None,
        digest,
    )
