"""Decides what `archive/REV.tar.gz` stands for. The server streams it, as it does a clone."""

import re

from purgatorio.settings import GIB
from purgatorio.text import size
from purgatorio.web.builder import Archive
from purgatorio.web.paging import NotFound
from purgatorio.web.repository.visit import Visit

FORMATS = ("tar.gz", "zip")
MAX_ENTRIES = 500_000
MAX_BYTES = 4 * GIB
"""Before compression. A few small objects can stand for a tree without end."""


def archive(visit: Visit) -> Archive:
    asked = visit.order.path
    form = next((form for form in FORMATS if asked.endswith(f".{form}")), None)
    if form is None or asked == f".{form}":
        raise NotFound("An archive is named REV.tar.gz or REV.zip.", asked)
    revision, rest = visit.locate(asked.removesuffix(f".{form}"))
    if rest:
        raise NotFound("This repository has no such branch, tag or commit.", asked)
    entries, total = visit.objects.measure(revision.commit, MAX_ENTRIES + 1)
    if entries > MAX_ENTRIES or total > MAX_BYTES:
        limits = f"{MAX_ENTRIES:,} files and {size(MAX_BYTES)}"
        raise NotFound(f"An archive holds at most {limits}. Clone the repository instead.", asked)
    # It names a file and a folder on the visitor's disk.
    name = re.sub(r"[^\w.+]+", "-", f"{visit.repo.identifier[:40]}-{revision.label[:40]}")
    return Archive(revision.commit, form, name.strip("-.") or "source")
