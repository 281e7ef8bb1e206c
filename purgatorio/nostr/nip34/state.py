"""Kind 30618: the complete set of a repository's branches and tags."""

import re
from typing import Self

from msgspec import Struct

from purgatorio.nostr.event import Event
from purgatorio.nostr.nip34.address import Oid, require_identifier

Refs = tuple[tuple[str, Oid], ...]

MAX_REF_NAME_BYTES = 1024

# The rules of `git check-ref-format`. Dulwich has them too, but takes long to import and to run.
_NOT_IN_REFS = re.compile(
    r"""
      [\x00-\x20\x7f~^:?*\[\\] | \.\. | @\{  # nowhere
    | (^|/)[./]                             # at the start of a part
    | \.lock(/|$)                           # at the end of a part
    | [./]$                                 # at the very end
    """,
    re.VERBOSE,
)


def is_branch_or_tag(name: str) -> bool:
    return name.startswith(("refs/heads/", "refs/tags/"))


def is_legal_ref(name: str) -> bool:
    is_short = len(name.encode(errors="surrogateescape")) <= MAX_REF_NAME_BYTES
    return is_short and "/" in name and not _NOT_IN_REFS.search(name)


class State(Struct, frozen=True):
    event: Event
    identifier: str
    refs: Refs
    """Sorted by name. A value need not be an object id; it is then missing for ever."""
    symbolic: tuple[str, ...]
    """Names that are neither compared nor changed."""
    head: str | None
    """The declared branch that HEAD should follow."""
    oids: frozenset[Oid]

    @classmethod
    def parse(cls, event: Event) -> Self:
        identifier = require_identifier(event.value("d"))
        declared: dict[str, str] = {}
        for tag in event.tags:
            # Peeled tags end in ^{}, which no legal name does.
            if len(tag) > 1 and is_branch_or_tag(tag[0]) and is_legal_ref(tag[0]):
                declared.setdefault(tag[0], tag[1])
        symbolic = tuple(name for name, value in declared.items() if value.startswith("ref: "))
        refs = {
            name: value
            for name, value in declared.items()
            if not value.startswith("ref: ") and not _is_nested(name, declared)
        }
        head = (event.value("HEAD") or "").removeprefix("ref: ")
        branch = head if head in refs and head.startswith("refs/heads/") else None
        ordered = tuple(sorted(refs.items()))
        return cls(event, identifier, ordered, symbolic, branch, frozenset(refs.values()))

    def stand_in(self) -> "State":
        """Its refs alone, without a signature. They can be kept where the event cannot."""
        event = self.event
        tags = (tag[:2] for tag in event.tags if tag and tag[0].startswith("refs/"))
        head = [("HEAD", f"ref: {self.head}")] if self.head else []
        kept = (("d", self.identifier), *head, *tags)
        return State.parse(
            Event(event.id, event.pubkey, event.created_at, event.kind, kept, "", "")
        )

    @property
    def branches(self) -> dict[str, Oid]:
        return {name: oid for name, oid in self.refs if name.startswith("refs/heads/")}

    def head_after(self, head: str) -> str | None:
        """Where HEAD goes from there, so that a clone always checks something out."""
        branches = self.branches
        choices = (self.head, head, "refs/heads/main", "refs/heads/master", *branches)
        return next((branch for branch in choices if branch in branches), None)


def _is_nested(name: str, declared: dict[str, str]) -> bool:
    """Git cannot hold both `a` and `a/b`, so the longer name is illegal."""
    while name := name.rpartition("/")[0]:
        if name in declared:
            return True
    return False
