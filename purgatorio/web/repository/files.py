"""Directories and files."""

import codecs
import posixpath
import re
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

from markupsafe import Markup

from purgatorio.settings import MIB
from purgatorio.web.paging import NotFound, Page, page_of
from purgatorio.web.render import CAUTIOUS, Answer
from purgatorio.web.repository.highlight import decoded, numbered, plain
from purgatorio.web.repository.markdown import markdown
from purgatorio.web.repository.objects import Entry
from purgatorio.web.repository.visit import Revision, Visit

ENTRIES_PER_PAGE = 500
MAX_SHOWN_BYTES = MIB
MAX_SHOWN_LINES = 20_000
MAX_RAW_BYTES = 16 * MIB

_MAX_READMES_TRIED = 4
_MAX_LINKS_FOLLOWED = 8
_MAX_LINK_BYTES = 4096
_MARKDOWN = (".md", ".markdown", ".mdown", ".mdwn", ".mdx", ".mkd", ".mkdn", ".mkdown")
_README = re.compile(r"readme(\.[\w.-]+)?", re.IGNORECASE)
_LINES = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")
_UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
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
    """Its path, and what it says."""


def directory(visit: Visit, revision: Revision, path: str, tree: str) -> Directory:
    entries, whole = visit.objects.entries(tree)
    link = partial(visit.link, "tree", revision.name, path)
    page = page_of(entries, ENTRIES_PER_PAGE, visit.page_asked, link)
    return Directory(page, whole, _readme(visit, revision, path, entries))


def _readme(
    visit: Visit, revision: Revision, path: str, entries: list[Entry]
) -> tuple[str, Markup] | None:
    """At the top, as on GitHub, it is looked for in `.github`, then there, then in `docs`."""
    folders = {one.name.lower(): one for one in entries if one.kind == "directory"}
    for place in ("",) if path else (".github", "", "docs"):
        if not place:
            folder, found = path, entries
        elif place in folders:
            folder, found = folders[place].name, visit.objects.entries(folders[place].oid)[0]
        else:
            continue
        named = (one for one in found if _README.fullmatch(one.name) and not _image_type(one))
        # A translation, such as README.de.md, is the last choice.
        ranked = sorted(named, key=lambda one: (one.name.count(".") > 1, not _is_markdown(one)))
        for candidate in ranked[:_MAX_READMES_TRIED]:
            at, entry = _followed(
                visit, revision, posixpath.join(folder, candidate.name), candidate
            )
            if entry is None or entry.kind != "file" or (text := _text(visit, entry)) is None:
                continue
            if _is_markdown(entry) or _is_markdown(candidate):
                return at, markdown(text, visit.base(revision.name, posixpath.dirname(at)))
            return at, Markup('<pre class="text">{}</pre>').format(plain(text))
    return None


def _followed(
    visit: Visit, revision: Revision, path: str, entry: Entry
) -> tuple[str, Entry | None]:
    """What a symbolic link leads to, if that is in the repository."""
    found: Entry | None = entry
    for _ in range(_MAX_LINKS_FOLLOWED):
        if found is None or found.kind != "link" or found.size > _MAX_LINK_BYTES:
            break
        target = visit.objects.content(found).decode(errors="surrogateescape")
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
        found = visit.objects.entry(revision.commit, path)
    return path, found


def tree(visit: Visit) -> Answer:
    revision, path, entry = _located(visit)
    page = partial(visit.page, revision=revision, path=path)
    if entry.kind == "directory":
        return page("tree", directory=directory(visit, revision, path, entry.oid))
    text = None if entry.kind == "submodule" else _text(visit, entry)
    lines = text.count("\n") + (not text.endswith("\n")) if text else 0
    is_image = _image_type(entry) and entry.size <= MAX_RAW_BYTES
    has_two_forms = bool(text and entry.kind == "file" and (is_image or _is_markdown(entry)))
    as_source = has_two_forms and not {"plain", "lines"}.isdisjoint(visit.order.query)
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
        form, html = "source", numbered(text, entry.name, _marked_lines(visit))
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
    headers = CAUTIOUS | {"Content-Security-Policy": _INERT}
    if image_type := _image_type(entry):
        headers["Content-Type"] = image_type
    elif _is_binary(content):
        name = quote(entry.name, errors="replace")
        headers["Content-Type"] = "application/octet-stream"
        headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{name}"
    else:
        headers["Content-Type"] = f"text/plain; charset={decoded(content)[1]}"
    return Answer(200, headers, content)


def _located(visit: Visit) -> tuple[Revision, str, Entry]:
    revision, path = visit.locate(visit.order.path)
    entry = visit.objects.entry(revision.commit, path)
    if entry is None:
        raise NotFound("There is no such file or directory in this revision.", visit.order.path)
    return revision, path, entry


def _marked_lines(visit: Visit) -> range:
    asked = _LINES.fullmatch(visit.order.query.get("lines", ""))
    return range(int(asked[1]), int(asked[2]) + 1) if asked else range(0)


def _text(visit: Visit, entry: Entry) -> str | None:
    if entry.size > MAX_SHOWN_BYTES or _is_binary(content := visit.objects.content(entry)):
        return None
    return decoded(content)[0]


def _is_binary(content: bytes) -> bool:
    """Git's own test, which would take UTF-16 for binary."""
    return b"\0" in content[:8000] and not content.startswith(_UTF_16_MARKS)


def _is_markdown(entry: Entry) -> bool:
    return entry.name.lower().endswith(_MARKDOWN)


def _image_type(entry: Entry) -> str | None:
    return _IMAGES.get(posixpath.splitext(entry.name)[1].lower())
