"""The pages of a repository's code: its front page, files, archives, history and refs."""

import posixpath
import re
import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from markupsafe import Markup
from msgspec import Struct

from purgatorio.git.command import GitError
from purgatorio.nostr import kinds
from purgatorio.settings import GIB, MIB
from purgatorio.text import size, spelled_out
from purgatorio.web.builder import Archive
from purgatorio.web.links import NotFound, Page, page_number
from purgatorio.web.questions import MAX_HELD_SHOWN
from purgatorio.web.render import CAUTIOUS, Answer
from purgatorio.web.repository import stuck
from purgatorio.web.repository.highlight import MAX_STYLED_BYTES, decoded, numbered, plain
from purgatorio.web.repository.markdown import markdown
from purgatorio.web.repository.objects import TreeEntry
from purgatorio.web.repository.visit import BRANCHES, TAGS, PageVisit, Revision

ENTRIES_PER_PAGE = 500
COMMITS_PER_PAGE = 50
REFS_PER_PAGE = 100
MAX_SHOWN_BYTES = MIB
MAX_SHOWN_LINES = 20_000
MAX_RAW_BYTES = 16 * MIB

_MAX_READMES_TRIED = 4
_MAX_LINKS_FOLLOWED = 8
_MAX_LINK_BYTES = 4096
_MARKDOWN = (".md", ".markdown", ".mdown", ".mdwn", ".mdx", ".mkd", ".mkdn", ".mkdown")
_README = re.compile(r"readme(\.[\w.-]+)?", re.IGNORECASE)
_LINES = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")
_IMAGES = {
    **{f".{name}": f"image/{name}" for name in ("avif", "gif", "jpeg", "png", "webp")},
    ".ico": "image/x-icon",
    ".jpg": "image/jpeg",
    ".svg": "image/svg+xml",
}
# An SVG that is opened by itself is a document. It may style itself, and do nothing else.
_INERT = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox"

ARCHIVE_FORMATS = ("tar.gz", "zip")
MAX_ARCHIVE_ENTRIES = 500_000
MAX_ARCHIVE_BYTES = 4 * GIB
"""Before compression. A few small objects can stand for a tree without end."""

_LONGEST_DIRECTORY = 60


class Folder(Struct, frozen=True):
    page: Page[TreeEntry]
    whole: bool
    readme: tuple[str, Markup] | None
    """Its path, and what it says."""


def directory(visit: PageVisit, revision: Revision, path: str, tree: str) -> Folder:
    entries, whole = visit.objects.entries(tree)
    page = visit.paged(entries, ENTRIES_PER_PAGE, "tree", revision.name, path)
    return Folder(page, whole, _readme(visit, revision, path, entries))


def _readme(
    visit: PageVisit, revision: Revision, path: str, entries: list[TreeEntry]
) -> tuple[str, Markup] | None:
    for folder, found in _readme_folders(visit, path, entries):
        named = (one for one in found if _README.fullmatch(one.name) and not _image_type(one))
        # A translation, such as README.de.md, is the last choice.
        ranked = sorted(named, key=lambda one: (one.name.count(".") > 1, not _is_markdown(one)))
        for candidate in ranked[:_MAX_READMES_TRIED]:
            at, entry = _followed(visit, revision, folder, candidate)
            if entry is None or entry.kind != "file" or (text := _text(visit, entry)) is None:
                continue
            if _is_markdown(entry) or _is_markdown(candidate):
                return at, markdown(text, visit.base(revision.name, posixpath.dirname(at)))
            return at, Markup('<pre class="text">{}</pre>').format(plain(text))
    return None


def _readme_folders(
    visit: PageVisit, path: str, entries: list[TreeEntry]
) -> Iterator[tuple[str, list[TreeEntry]]]:
    """At the top, as on GitHub, a README is looked for in `.github`, then there, then in `docs`."""
    folders = {one.name.lower(): one for one in entries if one.kind == "directory" and not path}
    if github := folders.get(".github"):
        yield github.name, visit.objects.entries(github.oid)[0]
    yield path, entries
    if docs := folders.get("docs"):
        yield docs.name, visit.objects.entries(docs.oid)[0]


def _followed(
    visit: PageVisit, revision: Revision, folder: str, entry: TreeEntry
) -> tuple[str, TreeEntry | None]:
    """What a symbolic link leads to, if that is in the repository."""
    path = posixpath.join(folder, entry.name)
    found: TreeEntry | None = entry
    for _ in range(_MAX_LINKS_FOLLOWED):
        if found is None or found.kind != "link" or found.size > _MAX_LINK_BYTES:
            break
        target = visit.objects.content(found).decode(errors="surrogateescape")
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
        found = visit.objects.entry(revision.commit, path)
    return path, found


def tree(visit: PageVisit) -> Answer:
    revision, path, entry = _located(visit)
    page = partial(visit.page, revision=revision, path=path)
    if entry.kind == "directory":
        return page("tree", directory=directory(visit, revision, path, entry.oid))
    text = None if entry.kind == "submodule" else _text(visit, entry)
    lines = text.removesuffix("\n").count("\n") + 1 if text else 0
    is_image = _image_type(entry) and entry.size <= MAX_RAW_BYTES
    has_two_forms = bool(text and entry.kind == "file" and (is_image or _is_markdown(entry)))
    as_source = has_two_forms and ("plain" in visit.order.query or "lines" in visit.order.query)
    html = None
    if entry.kind != "file":
        form = entry.kind
    elif not entry.size:
        form = "empty"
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


def raw(visit: PageVisit) -> Answer:
    _, path, entry = _located(visit)
    if entry.kind in ("directory", "submodule"):
        raise NotFound(f"This is a {entry.kind}, not a file.", path)
    if entry.size > MAX_RAW_BYTES:
        raise NotFound("This file is too large to send. Clone the repository to get it.", path)
    content = visit.objects.content(entry)
    text, encoding = decoded(content)
    headers = CAUTIOUS | {"Content-Security-Policy": _INERT}
    if image_type := _image_type(entry):
        headers["Content-Type"] = image_type
    elif _is_binary(text):
        name = quote(entry.name, errors="replace")
        headers["Content-Type"] = "application/octet-stream"
        headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{name}"
    else:
        headers["Content-Type"] = f"text/plain; charset={encoding}"
    return Answer(200, headers, content)


def _located(visit: PageVisit) -> tuple[Revision, str, TreeEntry]:
    revision, path = visit.locate(visit.order.path)
    entry = visit.objects.entry(revision.commit, path)
    if entry is None:
        raise NotFound("There is no such file or directory in this revision.", visit.order.path)
    return revision, path, entry


def _marked_lines(visit: PageVisit) -> range:
    asked = _LINES.fullmatch(visit.order.query.get("lines", ""))
    return range(int(asked[1]), int(asked[2]) + 1) if asked else range(0)


def _text(visit: PageVisit, entry: TreeEntry) -> str | None:
    if entry.size > MAX_SHOWN_BYTES:
        return None
    text, _ = decoded(visit.objects.content(entry))
    return None if _is_binary(text) else text


def _is_binary(text: str) -> bool:
    """Git's own test. On bytes, it would take UTF-16 for binary."""
    return "\0" in text[:8000]


def _is_markdown(entry: TreeEntry) -> bool:
    return entry.name.lower().endswith(_MARKDOWN)


def _image_type(entry: TreeEntry) -> str | None:
    return _IMAGES.get(posixpath.splitext(entry.name)[1].lower())


def archive(visit: PageVisit) -> Archive:
    asked = visit.order.path
    form = next((form for form in ARCHIVE_FORMATS if asked.endswith(f".{form}")), None)
    if form is None or asked == f".{form}":
        raise NotFound("An archive is named REV.tar.gz or REV.zip.", asked)
    revision, rest = visit.locate(asked.removesuffix(f".{form}"))
    if rest:
        raise NotFound("This repository has no such branch, tag or commit.", asked)
    entries, total = visit.objects.measure(revision.commit, MAX_ARCHIVE_ENTRIES + 1)
    if entries > MAX_ARCHIVE_ENTRIES or total > MAX_ARCHIVE_BYTES:
        limits = f"{MAX_ARCHIVE_ENTRIES:,} files and {size(MAX_ARCHIVE_BYTES)}"
        raise NotFound(f"An archive holds at most {limits}. Clone the repository instead.", asked)
    # It names a file and a folder on the visitor's disk.
    name = re.sub(r"[^\w.+]+", "-", f"{visit.repo.identifier[:40]}-{revision.label[:40]}")
    return Archive(revision.commit, form, name.strip("-.") or "source")


def overview(visit: PageVisit) -> Answer:
    public, repo = visit.order.public, visit.repo
    held = [why for why, _ in visit.held]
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
    """A clone is named after its URL, where escapes make an unusual identifier unreadable."""
    if quote(identifier) == identifier and not identifier.startswith((".", "-")):
        return []
    name = re.sub(r"[^\w.\x80-\U0010ffff]+", "-", spelled_out(identifier))
    return [name[:_LONGEST_DIRECTORY].strip("-.") or "repository"]


def log(visit: PageVisit) -> Answer:
    revision, path = visit.locate(visit.order.path)
    number = page_number(visit.page_asked)
    skip = (number - 1) * COMMITS_PER_PAGE
    commits = visit.objects.log([revision.commit], COMMITS_PER_PAGE + 1, skip, path)
    if not commits:
        raise NotFound("The log has no such page.", visit.order.path)
    link = partial(visit.link, "log", revision.name, path)
    page = Page(
        commits[:COMMITS_PER_PAGE],
        f"Page {number}",
        link(page=number - 1) if number > 1 else None,
        link(page=number + 1) if len(commits) > COMMITS_PER_PAGE else None,
    )
    exists = bool(visit.objects.entry(revision.commit, path))
    return visit.page("log", revision=revision, path=path, page=page, exists=exists)


def commit(visit: PageVisit) -> Answer:
    revision, _ = visit.locate(visit.order.path)
    shown = visit.objects.commit(revision.commit)
    files = visit.diffs.between(shown.first_parent, shown.oid)
    body = plain(shown.body[:MAX_STYLED_BYTES])
    return visit.page("commit", revision=revision, commit=shown, body=body, files=files)


def refs(visit: PageVisit) -> Answer:
    section = visit.order.section
    if section == "tags":
        names = sorted(visit.refs_under(TAGS), key=_version_order, reverse=True)
    else:
        names = sorted(visit.refs_under(BRANCHES), key=lambda name: name != visit.head)
    page = visit.paged(names, REFS_PER_PAGE, section)
    described = visit.objects.described({name: visit.refs[name] for name in page.items})
    return visit.page("refs", page=page, described=described)


def _version_order(ref: str) -> tuple[bool, str]:
    """Such as nightly, 1.9, v1.10-rc1, v1.10, v1.10.1."""
    name = re.sub(r"^v(?=[0-9])", "", ref.removeprefix(TAGS))
    # A suffix such as `rc1` is marked with a lower character than the name's end, so that it
    # sorts before the release. Numbers are padded, so that 9 sorts before 10.
    marked = re.sub(r"(?<=[0-9])-?(?=[A-Za-z])", "\0", name) + "\1"
    return name[0].isdigit(), re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), marked)
