"""One import. Objects go before their events, so the old server is spared hunts."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from purgatorio.actors.system import System
from purgatorio.errors import PurgatorioError, Refused
from purgatorio.git.directory import DataDirectory
from purgatorio.git.repository import Repository
from purgatorio.key_files import read_key, write_key
from purgatorio.messages.reports import RepositoryInfo, Standing
from purgatorio.messages.requests import GetRepositories, HoldPlaceholder
from purgatorio.mirror.event_files import SourceItem
from purgatorio.mirror.importing.disk import GitDirectory
from purgatorio.mirror.mirror_run import MirrorRun
from purgatorio.mirror.supply import Want
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event, newest_first
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.nip34.address import Oid, RepoAddress
from purgatorio.nostr.nip34.git_event import identifier_of, parse_git_event
from purgatorio.nostr.nip34.pull_request import NOSTR_REFS, PullRequest
from purgatorio.nostr.nip34.state import State
from purgatorio.store.erasures import is_erased
from purgatorio.store.records import is_served

_IDENTIFIERS_PER_TURN = 100
"""Few enough that their announcements neither fill purgatory nor expire there."""


def adopt_key(data: DataDirectory, key: Signer) -> None:
    """Take over the old server's key. The caller must be the directory's only writer."""
    path = data.operator_key
    if not os.path.lexists(path):
        write_key(path, key)
    elif (present := read_key(path)).pubkey != key.pubkey:
        raise PurgatorioError(
            f"{path} holds another key, {present.npub}; move it away, or leave out --key-file"
        )


def transfer(
    system: System, run: MirrorRun, entries: Iterable[SourceItem], old: GitDirectory
) -> None:
    """Submit all the entries. The caller finishes the run."""
    erasers, others = [], []
    families: defaultdict[str, list[SourceItem]] = defaultdict(list)
    for entry in entries:
        if entry.event and entry.event.kind in kinds.ERASERS:
            erasers.append(entry)
        elif entry.event and (identifier := identifier_of(entry.event)):
            families[identifier].append(entry)
        else:
            others.append(entry)
    run.add(erasers)
    run.submit()
    identifiers = sorted(families)
    for start in range(0, len(identifiers), _IDENTIFIERS_PER_TURN):
        turn = identifiers[start : start + _IDENTIFIERS_PER_TURN]
        _bring(system, run, [entry for identifier in turn for entry in families[identifier]])
    run.add(others)
    run.submit()
    _restore_contributions(system, run, old)


def _bring(system: System, run: MirrorRun, entries: list[SourceItem]) -> None:
    run.add(one for one in entries if one.event and one.event.kind == kinds.ANNOUNCEMENT)
    run.submit()
    rest = [one for one in entries if one.event and one.event.kind != kinds.ANNOUNCEMENT]
    run.add(rest)
    genuine = (one.event for one in rest if one.event and run.entries.get(one.event.id) is one)
    run.borrow(_wants(system, list(_newcomers(system, genuine))))
    run.submit()


def _restore_contributions(system: System, run: MirrorRun, old: GitDirectory) -> None:
    """No event makes a ref in a contributor's repository: that takes a push, or the like."""
    data = system.data
    for path, repo in old.repositories.items():
        if repo and repo.contributor:
            with suppress(OSError, PurgatorioError):  # The comparison names what is amiss.
                ours = data.repository(repo)
                lacking = Repository(path).refs().items() - ours.refs().items()
                known = filter(None, (_pull_request(run, ref) for ref, _ in sorted(lacking)))
                for request in known:
                    if repo in system.policy.contributor_repos(request):
                        # The ref comes first, since a repository without any is not kept.
                        system.ask(HoldPlaceholder(repo, request.event.id, request.tip))
                        run.borrow([(repo, request.oids)])


def _pull_request(run: MirrorRun, ref: str) -> PullRequest | None:
    receipt = run.receipts.get(ref.removeprefix(NOSTR_REFS))
    event = (
        run.entries[receipt.id].event
        if receipt and receipt.standing is not Standing.REFUSED
        else None
    )
    return PullRequest.parse(event) if event and event.kind in kinds.PULL_REQUESTS else None


def _newcomers(system: System, events: Iterable[Event]) -> Iterator[State | PullRequest]:
    """Those that stand to be released. The engine will say what is wrong with the others."""
    seen = set()
    with system.reading() as database:
        for event in sorted(events, key=newest_first):
            is_outranked = event.coordinate and event.coordinate in seen
            seen.add(event.coordinate)
            is_unwanted = is_outranked or event in system.policy.bans or is_erased(database, event)
            if not (is_unwanted or is_served(database, event.id)):
                with suppress(Refused):
                    if isinstance(subject := parse_git_event(event), State | PullRequest):
                        yield subject


def _wants(system: System, subjects: Sequence[State | PullRequest]) -> list[Want]:
    names = {subject.identifier for subject in subjects}
    asked = {name: system.ask_later(GetRepositories(name)) for name in names}
    wanted: defaultdict[RepoAddress, set[Oid]] = defaultdict(set)
    for subject in subjects:
        if repo := _destination(subject, asked[subject.identifier].result()):
            wanted[repo] |= subject.oids
    return list(wanted.items())


def _destination(
    subject: State | PullRequest, family: Iterable[RepositoryInfo]
) -> RepoAddress | None:
    """One is enough: the engine copies from there to the others."""
    key = subject.event.pubkey if isinstance(subject, State) else subject.repositories[0].owner
    repos = [one.address for one in family if one.hosted and key in one.maintainers]
    return min(repos, key=lambda repo: repo.owner != key, default=None)
