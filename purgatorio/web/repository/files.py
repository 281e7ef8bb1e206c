"""Directories and files."""

import posixpath
import re
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

from markupsafe import Markup

from purgatorio.settings import MIB
from purgatorio.web.paging import NotFound, Page, page_of
from purgatorio.web.render import CAUTIOUS, Answer
from purgatorio.web.repository.highlight import numbered, plain
from purgatorio.web.repository.markdown import markdown
from purgatorio.web.repository.objects import Entry
from purgatorio.web.repository.visit import Revision, Visit

ENTRIES_PER_PAGE = 500
MAX_SHOWN_BYTES = MIB
MAX_SHOWN_LINES = 20_000
MAX_RAW_BYTES = 16 * MIB

_README = re.compile(r"readme(\.(md|markdown|rst|txt|org|adoc))?", re.IGNORECASE)
_IMAGES = {
    **{f".{name}": f"image/{name}" for name in ("avif", "gif", "jpeg", "png", "webp")},
    ".ico": "image/x-icon",
    ".jpg": "image/jpeg",
    ".svg": "image/svg+xml",
}
# An SVG that is opened by itself is a document. It may style itself, and do nothing else.
_INERT = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox"


@dataclass(frozen=True, slots=True)
class Directory:
    page: Page[Entry]
    whole: bool
    readme: tuple[str, Markup] | None
    """Its name, and what it says."""


def directory(visit: Visit, revision: Revision, path: str, tree: str) -> Directory:
    entries, whole = visit.objects.entries(tree)
    link = partial(visit.link, "tree", revision.name, path)
    page = page_of(entries, ENTRIES_PER_PAGE, visit.page_asked, link)
    readmes = (one for one in entries if one.kind == "file" and _README.fullmatch(one.name))
    readme = min(readmes, key=lambda one: not _is_markdown(one), default=None)
    if readme is None or (text := _text(visit, readme)) is None:
        return Directory(page, whole, None)
    if _is_markdown(readme):
        html = markdown(text, visit.base(revision.name, path))
    else:
        html = Markup('<pre class="text">{}</pre>').format(plain(text))
    return Directory(page, whole, (readme.name, html))


def tree(visit: Visit) -> Answer:
    revision, path, entry = _located(visit)
    page = partial(visit.page, revision=revision, path=path)
    if entry.kind == "directory":
        return page("tree", directory=directory(visit, revision, path, entry.oid))
    text = None if entry.kind == "submodule" else _text(visit, entry)
    lines = text.count("\n") + (not text.endswith("\n")) if text else 0
    is_image = _image_type(entry) and entry.size <= MAX_RAW_BYTES
    has_two_forms = bool(text and entry.kind == "file" and (is_image or _is_markdown(entry)))
    as_source = "plain" in visit.order.query and has_two_forms
    html = None
    if entry.kind != "file" or not entry.size:
        form = entry.kind if entry.kind != "file" else "empty"
    elif is_image and not as_source:
        form = "image"
    elif entry.size > MAX_SHOWN_BYTES or lines > MAX_SHOWN_LINES:
        form = "large"
    elif text is None:
        form = "binary"
    elif has_two_forms and not as_source:
        form, html = "document", markdown(text, visit.base(revision.name, posixpath.dirname(path)))
    else:
        form, html = "source", numbered(text, entry.name)
    return page(
        "file",
        entry=entry,
        form=form,
        html=html,
        text=text,
        lines=lines,
        has_two_forms=has_two_forms,
        has_raw=entry.kind != "submodule" and entry.size <= MAX_RAW_BYTES,
    )


def raw(visit: Visit) -> Answer:
    _, path, entry = _located(visit)
    if entry.kind in ("directory", "submodule"):
        raise NotFound(f"This is a {entry.kind}, not a file.", path)
    if entry.size > MAX_RAW_BYTES:
        raise NotFound("This file is too large to send. Clone the repository to get it.", path)
    content = visit.objects.content(entry)
    headers = CAUTIOUS | {
        "Content-Security-Policy": _INERT,
        "Content-Type": _image_type(entry) or "text/plain; charset=utf-8",
    }
    if not _image_type(entry) and _is_binary(content):
        name = quote(entry.name, errors="replace")
        headers["Content-Type"] = "application/octet-stream"
        headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{name}"
    return Answer(200, headers, content)


def _located(visit: Visit) -> tuple[Revision, str, Entry]:
    revision, path = visit.locate()
    entry = visit.objects.entry(revision.commit, path)
    if entry is None:
        raise NotFound("There is no such file or directory in this revision.", visit.order.path)
    return revision, path, entry


def _text(visit: Visit, entry: Entry) -> str | None:
    if entry.size > MAX_SHOWN_BYTES or _is_binary(content := visit.objects.content(entry)):
        return None
    return content.decode("utf-8-sig", errors="replace")


def _is_binary(content: bytes) -> bool:
    return b"\0" in content[:8000]  # Git's own test.


def _is_markdown(entry: Entry) -> bool:
    return entry.name.lower().endswith((".md", ".markdown"))


def _image_type(entry: Entry) -> str | None:
    return _IMAGES.get(posixpath.splitext(entry.name)[1].lower())
