"""A trace as lines, as a Mermaid sequence diagram, or as a timeline in the Trace Event format."""

import heapq
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct

from purgatorio.errors import PurgatorioError
from purgatorio.messages.reports import CALLER, SUBSCRIBERS, Traced
from purgatorio.text import count_of, printable

MAX_ARROWS = 300
"""By default Mermaid refuses a diagram of over 50,000 characters."""
MAX_IN_TIMELINE = 500_000

_LEFT_TO_RIGHT = (
    CALLER,
    SUBSCRIBERS,
    "PurgatoryActor",
    "ThrottleActor",
    "PoolActor",
    "FetchWorker",
    "RepositoryActor",
)
_BOOKKEEPING = {
    *("Admit", "Survey", "Align", "HostContacted", "FetchProgressed", "WorkerFreed"),
    *("FetchBegan", "FetchEnded", "FetchQueued", "AnnouncementsChanged"),
    *("Explain", "GetRepositories", "HasPendingEvents"),  # A server asks these for each visitor.
}
_NOTED_SECONDS = 0.4
_LONGEST_LABEL = 80


def line(message: Traced) -> str:
    clock = datetime.fromtimestamp(message.at, UTC).time().isoformat("milliseconds")
    actors = f"{message.sender:>24} -> {message.receiver:24}"
    return f"{clock} {actors} {message.name:15} {message.about}".rstrip()


def _place(actor: str) -> tuple[int, int, str]:
    """Sort key: in the order of a fetch's way, and worker 2 before worker 10."""
    kind = actor.partition("(")[0]
    rank = _LEFT_TO_RIGHT.index(kind) if kind in _LEFT_TO_RIGHT else len(_LEFT_TO_RIGHT)
    return rank, len(actor), actor


# The sequence diagram.


def is_drawn(message: Traced) -> bool:
    return message.identifier is not None and message.name not in _BOOKKEEPING


def mermaid(messages: Sequence[Traced]) -> str:
    drawn = list(filter(is_drawn, messages))
    actors = {_column(actor) for one in drawn for actor in (one.sender, one.receiver)}
    columns = sorted(actors | {"PurgatoryActor"}, key=_place)
    letters = {actor: f"A{number}" for number, actor in enumerate(columns, start=1)}
    has_several = len({one.identifier for one in drawn}) > 1

    lines = [f"participant {letters[actor]} as {_escaped(actor)}" for actor in columns]
    for number, one in enumerate(drawn):
        if number and (gap := one.at - drawn[number - 1].at) >= _NOTED_SECONDS:
            lines.append(f"Note over {letters['PurgatoryActor']}: {gap:.1f} s later")
        arrow = "-->>" if one.receiver == SUBSCRIBERS else "->>"
        sender, receiver = letters[_column(one.sender)], letters[_column(one.receiver)]
        label = f"{one.name} {printable(one.identifier or '', 24)}" if has_several else one.name
        # `PublishFetch` would repeat what the `FetchFinished` after it says.
        if one.detail and one.name != "PublishFetch":
            label += f" ({one.detail})"
        lines.append(f"{sender}{arrow}{receiver}: {_escaped(label)}")
    return "\n    ".join(["sequenceDiagram", *lines])


def _column(actor: str) -> str:
    """Workers are interchangeable, and share a column. Each throttle has its own."""
    if actor == SUBSCRIBERS:
        return CALLER
    return actor if actor.startswith("ThrottleActor") else actor.partition("(")[0]


def _escaped(text: str) -> str:
    """Identifiers are chosen by strangers, and Mermaid gives most punctuation a meaning."""
    return re.sub(r"[^\w .,()-]", lambda found: f"#{ord(found[0])};", text[:_LONGEST_LABEL])


# The timeline.


class _Span(Struct):
    track: str
    name: str
    start: float
    end: float
    about: Traced
    outcome: str = "not over when the trace ended"


def check_writable(path: Path) -> None:
    try:
        path.open("a").close()
    except OSError as error:
        raise PurgatorioError(f"cannot write {path}: {error.strerror}") from None


def write_timeline(messages: Sequence[Traced], path: Path) -> str:
    """Return what to tell the user."""
    try:
        path.write_text(json.dumps({"traceEvents": list(_trace_events(messages))}))
    except OSError as error:
        raise PurgatorioError(f"cannot write {path}: {error.strerror}") from None
    return f"Wrote {count_of(len(messages), 'message')} to {path}; open it at ui.perfetto.dev."


def _trace_events(messages: Sequence[Traced]) -> Iterator[dict[str, object]]:
    def microseconds(at: float) -> int:
        return round((at - messages[0].at) * 1e6)

    spans = list(_in_lanes(_spans(messages)))
    actors = {actor for one in messages for actor in (one.sender, one.receiver)}
    tracks = {(actor, 0) for actor in actors} | {(span.track, lane) for span, lane in spans}
    in_order = sorted(tracks, key=lambda track: (_place(track[0]), track[1]))
    threads = {track: {"pid": 1, "tid": number} for number, track in enumerate(in_order, start=2)}

    yield {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "purgatorio"}}
    for (actor, lane), thread in threads.items():
        name, index = f"{actor}, more" if lane else actor, thread["tid"]
        yield {"ph": "M", **thread, "name": "thread_name", "args": {"name": name}}
        yield {"ph": "M", **thread, "name": "thread_sort_index", "args": {"sort_index": index}}
    for span, lane in spans:
        start, end = microseconds(span.start), microseconds(span.end)
        args = {"identifier": span.about.identifier, "domain": span.about.domain}
        event = {"ph": "X", **threads[span.track, lane], "ts": start, "dur": end - start}
        yield event | {"name": span.name, "args": args | {"outcome": span.outcome}}
    for one in messages:
        mark = {"ph": "i", "s": "t", **threads[one.sender, 0], "ts": microseconds(one.at)}
        yield mark | {"name": one.name, "args": {"to": one.receiver, "about": one.about}}


def _spans(messages: Sequence[Traced]) -> list[_Span]:
    """Each holding, each wait in a throttle's queue and each fetch, in the order of beginning."""
    spans: list[_Span] = []
    under_way: dict[object, _Span] = {}
    fetches: dict[int | None, _Span] = {}

    def begin(key: object, track: str, name: str, message: Traced) -> None:
        if key not in under_way:
            under_way[key] = _Span(track, name, message.at, messages[-1].at, message)
            spans.append(under_way[key])

    def end(key: object, message: Traced) -> None:
        if span := under_way.pop(key, None):
            span.end, span.outcome = message.at, message.name

    for one in messages:
        match one.name:
            case "Held":
                begin(one.event, "PurgatoryActor", f"hold {one.about}", one)
            case "Released" | "Dropped":
                end(one.event, one)
            case "Enqueue":
                begin((one.domain, one.identifier), one.receiver, f"wait {one.about}", one)
            case "TakeTurn" | "LeaveQueue":
                end((one.domain, one.identifier), one)
            case "Fetch" if one.receiver.startswith("FetchWorker"):
                begin(one.fetch, one.receiver, f"fetch {one.about}", one)
                fetches[one.fetch] = spans[-1]
            case "CapacityFreed":
                end(one.fetch, one)
            case "FetchFinished" if one.fetch in fetches:
                fetches.pop(one.fetch).outcome = one.detail
    return spans


def _in_lanes(spans: list[_Span]) -> Iterator[tuple[_Span, int]]:
    """Spans on one track must not overlap, so an actor gets as many lanes as it needs."""
    lanes: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
    for span in spans:
        ends = lanes[span.track]
        lane = heapq.heappop(ends)[1] if ends and ends[0][0] <= span.start else len(ends)
        heapq.heappush(ends, (span.end, lane))
        yield span, lane
