"""The CI results of a pull request's version, as ngit reads them. Anybody can publish one."""

from msgspec import Struct

from purgatorio.nostr.event import Event, Pubkey, newest_first
from purgatorio.web.repository.threads import Topic
from purgatorio.web.repository.visit import PageVisit
from purgatorio.web.served import link_in, number_in, where

TRIGGER, JOB, RESULT, REQUEST, STOP, PROGRESS = 9840, 9841, 9842, 9843, 9844, 39842
MAX_RUNS = 30
MAX_JOBS = 50

_CONCLUSIONS = frozenset(
    {"success", "failure", "neutral", "cancelled", "skipped", "timed_out", "startup_failure"}
)


class Job(Struct, frozen=True):
    name: str
    state: str
    logs: str | None


class CiRun(Struct, frozen=True):
    workflow: str
    coordinator: Pubkey
    state: str
    """A conclusion, `queued` or `in_progress`."""
    requested: bool
    """By a maintainer."""
    jobs: list[Job]


def runs_of(visit: PageVisit, topic: Topic, version: Event) -> tuple[list[CiRun], int]:
    """Each coordinator's latest run of each workflow, those that were asked for first.

    And how many more there are.
    """
    by_run: dict[tuple[Pubkey, str], Event] = {}
    # A run's result counts before its progress. The store serves no progress that has expired.
    found = visit.events.read(where([RESULT, PROGRESS], E=topic.ids))
    for event in sorted(found, key=lambda event: event.kind):
        is_about_it = (event.value("e") or event.value("E")) == version.id
        if is_about_it and _state(event) and _run_id(event) and event.value("w"):
            by_run.setdefault((event.pubkey, _run_id(event)), event)
    latest: dict[tuple[Pubkey, str | None], Event] = {}
    for event in sorted(by_run.values(), key=_latest_attempt_first):
        latest.setdefault((event.pubkey, event.value("w")), event)

    orders = visit.events.read(
        where([TRIGGER, REQUEST, STOP], visit.maintainers, a=visit.coordinates)
    )
    requested = {event.id for event in latest.values() if _was_requested(event, orders)}
    ranked = sorted(latest.values(), key=lambda one: (one.id not in requested, one.value("w")))
    runs = [
        CiRun(one.value("w") or "", one.pubkey, _state(one), one.id in requested, _jobs(visit, one))
        for one in ranked[:MAX_RUNS]
    ]
    return runs, len(ranked) - len(runs)


def _run_id(event: Event) -> str:
    return event.value("d" if event.kind == PROGRESS else "r") or ""


def _state(event: Event) -> str:
    """Empty if it says nothing that ngit would understand."""
    conclusion, status = event.value("conclusion"), event.value("status")
    if conclusion in _CONCLUSIONS:
        return conclusion
    is_running = event.kind == PROGRESS and event.value("expiration")
    return status if is_running and status in ("queued", "in_progress") else ""


def _latest_attempt_first(event: Event) -> tuple[int, str]:
    return -(number_in(event, "started_at") or event.created_at), event.id


def _was_requested(run: Event, orders: list[Event]) -> bool:
    """By a standing request that was in force when it began, or by a trigger that it quotes."""
    began = number_in(run, "started_at") or number_in(run, "queued_at") or 0
    earlier = [one for one in orders if one.value("p") == run.pubkey and one.created_at <= began]
    standing = min((one for one in earlier if one.kind != TRIGGER), key=newest_first, default=None)
    if standing and standing.kind == REQUEST:
        return True
    quoted = (one for one in earlier if one.kind == TRIGGER and one.id in run.values("q"))
    return any(all(one.value(tag) == run.value(tag) for tag in ("c", "w", "E")) for one in quoted)


def _jobs(visit: PageVisit, run: Event) -> list[Job]:
    """Those whose results the coordinator vouches for, by quoting them."""
    jobs = []
    for event in visit.events.with_ids(run.values("q")[:MAX_JOBS], [JOB]):
        if state := _state(event):
            name = event.value("name") or event.value("job") or "Unnamed"
            jobs.append(Job(name, state, link_in(event, "logs")))
    return sorted(jobs, key=lambda job: job.name)
