"""Starts the actors, introduces them to each other, and stops them."""

import itertools
import math
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar, cast, get_args

import pykka

from purgatorio.actors.actor import Actor, Aside, Ref, Wiring, actor_at, log, settle
from purgatorio.actors.clock import Clock
from purgatorio.actors.pool import PoolActor
from purgatorio.actors.purgatory import PurgatoryActor, Subscribe
from purgatorio.actors.repositories import PackWorker, RepositoryActor
from purgatorio.actors.store import StoreActor
from purgatorio.actors.subscriptions.feed import FeedSubscription
from purgatorio.actors.subscriptions.live import Subscription
from purgatorio.actors.subscriptions.source import NoticeSource
from purgatorio.actors.tap import NoticeTap
from purgatorio.actors.worker import FetchWorker
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError, Stopped, cause_of
from purgatorio.git.command import git_program
from purgatorio.git.directory import DataDirectory
from purgatorio.git.fetch.contract import Fetcher
from purgatorio.git.fetch.fetcher import HttpFetcher
from purgatorio.git.journal import replay_journal
from purgatorio.messages.base import Request
from purgatorio.messages.checks import BadArgument, check_request, check_type
from purgatorio.messages.gauges import ActorState
from purgatorio.messages.notices import Notice
from purgatorio.messages.pool import Fetch
from purgatorio.messages.purgatory import Asked, GaveUp, Restore, Shutdown
from purgatorio.messages.reports import Traced, Vitals
from purgatorio.messages.requests import AwaitIdle, AwaitOutcome, CountHeld, HoldEvent, SubmitEvent
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.settings import RELAY, SERVER, SETTINGS, SYNC, Settings, SettingsError
from purgatorio.store.database import ReadPool, open_for_writing
from purgatorio.store.overview import Saved, load
from purgatorio.store.reach import Reach
from purgatorio.store.remembered import in_force, remember_privacy
from purgatorio.store.writer import Writer

R = TypeVar("R")

ASK_SECONDS = 60.0
STUCK_SECONDS = 5.0
MAX_HUNG_WORKERS = 256
"""Each keeps a thread. Beyond these, a hung fetch keeps its worker and its slot too."""

_ALSO_THE_ENGINES = ("domain", "aliases", "sync_delay", "contributor_repos")
_REPOSITORY_ACTORS = 4
_TELLS_PER_WAIT = 256
_DRAIN_SECONDS = 1.0
_WORKER_SECONDS = 0.3
_WRITER_SECONDS = 2.0


class _Reply(Future[R]):
    """Its callbacks run aside. A plain future's would run on the actor that answers."""

    def __init__(self, aside: Ref[Callable[[], object]]) -> None:
        super().__init__()
        self._aside = aside

    def add_done_callback(self, fn: Callable[[Future[R]], object]) -> None:
        def hand_over(_: object) -> None:
            try:
                self._aside.actor.tell(partial(Future.add_done_callback, self, fn))
            except pykka.ActorDeadError:  # The system has stopped.
                fn(self)

        super().add_done_callback(fn if self.done() else hand_over)


class System(NoticeSource):
    """A running actor system. Every method may be called from any thread."""

    def __init__(
        self,
        settings: Settings,
        make_fetcher: "Callable[[System], Fetcher] | None" = None,
        hunting: bool = True,
    ) -> None:
        """Without `hunting` it only answers: time stands still, and nothing is fetched.

        `make_fetcher` is called once the directory is open. All workers share what it returns.
        """
        self.data = data = DataDirectory(settings.data)
        self.readers = ReadPool(data.database)
        if settings.private is None and data.is_private:
            settings = replace(settings, private=True)
        self.settings = replace(settings, data=data.root)
        self.stopped: Future[None] = Future()
        """Completes once the system has stopped; with `Stopped` if an actor died."""
        self.stopped.set_running_or_notify_cancel()
        self._stoppers = itertools.count()
        self._tells = itertools.count(1)
        self._stopping = Cancel()
        self._unanswered: set[Future[Any]] = set()
        writer, saved, self._fetcher = self._open(data, make_fetcher)
        settings = self.settings
        self.policy = Policy(settings)
        self.reach = Reach(data, self.readers)

        self._worker_numbers = itertools.count(1)
        fetch_workers = [self._start_worker() for _ in range(settings.fetch_workers)]
        copier, packer = (_start(PackWorker, data, self._stopping, name=n) for n in (1, 2))
        purgatory = _start(PurgatoryActor, self.policy, hunting)
        idle = [worker.ref for worker in reversed(fetch_workers)]  # The last is used first.
        pool = _start(PoolActor, idle, self._replace_worker)
        shards = range(1, _REPOSITORY_ACTORS + 1)
        repositories = [_start(RepositoryActor, data, self.reach, name=number) for number in shards]
        store = _start(StoreActor, writer, data)
        interrupts, callbacks = _start(Aside, name="interrupts"), _start(Aside, name="callbacks")
        self._wiring = Wiring(
            settings,
            Clock.resuming_at(saved.uptime, hunting),
            self.readers,
            purgatory=purgatory.ref,
            store=store.ref,
            pool=pool.ref,
            repositories=tuple(actor.ref for actor in repositories),
            copier=copier.ref,
            packer=packer.ref,
            interrupts=interrupts.ref,
            stopped=self._actor_stopped,
        )
        self._purgatory, self._callbacks = purgatory, callbacks.ref
        self._owners = (purgatory, pool, *repositories, store)
        self._workers = (*fetch_workers, copier, packer)
        self._asides = (interrupts, callbacks)
        for actor in (*self._owners, *self._workers, *self._asides):
            actor.wiring = self._wiring
        self._send(Subscribe(NoticeTap(self._wiring.tap)))
        try:
            self._send(Restore(saved)).result()
        except BaseException:
            self.stop()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.stop()
        if failure is None:
            self.stopped.result()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        import asyncio  # It is slow to load, and most programs never need it.

        await asyncio.to_thread(self.__exit__, failure)

    def tell(self, request: Request[Any]) -> None:
        """Send without waiting for the answer. A caller that runs far ahead is made to wait."""
        check_request(request)
        must_wait = next(self._tells) % _TELLS_PER_WAIT == 0
        if must_wait and isinstance(request, SubmitEvent | HoldEvent):
            answer = self._send(request)
            answer.add_done_callback(_log_if_failed)
            futures.wait([answer], ASK_SECONDS)
        else:
            self._wiring.purgatory.tell(Asked(cast(Any, request), None))
            if must_wait:
                futures.wait([self._send(CountHeld())], ASK_SECONDS)
        if self._stopping.cancelled or not self._wiring.purgatory.actor.is_alive():
            raise Stopped("the system has stopped")

    def ask(self, request: Request[R], timeout: float | None = ASK_SECONDS) -> R:
        """Send, and wait for the answer. Raises `TimeoutError`, `Stopped`, or what went wrong."""
        answer = self.ask_later(request)
        with _giving_up(request, answer, timeout):
            return answer.result(timeout)

    async def ask_async(self, request: Request[R], timeout: float | None = ASK_SECONDS) -> R:
        """`ask` without blocking the event loop."""
        import asyncio

        check_request(request)
        answer = self._send(request)
        with _giving_up(request, answer, timeout):
            async with asyncio.timeout(timeout):
                return await asyncio.wrap_future(answer)

    def ask_later(self, request: Request[R]) -> "Future[R]":
        """Send, and return the answer as a future. The caller bounds how many are open."""
        check_request(request)
        return self._send(request, _Reply(self._callbacks))

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        """A connection to read the database with, for the block. The tables are not public."""
        return self.readers.borrowed()

    def trace(self, backlog: int = 100_000) -> Subscription[Traced]:
        """Receive a `Traced` for each message that is sent from now on."""
        trace = self._wiring.tap.listen(backlog)
        if self.stopped.done():
            trace.close()
        return trace

    def actors(self) -> list[ActorState]:
        """What each actor is doing. It asks none of them, so it answers even if one is stuck."""
        quick = (self._purgatory, *self._throttles(), *self._owners[1:], *self._asides)
        states = [actor.state(STUCK_SECONDS) for actor in quick]
        for worker in self._workers:  # Its work may take any time, unless it has been given up.
            if not worker.ended.done():
                states.append(worker.state(0.0 if worker.is_retired else math.inf))
        return states

    def vitals(self, timeout: float = STUCK_SECONDS) -> list[Vitals]:
        """Hear from every actor but the workers, who may be busy. Raises `TimeoutError`."""
        of_owners = _probe_all(self._owners, timeout)
        return of_owners + _probe_all(self._throttles(), timeout)

    def stop(self) -> None:
        """Cancel fetches, finish writes and stop every actor. Safe to call twice."""
        self._stop(None)
        futures.wait([self.stopped], _DRAIN_SECONDS + _WORKER_SECONDS + _WRITER_SECONDS)

    def _subscribe(
        self, kinds: tuple[type[Any], ...], backlog: int, after: int | None
    ) -> Subscription[Any]:
        if after is None:
            subscription = Subscription(kinds or get_args(Notice), backlog)
        else:
            subscription = FeedSubscription(self.data.database, kinds, after)
        subscribed = self._send(Subscribe(subscription))
        subscribed.add_done_callback(lambda done: subscription._end() if done.exception() else 0)
        return subscription

    def _open(
        self, data: DataDirectory, make_fetcher: "Callable[[System], Fetcher] | None"
    ) -> tuple[Writer, Saved, Fetcher | None]:
        git_program()
        try:
            with ExitStack() as opened:
                opened.enter_context(data.locked())
                data.check_one_file_system()
                database = opened.enter_context(closing(open_for_writing(data.database)))
                opened.callback(self.readers.close)
                data.reset_scratch()
                replay_journal(data)
                self.settings = in_force(database, self.settings)
                writer = Writer(database, self.settings)
                saved = load(database)
                fetcher = make_fetcher(self) if make_fetcher else None
                self._resources = opened.pop_all()
        except PurgatorioError:
            raise
        except Exception as error:
            reason = cause_of(error)
            raise PurgatorioError(f"cannot use the data directory {data.root}: {reason}") from None
        return writer, saved, fetcher

    def _send(self, request: Request[R], reply: "Future[R] | None" = None) -> "Future[R]":
        reply = reply or Future()
        self._unanswered.add(reply)
        Future.add_done_callback(reply, self._unanswered.discard)
        asked = Asked(cast(Any, request), reply)
        if isinstance(request, AwaitIdle | AwaitOutcome):
            Future.add_done_callback(reply, lambda _: self._tell_if_given_up(asked))
        self._wiring.purgatory.tell(asked)
        if not self._wiring.purgatory.actor.is_alive() or self.stopped.done():
            settle(reply, Stopped("the system has stopped"))
        return reply

    def _tell_if_given_up(self, asked: Asked) -> None:
        if not asked.is_awaited():
            self._wiring.purgatory.tell(GaveUp(asked))

    def _actor_stopped(self, name: str) -> None:
        if not self._stopping.cancelled:
            log.critical("the %s died; stopping", name)
            failure = Stopped(f"the {name} died")
            threading.Thread(target=self._stop, args=(failure,), daemon=True).start()

    def _stop(self, failure: Stopped | None) -> None:
        if next(self._stoppers) > 0:
            return
        self._stopping.cancel()
        futures.wait([self._send(Shutdown())], _DRAIN_SECONDS)
        futures.wait(_stop_all([self._purgatory]), _WORKER_SECONDS)
        futures.wait(_stop_all(self._workers), _WORKER_SECONDS)
        writers = _stop_all(self._owners[1:])
        if futures.wait(writers, _WRITER_SECONDS).not_done:
            threading.Thread(target=self._unlock_after, args=(writers,), daemon=True).start()
        else:
            self._unlock_after(writers)
        settle(self.stopped, failure)
        self._wiring.tap.close()
        for reply in self._unanswered.copy():
            settle(reply, Stopped("the system has stopped"))
        _stop_all(self._asides)

    def _unlock_after(self, writers: "list[Future[None]]") -> None:
        """A new start would clear away what a slow writer is still working on."""
        futures.wait(writers)
        self._resources.close()

    def _throttles(self) -> list[Actor[Any]]:
        return [actor_at(ref.actor) for ref in self._purgatory.children.copy().values()]

    def _start_worker(self) -> Actor[Any]:
        fetcher = self._fetcher or HttpFetcher(self.settings)
        return _start(FetchWorker, fetcher, name=next(self._worker_numbers))

    def _replace_worker(self, hung: Ref[Fetch]) -> Ref[Fetch] | None:
        """Called by the pool."""
        workers = [worker for worker in self._workers if not worker.ended.done()]
        if self._stopping.cancelled or sum(one.is_retired for one in workers) >= MAX_HUNG_WORKERS:
            return None
        successor = self._start_worker()
        successor.wiring = self._wiring
        self._workers = (*workers, successor)
        with suppress(pykka.ActorDeadError):
            actor_at(hung.actor).retire()
        return successor.ref


def start(settings: Settings | None = None, *, fetcher: Fetcher | None = None) -> System:
    """Start the engine on `settings.data`. Use the result in a `with` block, or call `stop`."""
    settings = settings or Settings()
    check_type("settings", settings, Settings)
    if fetcher is not None and not hasattr(fetcher, "fetch"):
        raise BadArgument(f"fetcher must have a method fetch(request, transfer), not {fetcher!r}")
    if problems := list(_settings_that_would_be_ignored(settings)):
        raise SettingsError("\n".join(problems))
    with ExitStack() as on_failure:
        system = System(settings, None if fetcher is None else lambda _: fetcher)
        on_failure.callback(system.stop)
        remember_privacy(system.settings)
        on_failure.pop_all()
    return system


def _settings_that_would_be_ignored(settings: Settings) -> Iterator[str]:
    for name, about in SETTINGS.items():
        value = getattr(settings, name)
        if value == about.default or value in (False, []):  # To switch a thing off does no harm.
            continue
        if name in ("log_format", "log_level"):
            yield f'{name}: the library leaves that to you; use logging.getLogger("purgatorio")'
        elif about.group in (SERVER, RELAY, SYNC) and name not in _ALSO_THE_ENGINES:
            yield f"{name}: only `purgatorio serve` obeys it, and the library starts no server"


@contextmanager
def _giving_up(request: object, answer: "Future[Any]", timeout: float | None) -> Iterator[None]:
    """To cancel an answer ends a wait such as `AwaitOutcome`. Other requests still take effect."""
    try:
        yield
    except BaseException as error:
        if answer.cancel() and isinstance(error, TimeoutError):
            name = type(request).__name__
            raise TimeoutError(f"{name} was not answered within {timeout} s") from None
        raise


def _log_if_failed(answer: "Future[Any]") -> None:
    """The actor logs an unexpected error itself, and leaves the others to whoever has asked."""
    error = answer.exception()
    if isinstance(error, PurgatorioError) and not isinstance(error, Stopped):
        log.warning("%s", error)


def _start(kind: type[Actor[Any]], *arguments: object, name: object = None) -> Actor[Any]:
    """`name` tells it from others of its kind."""
    actor = actor_at(kind.start(*arguments))
    if name is not None:
        actor.name = f"{kind.__name__}({name})"
    return actor


def _probe_all(actors: Sequence[Actor[Any]], timeout: float) -> list[Vitals]:
    probes = [actor.probe() for actor in actors]
    futures.wait(probes, timeout)
    for actor, probe in zip(actors, probes, strict=True):
        if not probe.done() or (actor.ended.done() and not actor.is_retired):
            raise TimeoutError(f"the {type(actor).__name__} does not answer")
    return [probe.result() for probe in probes]


def _stop_all(actors: Sequence[Actor[Any]]) -> "list[Future[None]]":
    for actor in actors:
        actor.ref.actor.stop(block=False)
    return [actor.ended for actor in actors]
