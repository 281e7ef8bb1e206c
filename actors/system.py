"""Starts the actors, introduces them to each other, and stops them."""

import asyncio
import itertools
import threading
import time
from collections.abc import Callable, Iterable
from concurrent import futures
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar, cast, get_args

import pykka

from purgatorio.actors.base import Actor, Aside, Probe, Ref, Wiring, log, settle
from purgatorio.actors.clock import Clock
from purgatorio.actors.pool import PoolActor
from purgatorio.actors.purgatory import PurgatoryActor, Subscribe
from purgatorio.actors.repository import PackWorker, RepositoryActor
from purgatorio.actors.store import StoreActor
from purgatorio.actors.subscriptions.feed import FeedSubscription
from purgatorio.actors.subscriptions.live import Subscription
from purgatorio.actors.subscriptions.source import NoticeSource
from purgatorio.actors.worker import FetchWorker
from purgatorio.cancel import Cancel
from purgatorio.errors import PurgatorioError, Stopped, cause_of
from purgatorio.git.command import git_program
from purgatorio.git.directory import DataDirectory
from purgatorio.git.fetch.contract import Fetcher
from purgatorio.git.fetch.fetcher import HttpFetcher
from purgatorio.git.journal import replay_journal
from purgatorio.messages.base import Request
from purgatorio.messages.checks import check_request
from purgatorio.messages.notices import Notice
from purgatorio.messages.purgatory import Asked, Restore, Shutdown
from purgatorio.messages.reports import Vitals
from purgatorio.messages.requests import CountHeld, HoldEvent, SubmitEvent
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.settings import Settings
from purgatorio.store.database import open_for_writing
from purgatorio.store.overview import Saved, load
from purgatorio.store.writer import Writer

R = TypeVar("R")

ASK_SECONDS = 60.0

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
        self, settings: Settings, fetcher: Fetcher | None = None, hunting: bool = True
    ) -> None:
        """Without `hunting` it only answers: time stands still, and nothing is fetched."""
        data = DataDirectory(settings.data)
        if settings.private is None and data.is_private:
            settings = replace(settings, private=True)
        self.settings = settings = replace(settings, data=data.root)
        self.policy = Policy(settings)
        self.stopped: Future[None] = Future()
        """Completes once the system has stopped; with `Stopped` if an actor died."""
        self.stopped.set_running_or_notify_cancel()
        self._stoppers = itertools.count()
        self._tells = itertools.count(1)
        self._stopping = Cancel()
        self._unanswered: set[Future[Any]] = set()
        writer, saved = self._open(data)

        workers = tuple(
            _start(FetchWorker, fetcher or HttpFetcher(settings))
            for _ in range(settings.fetch_workers)
        )
        self._wiring = wiring = Wiring(
            settings,
            Clock.resuming_at(saved.uptime, hunting),
            purgatory=_start(PurgatoryActor, self.policy, hunting),
            store=_start(StoreActor, writer, data),
            pool=_start(PoolActor, workers),
            repositories=tuple(_start(RepositoryActor, data) for _ in range(_REPOSITORY_ACTORS)),
            copier=_start(PackWorker, data, self._stopping),
            packer=_start(PackWorker, data, self._stopping),
            interrupts=_start(Aside),
            stopped=self._actor_stopped,
        )
        self._owners: list[Ref[Any]] = [wiring.purgatory, wiring.pool]
        self._owners += [*wiring.repositories, wiring.store]
        self._workers = (*workers, wiring.copier, wiring.packer)
        self._callbacks = _start(Aside)
        for ref in (*self._workers, *self._owners, wiring.interrupts, self._callbacks):
            ref.actor.tell(wiring)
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
        return self.ask_later(request).result(timeout)

    async def ask_async(self, request: Request[R], timeout: float | None = ASK_SECONDS) -> R:
        """`ask` without blocking the event loop."""
        check_request(request)
        async with asyncio.timeout(timeout):
            return await asyncio.wrap_future(self._send(request))

    def ask_later(self, request: Request[R]) -> "Future[R]":
        """Send, and return the answer as a future. The caller bounds how many are open."""
        check_request(request)
        return self._send(request, _Reply(self._callbacks))

    def vitals(self, timeout: float = 5.0) -> list[Vitals]:
        """Hear from every actor but the workers, who may be busy. Raises `TimeoutError`."""
        found: list[Vitals] = []
        refs = self._owners
        while probes := [(ref, ref.actor.ask(Probe(), block=False)) for ref in refs]:
            refs = []
            for ref, probe in probes:
                try:
                    vitals, children = probe.get(timeout=timeout * ref.actor.is_alive())
                    found.append(vitals)
                    refs += children
                except (pykka.Timeout, pykka.ActorDeadError):
                    # Only a throttle may have stopped: it can retire at any moment.
                    if ref.actor.is_alive() or ref in self._owners:
                        name = ref.actor.actor_class.__name__
                        raise TimeoutError(f"the {name} does not answer") from None
        return found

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
            subscription = FeedSubscription(
                DataDirectory(self.settings.data).database, kinds, after
            )
        subscribed = self._send(Subscribe(subscription))
        subscribed.add_done_callback(lambda done: subscription._end() if done.exception() else 0)
        return subscription

    def _open(self, data: DataDirectory) -> tuple[Writer, Saved]:
        git_program()
        try:
            with ExitStack() as opened:
                opened.enter_context(data.locked())
                database = opened.enter_context(closing(open_for_writing(data.database)))
                data.reset_scratch()
                replay_journal(data)
                writer = Writer(database, self.settings)
                writer.follow_ignore_deletions(time.time())
                saved = load(database)
                self._resources = opened.pop_all()
        except PurgatorioError:
            raise
        except Exception as error:
            reason = cause_of(error)
            raise PurgatorioError(f"cannot use the data directory {data.root}: {reason}") from None
        return writer, saved

    def _send(self, request: Request[R], reply: "Future[R] | None" = None) -> "Future[R]":
        reply = reply or Future()
        self._unanswered.add(reply)
        Future.add_done_callback(reply, self._unanswered.discard)
        self._wiring.purgatory.tell(Asked(cast(Any, request), reply))
        if not self._wiring.purgatory.actor.is_alive() or self.stopped.done():
            settle(reply, Stopped("the system has stopped"))
        return reply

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
        for group in (self._owners[:1], self._workers):
            with suppress(pykka.Timeout):
                pykka.get_all(_stop_all(group), timeout=_WORKER_SECONDS)
        writers = _stop_all(self._owners[1:])
        try:
            self._unlock_after(writers, _WRITER_SECONDS)
        except pykka.Timeout:
            threading.Thread(target=self._unlock_after, args=(writers, None), daemon=True).start()
        settle(self.stopped, failure)
        for reply in self._unanswered.copy():
            settle(reply, Stopped("the system has stopped"))
        _stop_all([self._callbacks, self._wiring.interrupts])

    def _unlock_after(self, writers: "list[pykka.Future[bool]]", timeout: float | None) -> None:
        """A new start would clear away what a slow writer is still working on."""
        pykka.get_all(writers, timeout=timeout)
        self._resources.close()


def start(settings: Settings | None = None, *, fetcher: Fetcher | None = None) -> System:
    """Start the engine on `settings.data`. Use the result in a `with` block, or call `stop`."""
    return System(settings or Settings(), fetcher)


def _log_if_failed(answer: "Future[Any]") -> None:
    """The actor logs an unexpected error itself, and leaves the others to whoever has asked."""
    error = answer.exception()
    if isinstance(error, PurgatorioError) and not isinstance(error, Stopped):
        log.warning("%s", error)


def _start(actor: type[Actor[Any]], *arguments: object) -> Ref[Any]:
    return Ref(actor.start(*arguments))


def _stop_all(refs: Iterable[Ref[Any]]) -> "list[pykka.Future[bool]]":
    return [ref.actor.stop(block=False) for ref in refs]
