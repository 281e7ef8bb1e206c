"""Three awkward hosts, two repositories, and a narrator who knows only what the actors say."""

import itertools
import shlex
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from purgatorio.actors.system import System, start
from purgatorio.admin.control import explained
from purgatorio.cli.demo.host import Exchange, GitHost, Quirk
from purgatorio.errors import PurgatorioError
from purgatorio.git.command import run_git
from purgatorio.git.directory import DataDirectory
from purgatorio.git.repository import Repository
from purgatorio.messages import notices
from purgatorio.messages.reports import Traced
from purgatorio.messages.requests import AwaitIdle, SubmitEvent
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.settings import Settings
from purgatorio.store.database import reading
from purgatorio.store.overview import load, repositories
from purgatorio.text import count_of

_SLOW_SECONDS = 1.0
_PATIENCE_SECONDS = 60.0


def run_demo(data: Path, say: Callable[[str], None]) -> list[Traced]:
    """Return every message that the actors have sent."""
    _require_no_foreign_sources(DataDirectory(data))
    with ExitStack() as stack:
        workshop = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        partial, busy, slow = (
            stack.enter_context(GitHost(f"127.0.0.{number}", quirk))
            for number, quirk in enumerate((None, _too_many_requests_once(), _dawdle), start=2)
        )
        names = {partial.url: "the partial host", busy.url: "the busy host"}
        names[slow.url] = "the slow host"
        say("Three git hosts are running on loopback:")
        say(f"  {partial.url}  the partial host has only the main branch of inferno")
        say(f"  {busy.url}  the busy host has all of inferno, but first answers 429")
        say(f"  {slow.url}  the slow host has paradiso, and takes its time")

        inferno = _write(workshop / "inferno", "main", "canto-2")
        paradiso = _write(workshop / "paradiso", "main")
        _write(workshop / "half", "main")
        sources = [
            partial.add("inferno", workshop / "half"),
            busy.add("inferno", workshop / "inferno"),
        ]
        dante = Signer()
        events = [
            *_sign(dante, "inferno", inferno, sources),
            *_sign(dante, "paradiso", paradiso, [slow.add("paradiso", workshop / "paradiso")]),
        ]
        say(f"\n{dante.npub[:16]}… signs an announcement and a state for each.\n")
        system = stack.enter_context(start(Settings(data=data, allow_private_hosts=True)))
        with system.trace() as trace:
            _narrate(system, events, names, say)
            system.ask(AwaitIdle())

    path = system.data.repository(RepoAddress(dante.pubkey, "inferno")).path
    messages = trace.drain()
    say(f"\nThat took {len(messages)} messages; --mermaid and --timeline FILE draw them.")
    say("Both repositories now hold exactly the refs that were signed. Try:\n")
    say(shlex.join(["git", "clone", str(path)]))
    return messages


def _require_no_foreign_sources(data: DataDirectory) -> None:
    """The demo may fetch from private addresses, which others' events must not make use of."""
    if not data.database.exists():
        return
    with explained(data.root), reading(data.database) as database:
        saved, names = load(database), {repo.identifier for repo in repositories(database)}
    if saved.held or saved.lagging:
        problem = "has events that wait for git data"
    elif taken := names & {"inferno", "paradiso"}:  # A hunt also asks the hosts of its namesakes.
        problem = f"has a repository called {min(taken)} already"
    else:
        return
    raise PurgatorioError(f"{data.root} {problem}; give the demo another --data")


def _narrate(
    system: System, events: list[Event], hosts: dict[str, str], say: Callable[[str], None]
) -> None:
    began = time.monotonic()
    unreleased = {event.id for event in events}
    with system.subscribe() as subscription:
        for event in events:
            system.ask(SubmitEvent(event, Origin.FILE))
        while unreleased:
            try:
                notice = subscription.get(_PATIENCE_SECONDS)
            except TimeoutError:
                raise PurgatorioError("the demo's hosts did not deliver in time") from None
            if told := _tell(notice, hosts):
                say(f"{time.monotonic() - began:5.1f} s  {told[0]:15} {told[1]}")
            if isinstance(notice, notices.Released):
                unreleased.discard(notice.event.id)


def _tell(notice: notices.Notice, hosts: dict[str, str]) -> tuple[str, str] | None:
    """Which actor did what."""
    match notice:
        case notices.Held(event):
            return "PurgatoryActor", f"holds the {_describe(event)}"
        case notices.FetchBegan(identifier, url, wanted):
            host = hosts[url.rpartition("/")[0]]
            return "FetchWorker", f"asks {host} for {count_of(wanted, 'commit')} of {identifier}"
        case notices.FetchEnded(_, url, outcome):
            return "FetchWorker", f"reports that {hosts[url.rpartition('/')[0]]} {outcome}"
        case notices.FetchQueued(identifier, domain):
            return "ThrottleActor", f"queues {identifier} until {domain} has capacity again"
        case notices.HuntEnded(identifier, False):
            return "PurgatoryActor", f"ends the hunt for {identifier} incomplete, without waiting"
        case notices.Released(event):
            return "PurgatoryActor", f"releases the {_describe(event)}"
    return None


def _describe(event: Event) -> str:
    return f"{kinds.noun(event.kind)} of {event.value('d')}"


def _too_many_requests_once() -> Quirk:
    requests = itertools.count()
    return lambda exchange: next(requests) == 0 and exchange.reply(429, Retry_After="2")


def _dawdle(_: Exchange) -> None:
    time.sleep(_SLOW_SECONDS)


def _write(path: Path, *branches: str) -> dict[str, Oid]:
    """Make a repository in which each branch adds a commit to the one before."""
    repository = Repository(path)
    repository.create()
    script = ""
    for number, branch in enumerate(branches, start=1):
        verse = f"Canto {number}\n"
        script += f"commit refs/heads/{branch}\nmark :{number}\n"
        script += f"committer Demo <demo@example.invalid> {1700000000 + number} +0000\n"
        script += f"data {len(verse)}\n{verse}" + (f"from :{number - 1}\n" if number > 1 else "")
        script += f"M 100644 inline canto-{number}.txt\ndata {len(verse)}\n{verse}\n"
    run_git(path, "fast-import", "--quiet", stdin=script.encode())
    return repository.refs()


def _sign(owner: Signer, identifier: str, refs: dict[str, Oid], urls: list[str]) -> list[Event]:
    head = ("HEAD", "ref: refs/heads/main")
    return [
        owner.sign(kinds.ANNOUNCEMENT, [("d", identifier), ("name", identifier), ("clone", *urls)]),
        owner.sign(kinds.STATE, [("d", identifier), head, *refs.items()]),
    ]
