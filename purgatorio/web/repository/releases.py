"""Releases that maintainers have published. Their files are on other servers."""

from dataclasses import dataclass
from functools import partial

from markupsafe import Markup

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, is_hex32
from purgatorio.web.events import where
from purgatorio.web.paging import NotFound, page_of
from purgatorio.web.render import Answer
from purgatorio.web.repository.markdown import markdown
from purgatorio.web.repository.visit import TAGS, Visit

RELEASES_PER_PAGE = 10
MAX_ASSETS = 50

_APPLICATION, _ASSET = 32267, 3063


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
    tag: str | None
    notes: Markup
    assets: list[Asset]


def releases(visit: Visit) -> Answer:
    if visit.order.path:
        raise NotFound("This repository has no such page.", f"releases/{visit.order.path}")
    applications = visit.events.read(where([_APPLICATION], visit.maintainers, a=visit.coordinates))
    subjects = [*visit.coordinates, *filter(None, (one.coordinate for one in applications))]
    found = visit.events.find(where([kinds.RELEASE], visit.maintainers, a=subjects))
    page = page_of(found, RELEASES_PER_PAGE, visit.page_asked, partial(visit.link, "releases"))
    shown = [_release(visit, event) for event in visit.events.load(page.items)]
    return visit.page("releases", page=page, releases=shown)


def _release(visit: Visit, event: Event) -> Release:
    version = event.value("version") or (event.value("d") or "").rpartition("@")[2]
    tag = next((ref for ref in (TAGS + version, f"{TAGS}v{version}") if ref in visit.refs), None)
    files = visit.events.with_ids(filter(is_hex32, event.values("e")[:MAX_ASSETS]), [_ASSET])
    assets = sorted(map(_asset, files), key=lambda asset: asset.name)
    return Release(event, version, tag, markdown(event.content, visit.base(tag)), assets)


def _asset(event: Event) -> Asset:
    url, size, digest = (event.value(name) or "" for name in ("url", "size", "x"))
    return Asset(
        event.value("filename") or url.rpartition("/")[2] or digest,
        url if url.startswith(("https://", "http://")) else None,
        int(size) if size.isdecimal() and len(size) < 16 else None,
        digest,
    )
