"""Pushes: authorised first, then through quarantine. `git receive-pack` has no part in them."""

import asyncio
import itertools
import logging
import re
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from purgatorio.actors.system import System
from purgatorio.cancel import Cancel
from purgatorio.git.command import GitError
from purgatorio.git.quarantine import BadPack, Quarantine
from purgatorio.git.repository import Repository
from purgatorio.messages.reports import PushPermit
from purgatorio.messages.requests import AbortPush, BeginPush, FinishPush
from purgatorio.nostr.nip34.address import ZERO_OID, RepoAddress
from purgatorio.nostr.nip34.push import PushRefused, RefUpdate
from purgatorio.server.smart_http.slots import Slots
from purgatorio.server.smart_http.transfer import (
    DATA,
    FLUSH,
    MAX_LENGTH,
    PROGRESS,
    BadRequest,
    GitExchange,
    banded,
    failure,
    line,
    worded,
)
from purgatorio.settings import MIB
from purgatorio.store.usage import usage_for_transfer
from purgatorio.text import count_of, printable, size

MAX_COMMAND_BYTES = 4 * MIB

_STATUS_CHARACTERS = MAX_LENGTH // 5
_LENGTH = re.compile(rb"[0-9a-fA-F]{4}")
_SHALLOW = re.compile(r"shallow [0-9a-f]{40}")
_COMMAND = re.compile(r"([0-9a-f]{40}) ([0-9a-f]{40}) (.+)")

log = logging.getLogger("purgatorio.git")

_PROGRESS_SECONDS = 3.0
_NO_REFS = f"{ZERO_OID} capabilities^{{}}\n".encode()
_CAPABILITIES = (
    "report-status delete-refs side-band-64k quiet atomic ofs-delta object-format=sha1"
    " agent=purgatorio"
)


class Commands:
    """The commands that open a push, and the report that closes it.

    It is filled as it is read, so that even a broken push is refused in the framing it asked for.
    """

    def __init__(self) -> None:
        self.updates: list[RefUpdate] = []
        self._names: list[str] = []
        self._capabilities: set[str] = set()

    @property
    def side_band(self) -> bool:
        return "side-band-64k" in self._capabilities

    @property
    def _wants_report(self) -> bool:
        return bool(self._capabilities & {"report-status", "report-status-v2"})

    async def read(self, transfer: GitExchange) -> None:
        total = 0
        while (header := await transfer.read_exactly(4)) != FLUSH:
            length = int(header, 16) if _LENGTH.fullmatch(header) else 0
            if not 4 < length <= MAX_LENGTH:
                raise BadRequest(f"bad pkt-line length {header.decode('latin-1')!a}")
            if (total := total + length) > MAX_COMMAND_BYTES:
                raise BadRequest(f"the commands are longer than {size(MAX_COMMAND_BYTES)}")
            self._add((await transfer.read_exactly(length - 4)).decode(errors="surrogateescape"))

    def report(self) -> bytes:
        """The answer to a push that succeeded."""
        report = b""
        if self._wants_report:
            statuses = (line(f"ok {name}") for name in self._names)
            report = line("unpack ok") + b"".join(statuses) + FLUSH
        return banded(DATA, report) + FLUSH if self.side_band else report

    def refusal(self, reason: str) -> bytes:
        """A fatal error, after a report for clients that read nothing else, as isomorphic-git."""
        report = b""
        if self.side_band and self._wants_report and self._names:
            first, *rest = self._names
            statuses = [
                f"ng {first} {worded(reason)}",
                *(f"ng {name} refused with the rest" for name in rest),
            ]
            fitting = (line(status[:_STATUS_CHARACTERS]) for status in statuses)
            report = banded(DATA, line("unpack refused") + b"".join(fitting) + FLUSH)
        return report + failure(reason, self.side_band)

    def _add(self, text: str) -> None:
        command, _, capabilities = text.removesuffix("\n").partition("\0")
        self._capabilities.update(capabilities.split())
        if found := _COMMAND.fullmatch(command):
            old, new, name = found.groups()
            self._names.append(name)
            if old != ZERO_OID or new != ZERO_OID:  # Otherwise it deletes what is not there.
                self.updates.append(RefUpdate(name, new))
        elif command == "push-cert":
            raise BadRequest("push certificates are not accepted; signed events authorise a push")
        elif not _SHALLOW.fullmatch(command):
            raise BadRequest(f"cannot read the command: {printable(command, 120)}")


class ReceivePack:
    def __init__(self, system: System, slots: Slots) -> None:
        self._system = system
        self._slots = slots
        self._threads = ThreadPoolExecutor(system.settings.max_git_processes, "push")

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown)

    async def advertisement(self, repository: Repository) -> bytes:
        def listing() -> bytes:
            with _damage_explained():
                first, *rest = repository.ref_table().lines or [_NO_REFS]
            first = b"%b\0%b\n" % (first[:-1], _CAPABILITIES.encode())
            return b"".join([b"%04x%b" % (len(ref) + 4, ref) for ref in (first, *rest)]) + FLUSH

        return await asyncio.to_thread(listing)

    async def serve(
        self, transfer: GitExchange, repo: RepoAddress, repository: Repository, commands: Commands
    ) -> None:
        """Return once the refs are set and the events released."""
        with _damage_explained():
            named = [update.name for update in commands.updates]
            refs = await asyncio.to_thread(repository.branches_and_tags, named)
        begin = BeginPush(repo, tuple(commands.updates), tuple(refs.items()))
        permit = await self._system.ask_async(begin, timeout=None)
        try:
            if permit.changes:
                await _with_progress(self._accept(transfer, repo, permit), transfer, commands)
                changed = count_of(len(permit.changes), "ref")
                log.info("accepted a push of %s to %s", changed, printable(str(repo)))
        finally:
            self._system.ask_later(AbortPush(permit.id))

    async def _accept(self, transfer: GitExchange, repo: RepoAddress, permit: PushPermit) -> None:
        loop, cancel = asyncio.get_running_loop(), Cancel()
        # Waited for here, so that a client that sends no pack holds no slot.
        start = b"" if all(change.deletes for change in permit.changes) else await transfer.read()
        # Anybody may push under refs/nostr/. Any other ref is covered by a maintainer's signature.
        signed = any(not change.event_id for change in permit.changes)
        guest = not (signed or repo.contributor)

        def pack() -> Iterator[bytes]:
            chunk = start
            while chunk:
                yield chunk
                cancel.check()
                reading = asyncio.run_coroutine_threadsafe(transfer.read(), loop)
                with cancel.interrupting(reading.cancel):
                    chunk = reading.result()

        def fill() -> Quarantine:
            settings = self._system.settings
            usage = usage_for_transfer(self._system.readers, settings, repo, guest, time.time())
            quarantine = Quarantine(settings, repo, permit.limit_setting, guest, usage)
            try:
                if start:
                    quarantine.receive(pack(), cancel)
                _require_tips(quarantine, permit.changes)
                cancel.check()
            except BaseException:
                quarantine.discard()
                raise
            return quarantine

        try:
            async with self._slots.taken(transfer.address, transfer, signed):
                quarantine = await loop.run_in_executor(self._threads, fill)
        finally:
            cancel.cancel()
        try:
            await self._system.ask_async(FinishPush(permit.id, quarantine), timeout=None)
        except PushRefused:
            await asyncio.to_thread(quarantine.discard)
            raise


@contextmanager
def _damage_explained() -> Iterator[None]:
    try:
        yield
    except OSError:
        raise
    except Exception:  # Dulwich has no one error for a damaged file.
        raise GitError(
            "the repository's refs are damaged; its operator should run `purgatorio verify`"
        ) from None


def _require_tips(quarantine: Quarantine, changes: tuple[RefUpdate, ...]) -> None:
    present = quarantine.present(change.new for change in changes)
    for change in changes:
        if not change.deletes and change.new not in present:
            raise BadPack(f"the pack lacks {change.new}, for {printable(change.name)}")


async def _with_progress(
    work: Coroutine[None, None, None], transfer: GitExchange, commands: Commands
) -> None:
    """Checking a large pack takes long enough for a proxy to give up on a silent response."""

    async def report() -> None:
        with suppress(ConnectionError):
            for seconds in itertools.count(_PROGRESS_SECONDS, _PROGRESS_SECONDS):
                await asyncio.sleep(_PROGRESS_SECONDS)
                if commands.side_band and transfer.is_received:
                    await transfer.write(banded(PROGRESS, b"Checking the push: %d s\r" % seconds))

    reporter = asyncio.create_task(report())
    try:
        await work
    finally:
        reporter.cancel()
