"""Which of git's complaints about objects are tolerated, and what the sender of a bad pack hears.

Whatever is not listed here is refused, and so are the complaints that a later git adds.
"""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from purgatorio.git.command import run_git, summarise
from purgatorio.text import printable

# Old, honest history has these, and they do no harm in a checkout.
_BLEMISHES = frozenset(
    {
        "badDate",
        "badDateOverflow",
        "badEmail",
        "badGpgsig",
        "badHeaderContinuation",
        "badName",
        "badTimezone",
        "gitattributesBlob",
        "gitattributesLineLength",
        "missingAuthor",
        "missingCommitter",
        "missingEmail",
        "missingNameBeforeEmail",
        "missingSpaceBeforeDate",
        "missingSpaceBeforeEmail",
        "multipleAuthors",
        "nulInCommit",
        "zeroPaddedDate",
        "zeroPaddedFilemode",
    }
)
# Not `fullPathname`: git does not see the `.git` or `..` inside a name such as `a/.git/config`.
_MALFORMED_TREES = frozenset(
    {"duplicateEntries", "hasDot", "largePathname", "nullSha1", "treeNotSorted"}
)
_NOT_ADJUSTABLE = frozenset({"nulInHeader", "unterminatedHeader", "skipList"})


def admitting(malformed_trees: bool) -> str:
    """The option with which `git index-pack` judges new objects."""
    return _strict(_BLEMISHES | _MALFORMED_TREES if malformed_trees else _BLEMISHES)


def links_only() -> str:
    """The option for stored objects, which another setting or an older git may have admitted."""
    return _strict(_complaints() - _NOT_ADJUSTABLE)


def explain(complaint: bytes) -> str:
    """Why `git index-pack` refused a pack, and what to do about it."""
    text = complaint.decode(errors="replace")
    if lacking := re.search(r"(?m)^fatal: did not receive expected object (\w+)", text):
        return (
            f"the history is incomplete: {lacking[1]} is absent."
            " If it comes from a shallow clone, run `git fetch --unshallow` there first"
        )
    faults = re.findall(r"(?m)^error: (object \w+: (\w+): .*)", text)
    for fault, name in faults:
        if name not in _MALFORMED_TREES:
            return f"git refused the pack: {printable(fault)}; no setting admits that"
    if faults:
        return (
            f"git refused the pack: {printable(faults[0][0])};"
            " the operator can admit such trees with --allow-malformed-trees"
        )
    return f"git refused the pack: {summarise(complaint)}"


def _strict(ignored: Iterable[str]) -> str:
    known = sorted(_complaints().intersection(ignored))
    return "--strict=" + ",".join(f"{name}=ignore" for name in known)


@cache
def _complaints() -> frozenset[str]:
    """Those that this version of git knows. It dies if told to ignore any other."""
    variables = run_git(Path("/"), "help", "--config").decode()
    return frozenset(re.findall(r"(?m)^fsck\.(\w+)$", variables))
