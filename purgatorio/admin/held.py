"""The one report on a held event, for `why`, `mirror`, `import` and the pages.

Its text is printable, but not escaped for any markup.
"""

from collections.abc import Iterator

from msgspec import Struct

from purgatorio.git.fetch.contract import FetchResult
from purgatorio.messages.reports import Activity, Explanation, SourceReport
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, EventId, Pubkey
from purgatorio.nostr.nip34.address import Oid, is_oid
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS
from purgatorio.nostr.nip34.state import State
from purgatorio.text import count_of, duration, printable

_MISSING_SHOWN = 10
_ACTIVITIES = {
    Activity.FETCHING: "still being asked",
    Activity.QUEUED: "waiting for its turn under the host's rate limit",
    Activity.BACKED_OFF: "left alone for a while, since the host is down",
}
_GONE = "Correct the clone URLs, or bring back the hosts that they name."
_REMEDIES = {
    FetchResult.UNREACHABLE: _GONE,
    FetchResult.NO_REPOSITORY: _GONE,
    FetchResult.MISSING: "Pushing to any of the sources works too.",
    FetchResult.PARTIAL: "Push every signed branch and tag, not only some.",
    FetchResult.FORBIDDEN: "List a clone URL on a public address: private ones are not fetched.",
    FetchResult.DUMB_HTTP: "List a host that speaks smart HTTP, as `git http-backend` does.",
    FetchResult.BAD_DATA: (
        "Check the source with `git fsck`; if it is shallow, run `git fetch --unshallow` there."
    ),
    FetchResult.NO_ROOM: "Ask this server's operator for more room.",
}


class SourceAnswer(Struct, frozen=True):
    url: str
    outcome: FetchResult | None
    answer: str


class HeldEvent(Struct, frozen=True):
    """These fields are keys of `why --json`."""

    id: EventId
    kind: int
    author: Pubkey
    identifier: str
    reason: str
    missing: tuple[Oid, ...]
    missing_refs: dict[str, Oid]
    sources: list[SourceAnswer]
    next_try_in: float | None
    expires_in: float
    outlook: str
    advice: list[str]

    def findings(self) -> Iterator[str]:
        """A line for the reason, for each thing that is missing, and for each source's answer."""
        yield self.reason
        missing = [(oid, f" for {printable(name)}") for name, oid in self.missing_refs.items()]
        missing = missing or [(oid, "") for oid in self.missing]
        for oid, purpose in missing[:_MISSING_SHOWN]:
            yield f"missing {printable(oid, 64)}{purpose}"
        if more := missing[_MISSING_SHOWN:]:
            yield f"and {len(more)} more"
        for source in self.sources:
            yield f"{printable(source.url)} {source.answer}"


def report_on(
    held: Explanation,
    event: Event | None,
    now: float | None = None,
    running: bool = False,
    read_only: bool = False,
) -> HeldEvent:
    """For the operator, since it quotes the hosts. Without the `event`, it names no refs."""
    when = next_try(held) if running else "Its time stands still until a server runs."
    sources = [
        SourceAnswer(one.url, one.last.result if one.last else None, last_answer(one, now, True))
        for one in (*held.sources, *held.skipped)
    ]
    return HeldEvent(
        held.id,
        held.kind,
        held.author,
        held.identifier,
        waits_for(held),
        held.missing,
        missing_refs(held, event) if event else {},
        sources,
        held.next_try_in if running else None,
        held.expires_in,
        f"{when} {expiry(held)}",
        advice(held, read_only),
    )


def missing_refs(held: Explanation, event: Event) -> dict[str, Oid]:
    """The refs that the event would set, and that lack their objects."""
    missing = set(held.missing)
    if event.kind == kinds.STATE:
        return {name: oid for name, oid in State.parse(event).refs if oid in missing}
    if event.kind in kinds.PULL_REQUESTS and missing:
        return {NOSTR_REFS + event.id: held.missing[0]}
    return {}


def waits_for(held: Explanation) -> str:
    """One sentence on what keeps the event from being served."""
    objects = count_of(len(held.missing), "git object")
    if held.kind == kinds.ANNOUNCEMENT:
        if held.missing:
            return f"It waits for its state, which lacks {objects}."
        return "It waits for a maintainer to sign a state with a branch or tag."
    if not held.repositories:
        return "It waits for its repository to be served here."
    if held.kind != kinds.STATE:
        return "It waits for the commit that it proposes."
    return f"It waits for {objects} that it names." if held.missing else "It is about to be served."


def last_answer(source: SourceReport, now: float | None, remote_text: bool = False) -> str:
    """Words to follow the source's URL. Given the Unix time `now`, they say how long ago.

    `remote_text` adds the error itself, which may quote the host and is for operators alone.
    """
    activity, last = _ACTIVITIES.get(source.activity), source.last
    if last is None:
        return f"is {activity}" if activity else "has not been asked yet"
    if last.result is FetchResult.SKIPPED:
        return str(last)
    answer = printable(str(last), 400) if remote_text else last.result.summary
    if now is not None:
        answer += f", {duration(now - last.at)} ago"
    return f"{answer}; {activity}" if activity else answer


def next_try(held: Explanation) -> str:
    if not held.missing or not held.sources:
        return "There is nowhere to fetch from." if held.missing else "There is nothing to fetch."
    if held.hunting:
        return "The sources are being asked now."
    if held.next_try_in is None:
        return "No further try is planned."
    return f"The next try is in {duration(held.next_try_in)}."


def expiry(held: Explanation) -> str:
    return f"It has been held for {duration(held.age)} and expires in {duration(held.expires_in)}."


def advice(held: Explanation, read_only: bool) -> list[str]:
    """What the event's author can do without the operator, the surest first."""
    if not all(map(is_oid, held.missing)):
        return ["Sign it again: it names something that is not a 40-digit git object id."]
    if held.kind == kinds.ANNOUNCEMENT and not held.missing:
        return ["Push a branch through a nostr:// remote, which signs a state and sends the data."]
    if not held.repositories:
        return ["Announce the repository to this server, and push to it."]
    if read_only:
        push = "Push the data to a listed clone URL: this archive takes no pushes."
    elif held.kind in kinds.PULL_REQUESTS:
        push = f"Push the commit to {NOSTR_REFS}{held.id} on this server."
    else:
        push = "Push the signed branches and tags to this server."
    if not held.sources:
        return [push, "Or list the http(s) clone URL of another host that has the data."]
    results = (source.last.result for source in held.sources if source.last)
    return [push, *dict.fromkeys(_REMEDIES[result] for result in results if result in _REMEDIES)]
