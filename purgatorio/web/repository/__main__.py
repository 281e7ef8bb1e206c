"""Reads the settings from standard input, and then answers orders until the input ends."""

import logging
import os
import pickle
import resource
import sqlite3
import sys
from collections.abc import Callable
from contextlib import suppress

from purgatorio.git.command import GitError
from purgatorio.git.directory import DataDirectory
from purgatorio.logs import configure_logging
from purgatorio.settings import MIB, Settings
from purgatorio.store.database import reading
from purgatorio.text import printable
from purgatorio.web.builder import LENGTH, PAGE_SECONDS, Archive, Order
from purgatorio.web.links import NotFound
from purgatorio.web.render import Answer, Renderer
from purgatorio.web.repository import browsing, discussion, releases, stuck
from purgatorio.web.repository.budget import TooSlow, within
from purgatorio.web.repository.visit import PageVisit

log = logging.getLogger("purgatorio.web")

MAX_MEMORY = 1024 * MIB
NICENESS = 5

_SECTIONS: dict[str, Callable[[PageVisit], Answer | Archive]] = {
    "": browsing.overview,
    "tree": browsing.tree,
    "raw": browsing.raw,
    "archive": browsing.archive,
    "log": browsing.log,
    "commit": browsing.commit,
    "branches": browsing.refs,
    "tags": browsing.refs,
    "releases": releases.releases,
    "issues": discussion.discussion,
    "pulls": discussion.discussion,
    "held": stuck.held_request,
}


def main() -> None:
    orders, answers = sys.stdin.buffer, sys.stdout.buffer
    settings: Settings = pickle.load(orders)
    configure_logging(settings)
    renderer = Renderer(settings)
    # Each git that is started from here inherits both.
    with suppress(OSError, ValueError):
        os.nice(NICENESS)
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    data = DataDirectory(settings.data)
    with reading(data.database) as database:
        while True:
            answer = pickle.dumps(_answer(pickle.load(orders), renderer, data, database))
            answers.writelines((LENGTH.pack(len(answer)), answer))
            answers.flush()


def _answer(
    order: Order, renderer: Renderer, data: DataDirectory, database: sqlite3.Connection
) -> Answer | Archive:
    try:
        with within(PAGE_SECONDS):
            return _page(PageVisit(order, renderer, data, database))
    except (TooSlow, MemoryError):
        text = "This page takes too much work to make. Clone the repository to see it."
        return renderer.notice(503, "Too much to show", text)
    except Exception:
        where = f"{order.hosted.info.address}/{order.section}/{order.path}"
        log.exception("could not make the page %s", printable(where))
        return renderer.notice(500, "Something went wrong", "The server's log says what.")


def _page(visit: PageVisit) -> Answer | Archive:
    section = visit.order.section
    try:
        if section not in _SECTIONS or (section and not visit.served):
            raise NotFound("This repository has no such page.", section)
        if section in ("branches", "tags", "releases") and visit.order.path:
            raise NotFound("This repository has no such page.", f"{section}/{visit.order.path}")
        return _SECTIONS[section](visit)
    except NotFound as error:
        return visit.page("missing", 404, heading="Not found", why=error.why, subject=error.subject)
    except GitError as error:
        log.warning("could not read %s for a page: %s", printable(str(visit.repo)), error)
        why = "Git could not read what this page needs. It may be damaged, or too large."
        return visit.page("missing", 503, heading="Unreadable", why=why, subject=visit.order.path)


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # The server has gone.
        main()
