"""Why an event is held, in plain words. The text is printable, but not escaped for any markup."""

from purgatorio.git.fetch.contract import FetchResult
from purgatorio.messages.reports import Activity, Explanation, SourceReport
from purgatorio.nostr import kinds
from purgatorio.nostr.nip34.address import is_oid
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS
from purgatorio.text import count_of, duration, printable

_ACTIVITIES = {
    Activity.FETCHING: "being fetched from now",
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


def last_answer(source: SourceReport, now: float, *, remote_text: bool = False) -> str:
    """Words to follow the source's URL. `now` is a Unix time.

    `remote_text` adds the error itself, which may quote the host and is for operators alone.
    """
    activity, last = _ACTIVITIES.get(source.activity), source.last
    if last is None:
        return f"is {activity}" if activity else "has not been asked yet"
    if last.result is FetchResult.SKIPPED:
        return str(last)
    answer = f"{last.result.summary}, {duration(now - last.at)} ago"
    if remote_text and last.detail:
        answer += f" ({printable(last.detail)})"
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
