"""`status`. Scripts run it often, so beside a server it imports little."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from purgatorio.admin.control import NoServer, ask, ask_server
from purgatorio.admin.status import Status, WebhookStatus
from purgatorio.cli.options import command, json_switch, switch
from purgatorio.cli.terminal import show_json, table
from purgatorio.messages.gauges import ActorState, DomainState, HeldCount, QueueEntry
from purgatorio.nostr import kinds
from purgatorio.peers.peer_status import PeerStatus
from purgatorio.settings import Settings
from purgatorio.text import count_of, duration, printable, size

_REFRESH_SECONDS = 1.0


@command()
@json_switch
@switch("--watch", help="Refresh every second.")
def status(settings: Settings, as_json: bool, watch: bool) -> None:
    """Show what is held, the sync queue, each domain, each peer and each actor."""
    if watch:
        with suppress(KeyboardInterrupt):
            _keep_showing(settings.data, as_json)
    elif as_json:
        show_json(ask(settings, "status", Status))
    else:
        click.echo("\n".join(dashboard(ask(settings, "status", Status))))


def _keep_showing(root: Path, as_json: bool) -> None:
    while True:
        # A stopped directory is left alone: its lock would keep a server from starting.
        try:
            found = ask_server(root, "status", Status)
        except NoServer:
            found = None
        lines = list(dashboard(found)) if found else ["Stopped; waiting for a server or a mirror."]
        if as_json:
            show_json(found or {"running": False})
        elif sys.stdout.isatty():
            click.clear()
            click.echo("\n".join(lines[: shutil.get_terminal_size().lines - 1]))
        else:
            click.echo("\n".join(lines) + "\n")
        time.sleep(_REFRESH_SECONDS)


def dashboard(status: Status) -> Iterator[str]:
    """The lines have colours, which `click.echo` leaves out unless it writes to a terminal."""
    yield click.style("Running", "green") if status.running else click.style("Stopped", "yellow")
    if status.other_domain:
        yield click.style(str(status.other_domain), "red")
    for purge in status.purges:
        yield click.style(f"The purge of {printable(purge, 700)} is not finished", "red")
    for repo in status.damaged:
        yield click.style(f"Damaged, or lacks signed objects: {printable(repo, 400)}", "red")
    for peer in status.peers:
        for repo in peer.behind:
            yield click.style(printable(f"Behind {peer.url}: {repo}", 600), "red")
    for actor in status.actors:
        if actor.stuck:
            since = f"has been handling {actor.handling} for {duration(actor.busy_for)}"
            yield click.style(f"Stuck: {actor.name} {since}", "red")
    if status.held:
        yield from _engine(status, status.held)
    else:
        yield click.style("The engine does not answer, so what it holds is unknown.", "red")
    yield from _heading(f"Peers: {len(status.peers)}")
    yield from table(("Relay", "State", "Repos", "Events", "Problem"), map(_peer, status.peers))
    if status.webhooks:
        yield from _heading(f"Webhooks: {len(status.webhooks)}")
        yield from table(("URL", "State", "Behind", "Problem"), map(_webhook, status.webhooks))
    if status.actors:
        yield from _actors(status.actors)


def _engine(status: Status, held: HeldCount) -> Iterator[str]:
    yield from _heading(f"Held: {count_of(held.events, 'event')}, {size(held.bytes)}")
    yield (
        f"{count_of(held.announcements, 'announcement')}, {count_of(held.states, 'state')},"
        f" {count_of(held.pull_requests, 'pull request')};"
        f" {count_of(held.placeholders, 'placeholder')}, {held.parked} parked"
    )
    yield from table(
        ("Identifier", "Event", "Held for", "Expires in"),
        (
            (one.identifier, kinds.noun(one.kind), duration(one.age), duration(one.expires_in))
            for one in status.oldest
        ),
        held.events,
    )
    yield from _heading(f"Sync queue: {status.queue_size}")
    yield from table(
        ("Identifier", "Next try", "Failed hunts"),
        (_entry(entry, status.running) for entry in status.queue),
        status.queue_size,
    )
    yield from _heading(f"Domains: {len(status.domains)}")
    busiest = sorted(status.domains, key=lambda one: (-one.queued, -one.window_used, one.domain))
    yield from table(
        ("Domain", "In flight", "This minute", "Queued", "Paused for", "Health"),
        map(_domain, busiest),
    )


def _actors(actors: list[ActorState]) -> Iterator[str]:
    def is_idle_helper(actor: ActorState) -> bool:
        return not (actor.inbox or actor.handling or "Actor" in actor.name)

    shown = [actor for actor in actors if not is_idle_helper(actor)]
    yield from _heading(f"Actors: {len(actors)}")
    yield from table(("Actor", "Inbox", "Handling"), map(_actor, shown))
    if len(shown) < len(actors):
        yield click.style(f"and {count_of(len(actors) - len(shown), 'idle worker')}", dim=True)


def _actor(actor: ActorState) -> tuple[object, ...]:
    work = f"{actor.handling}, for {duration(actor.busy_for)}" if actor.handling else "-"
    return actor.name, actor.inbox, work


def _heading(text: str) -> list[str]:
    return ["", click.style(text, bold=True)]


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
