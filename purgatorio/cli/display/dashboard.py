"""What `status` shows a person, once or every second."""

import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from purgatorio.admin.control.client import NoServer, ask_server
from purgatorio.admin.explain.status import Status
from purgatorio.admin.explain.words import duration
from purgatorio.admin.webhooks.status import WebhookStatus
from purgatorio.cli.options import show_json
from purgatorio.git.directory import DataDirectory
from purgatorio.messages.reports import ActorState, DomainState, HeldCount, QueueEntry
from purgatorio.nostr import kinds
from purgatorio.peers.status import PeerStatus
from purgatorio.text import count_of, printable, size

_REFRESH_SECONDS = 1.0


def show_once(status: Status) -> None:
    Console().print(dashboard(status))


def keep_showing(data: DataDirectory, as_json: bool) -> None:
    console = Console()
    is_live = console.is_terminal and not as_json
    live = Live(console=console, auto_refresh=False)
    with live if is_live else nullcontext():
        while True:
            # A stopped directory is left alone: its lock would keep a server from starting.
            try:
                found = ask_server(data, "status", Status)
            except NoServer:
                found = None
            view = dashboard(found) if found else Text("Stopped; waiting for a server or a mirror.")
            if as_json:
                show_json(found or {"running": False})
            elif is_live:
                live.update(view, refresh=True)
            else:
                console.print(view, "")
            time.sleep(_REFRESH_SECONDS)


def dashboard(status: Status) -> Group:
    return Group(*_parts(status))


def _parts(status: Status) -> Iterator[RenderableType]:
    yield Text("Running", "green") if status.running else Text("Stopped", "yellow")
    if status.other_domain:
        yield Text(str(status.other_domain), "red")
    for purge in status.purges:
        yield Text(f"The purge of {printable(purge, 700)} is not finished", "red")
    for repo in status.damaged:
        yield Text(f"Damaged, or lacks signed objects: {printable(repo, 400)}", "red")
    for peer in status.peers:
        for repo in peer.behind:
            yield Text(printable(f"Behind {peer.url}: {repo}", 600), "red")
    for actor in status.actors:
        if actor.stuck:
            since = f"has been handling {actor.handling} for {duration(actor.busy_for)}"
            yield Text(f"Stuck: {actor.name} {since}", "red")
    if status.held:
        yield from _engine(status, status.held)
    else:
        yield Text("The engine does not answer, so what it holds is unknown.", "red")
    yield _heading(f"Peers: {len(status.peers)}")
    yield from _table(("Relay", "State", "Repos", "Events", "Problem"), map(_peer, status.peers))
    if status.webhooks:
        yield _heading(f"Webhooks: {len(status.webhooks)}")
        yield from _table(("URL", "State", "Behind", "Problem"), map(_webhook, status.webhooks))
    if status.actors:
        yield from _actors(status.actors)


def _engine(status: Status, held: HeldCount) -> Iterator[RenderableType]:
    yield _heading(f"Held: {count_of(held.events, 'event')}, {size(held.bytes)}")
    yield Text(
        f"{count_of(held.announcements, 'announcement')}, {count_of(held.states, 'state')},"
        f" {count_of(held.pull_requests, 'pull request')};"
        f" {count_of(held.placeholders, 'placeholder')}, {held.parked} parked"
    )
    yield from _table(
        ("Identifier", "Event", "Held for", "Expires in"),
        (
            (one.identifier, kinds.noun(one.kind), duration(one.age), duration(one.expires_in))
            for one in status.oldest
        ),
        held.events,
    )
    yield _heading(f"Sync queue: {status.queue_size}")
    yield from _table(
        ("Identifier", "Next try", "Failed hunts"),
        (_entry(entry, status.running) for entry in status.queue),
        status.queue_size,
    )
    yield _heading(f"Domains: {len(status.domains)}")
    busiest = sorted(status.domains, key=lambda one: (-one.queued, -one.window_used, one.domain))
    yield from _table(
        ("Domain", "In flight", "This minute", "Queued", "Paused for", "Health"),
        map(_domain, busiest),
    )


def _actors(actors: list[ActorState]) -> Iterator[RenderableType]:
    def is_idle_helper(actor: ActorState) -> bool:
        return not (actor.inbox or actor.handling or "Actor" in actor.name)

    shown = [actor for actor in actors if not is_idle_helper(actor)]
    yield _heading(f"Actors: {len(actors)}")
    yield from _table(("Actor", "Inbox", "Handling"), map(_actor, shown))
    if len(shown) < len(actors):
        yield Text(f"and {count_of(len(actors) - len(shown), 'idle worker')}", "dim")


def _actor(actor: ActorState) -> tuple[object, ...]:
    work = f"{actor.handling}, for {duration(actor.busy_for)}" if actor.handling else "-"
    return actor.name, actor.inbox, work


def _heading(text: str) -> Text:
    return Text(f"\n{text}", "bold")


def _table(
    headers: tuple[str, ...], rows: Iterable[tuple[object, ...]], total: int = 0
) -> Iterator[RenderableType]:
    columns = (Column(header, overflow="fold") for header in headers)
    table = Table(*columns, box=None, pad_edge=False, header_style="dim")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    if table.row_count:
        yield table
    if total > table.row_count:
        yield Text(f"and {total - table.row_count} more", "dim")


def _entry(entry: QueueEntry, running: bool) -> tuple[object, ...]:
    when = "now" if entry.hunting or entry.due_in is None else f"in {duration(entry.due_in)}"
    return entry.identifier, when if running else "at the next start", entry.attempts


def _domain(state: DomainState) -> tuple[object, ...]:
    return (
        state.domain,
        f"{state.in_flight}/{state.max_concurrent}",
        f"{state.window_used}/{state.max_per_minute}",
        state.queued,
        duration(state.paused_for) if state.paused_for else "-",
        f"down: {', '.join(state.down)}" if state.down else "ok",
    )


def _webhook(hook: WebhookStatus) -> tuple[object, ...]:
    wait = "" if hook.retry_in is None else f", again in {duration(hook.retry_in)}"
    problems = "; ".join(filter(None, (hook.problem, hook.gap)))
    return hook.url, f"failing{wait}" if hook.failures else "ok", hook.behind, problems


def _peer(peer: PeerStatus) -> tuple[object, ...]:
    wait = "" if peer.retry_in is None else f", again in {duration(peer.retry_in)}"
    problems = "; ".join(filter(None, (peer.problem, *peer.gaps)))
    return peer.url, f"{peer.state}{wait}", peer.repositories, peer.received, problems
