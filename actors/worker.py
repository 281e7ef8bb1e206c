"""Runs one fetch at a time into quarantine. Never writes to a repository."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from purgatorio.actors.actor import Actor, Wiring
from purgatorio.actors.throttle import LONGEST_PAUSE
from purgatorio.errors import cause_of
from purgatorio.git.directory import DataDirectory
from purgatorio.git.fetch.contract import Fetcher, FetchOutcome, FetchResult
from purgatorio.git.fetch.fetcher import HttpFetcher
from purgatorio.git.quarantine import BadPack, NoRoom, Quarantine
from purgatorio.messages.pool import Fetch
from purgatorio.messages.purgatory import FetchFinished, FetchProgressed
from purgatorio.messages.repositories import PublishFetch
from purgatorio.messages.throttle import CapacityFreed, HostContacted
from purgatorio.nostr.nip34.address import Oid
from purgatorio.store.usage import usage_for_transfer
from purgatorio.text import printable

DEFAULT_PAUSE = 60.0

_MAX_HAVES = 256
_ANCESTORS = 64


class FetchWorker(Actor[Fetch]):
    def __init__(self, fetcher: Fetcher) -> None:
        super().__init__()
        self._fetcher = fetcher

    def handle(self, message: Fetch) -> None:
        job = message.job
        transfer: _Transfer | None = None
        try:
            job.cancel.check()
            transfer = _Transfer(self.wiring, message)
            outcome = transfer.run(self._fetcher)
        except BaseException as error:  # A caller's fetcher may raise anything.
            outcome = FetchOutcome(FetchResult.CANCELLED) if job.cancel.cancelled else failed(error)
        self.finish(message, outcome, transfer)

    def finish(self, fetch: Fetch, outcome: FetchOutcome, transfer: "_Transfer | None") -> None:
        """Free the slot, and have what has come published before purgatory hears of it."""
        job = fetch.job
        fetch.throttle.tell(CapacityFreed(job.domain, job.id, outcome.retry_after or 0.0))
        received = transfer.received if transfer else 0
        # A retired worker has hung for so long that the repository may be another by now.
        if transfer and transfer.worth_keeping and not self.is_retired:
            publish = PublishFetch(job.id, outcome, received, transfer.quarantine)
            self.wiring.repository(job.identifier).tell(publish)
            return
        if transfer:
            transfer.quarantine.discard()
        self.wiring.purgatory.tell(FetchFinished(job.id, outcome, received))

    def close(self) -> None:
        if isinstance(self._fetcher, HttpFetcher):
            self._fetcher.close()


def failed(error: BaseException) -> FetchOutcome:
    if isinstance(error, NoRoom):
        return FetchOutcome(FetchResult.NO_ROOM, cause_of(error))
    if isinstance(error, BadPack):
        return FetchOutcome(FetchResult.BAD_DATA, cause_of(error))
    return FetchOutcome(FetchResult.FAILED, cause_of(error))


class _Transfer:
    """The fetcher's view of one job."""

    def __init__(self, wiring: Wiring, fetch: Fetch) -> None:
        self._job = job = fetch.job
        settings, repo = wiring.settings, job.request.repo
        usage = usage_for_transfer(
            wiring.readers, settings, repo, not job.trusted, wiring.clock.wall()
        )
        self.quarantine = Quarantine(settings, repo, guest=not job.trusted, usage=usage)
        self.cancel = job.cancel
        self.received = 0
        self.worth_keeping = False
        self._wiring = wiring
        self._throttle = fetch.throttle
        self._found: frozenset[Oid] = frozenset()
        self._answered = False
        self._report_at = 0.0

    def run(self, fetcher: Fetcher) -> FetchOutcome:
        job = self._job
        self._throttle.tell(HostContacted(job.domain, job.id))
        self._wiring.purgatory.tell(FetchProgressed(job.id, 0))
        outcome = fetcher.fetch(job.request, self)
        result, pause = outcome.result, None
        if result is FetchResult.FETCHED:
            count = len(self.present(job.request.wants))
            if job.cancel.cancelled and not count:  # It was cut short, and the host may have them.
                return FetchOutcome(FetchResult.CANCELLED)
            if count < len(job.request.wants):
                result = FetchResult.PARTIAL if count else FetchResult.MISSING
        elif result is FetchResult.RATE_LIMITED:
            asked = DEFAULT_PAUSE if outcome.retry_after is None else outcome.retry_after
            pause = max(1.0, min(LONGEST_PAUSE, asked))
        elif job.cancel.cancelled:
            return FetchOutcome(FetchResult.CANCELLED)
        return replace(outcome, result=result, detail=printable(outcome.detail), retry_after=pause)

    def haves(self) -> list[Oid]:
        repository = DataDirectory(self._wiring.settings.data).repository(self._job.request.repo)
        if not repository.packs():
            return []
        refs = repository.refs()
        # Sorted, branches come first. Ancestors help with a host that has never seen our tips.
        tips = list(dict.fromkeys([*self._job.haves, *(refs[name] for name in sorted(refs))]))
        here = repository.present(tips[:_MAX_HAVES])
        tips = [tip for tip in tips if tip in here]
        latest = (f"--max-count={_ANCESTORS}", "--ignore-missing")
        older = repository.walk(tips, (), *latest, cancel=self.cancel) if tips else []
        return list(dict.fromkeys([*tips, *older]))

    def present(self, oids: Iterable[Oid]) -> frozenset[Oid]:
        wanted = frozenset(oids)
        if unknown := wanted - self._found:
            self._found |= self.quarantine.present(unknown)
        return wanted & self._found

    def progress(self, received: int) -> None:
        self.received += received
        if not self._answered:
            self._answered = True
            self._throttle.tell(HostContacted(self._job.domain, self._job.id))
        now = self._wiring.clock.now()
        if now >= self._report_at:
            self._report_at = now + 1
            self._wiring.purgatory.tell(FetchProgressed(self._job.id, self.received))

    def receive_pack(self, pack: Iterable[bytes]) -> None:
        wants = frozenset(self._job.request.wants)
        try:
            self.quarantine.receive(self._then_checking(pack), self.cancel)
        finally:
            if len(self.present(wants)) < len(wants):  # Else the fetch is about to end.
                self._wiring.purgatory.tell(FetchProgressed(self._job.id, self.received))
        # A maintainer's history will be wanted soon; a stranger's only if it was asked for.
        is_useful = self._job.trusted or bool(self.present(wants))
        self.worth_keeping = is_useful and not self.quarantine.is_empty()

    def _then_checking(self, pack: Iterable[bytes]) -> Iterator[bytes]:
        yield from pack
        self._wiring.purgatory.tell(FetchProgressed(self._job.id, self.received, checking=True))
