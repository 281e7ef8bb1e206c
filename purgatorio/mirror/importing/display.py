"""The comparison, for a person."""

from collections.abc import Iterator

from purgatorio.mirror.importing.comparison import Comparison
from purgatorio.nostr import kinds
from purgatorio.text import count_of


def lines_of(comparison: Comparison) -> Iterator[str]:
    yield f"{'Kind':>5} {'Old':>9} {'Here':>9}"
    for count in comparison.events:
        yield f"{count.kind:>5} {count.old:>9} {count.here:>9}"
    for left in comparison.left_behind:
        noun = "event" if left.kind is None else kinds.noun(left.kind)
        what = f"{noun} {left.id}" if left.id else "an item"
        where = "" if left.line is None else f" ({left.source}, line {left.line})"
        yield f"Left behind: {what}{where}: {left.reason}"
    for ref in comparison.refs:
        old, here = ref.old or "absent", ref.here or "absent"
        yield f"Ref differs: {ref.repo} {ref.ref} is {old} there, {here} here"
    for directory in comparison.directories:
        yield f"Directory left behind: {directory.path}: {directory.reason}"
    yield from (f"Incomplete: {gap}" for gap in comparison.incomplete)
    if comparison.only_here:
        extra = count_of(len(comparison.only_here), "event")
        yield f"Also served here: {extra} that no source gave; --json lists them"
    events = count_of(sum(count.old for count in comparison.events), "event")
    repositories = "repository" if comparison.repositories == 1 else "repositories"
    verdict = count_of(comparison.differences, "difference")
    yield (
        f"Compared {events} and {comparison.repositories} {repositories}:"
        f" {verdict if comparison.differences else 'no difference'}"
    )
