"""The log, a commit, and the branches and tags."""

import re
from functools import partial

from purgatorio.web.links import NotFound, Page, page_number, page_of
from purgatorio.web.render import Answer
from purgatorio.web.repository.highlight import MAX_STYLED_BYTES, plain
from purgatorio.web.repository.visit import BRANCHES, TAGS, PageVisit

COMMITS_PER_PAGE = 50
REFS_PER_PAGE = 100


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
    files = visit.diffs.between(next(iter(shown.parents), None), shown.oid)
    body = plain(shown.body[:MAX_STYLED_BYTES])
    return visit.page("commit", revision=revision, commit=shown, body=body, files=files)


def refs(visit: PageVisit) -> Answer:
    section = visit.order.section
    if visit.order.path:
        raise NotFound("This repository has no such page.", f"{section}/{visit.order.path}")
    names = tags(visit) if section == "tags" else branches(visit)
    page = page_of(names, REFS_PER_PAGE, visit.page_asked, partial(visit.link, section))
    described = visit.objects.described({name: visit.refs[name] for name in page.items})
    return visit.page("refs", page=page, described=described)


def branches(visit: PageVisit) -> list[str]:
    return sorted(visit.refs_under(BRANCHES), key=lambda name: name != visit.head)


def tags(visit: PageVisit) -> list[str]:
    return sorted(visit.refs_under(TAGS), key=_version_order, reverse=True)


def _version_order(ref: str) -> tuple[bool, str]:
    """Such as nightly, 1.9, v1.10-rc1, v1.10, v1.10.1."""
    name = re.sub(r"^v(?=[0-9])", "", ref.removeprefix(TAGS))
    before_release = re.sub(r"(?<=[0-9])-?(?=[A-Za-z])", "\0", name) + "\1"
    return name[0].isdigit(), re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), before_release)
