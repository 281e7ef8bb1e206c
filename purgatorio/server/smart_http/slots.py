"""The bound on git processes, who gets the next one, and running it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE

from purgatorio.git.command import failure_of, git_environment, git_program, kill_group
from purgatorio.server.smart_http.transfer import GitExchange
from purgatorio.settings import KIB
from purgatorio.web.clients import Busy, Shares

WAIT_SECONDS = 20.0

_CHUNK_BYTES = 128 * KIB


@dataclass(eq=False, slots=True)
class _Ticket:
    address: str
    transfer: GitExchange | None
    signed: bool
    granted: asyncio.Event = field(default_factory=asyncio.Event)


class Slots:
    """The last quarter is for addresses that have no slot, and half of that for signed pushes.

    While anybody waits, a client that dawdles loses its slot.
    """

    def __init__(self, count: int, limit: str, wait: float = WAIT_SECONDS) -> None:
        """`limit` is what a client that is turned away is told to blame."""
        self._count = count
        self._limit = limit
        self._wait = wait
        self._waiting: list[_Ticket] = []
        self.holding = Shares[_Ticket]()

    @asynccontextmanager
    async def taken(
        self, address: str, transfer: GitExchange | None = None, signed: bool = False
    ) -> AsyncIterator[None]:
        ticket = _Ticket(address, transfer, signed)
        if transfer:
            transfer.when_dawdling.add(self._review)
        self._waiting.append(ticket)
        try:
            self._review()
            try:
                async with asyncio.timeout(self._wait):
                    await ticket.granted.wait()
            except TimeoutError:
                raise Busy(f"the server is busy ({self._limit}); try again later") from None
            yield
        finally:
            if ticket.granted.is_set():
                self.holding.discard(ticket)
                self._review()
            else:
                self._waiting.remove(ticket)

    async def run_git(
        self,
        transfer: GitExchange,
        repository: Path,
        arguments: Sequence[str],
        take: Callable[[bytes], Awaitable[None]],
        stdin: bytes | bytearray = b"",
        env: Mapping[str, str] | None = None,
    ) -> None:
        """Run git in a slot, and hand its output to `take`. If that fails, git is killed."""
        async with self.taken(transfer.address, transfer):
            git = await asyncio.create_subprocess_exec(
                git_program(),
                *arguments,
                cwd=repository,
                env=git_environment(env),
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                limit=_CHUNK_BYTES,
                start_new_session=True,
            )
            assert git.stdin and git.stdout and git.stderr
            complaint = asyncio.create_task(_last_words(git.stderr))
            try:
                git.stdin.write(stdin)
                git.stdin.close()
                while chunk := await git.stdout.read(_CHUNK_BYTES):
                    await take(chunk)
                if status := await git.wait():
                    raise failure_of(status, await complaint)
            finally:
                if git.returncode is None:
                    kill_group(git.pid)
                await git.stdout.read()  # A pipe that is not read to its end stays open.
                await complaint
                await git.wait()

    def _review(self) -> None:
        """Grant what slots are free. If somebody must still wait, make room."""
        while ready := [ticket for ticket in self._waiting if self._fits(ticket)]:
            ticket = min(ready, key=self._rank)
            self._waiting.remove(ticket)
            self.holding.add(ticket.address, ticket)
            ticket.granted.set()
        dawdling = [c.transfer for c in self.holding if c.transfer and c.transfer.is_dawdling]
        if dawdling and self._waiting:
            # Only one is dropped, since its end brings another review. It never has to make way
            # for an address that holds more than its own.
            worst = max(dawdling, key=lambda transfer: self.holding.of(transfer.address))
            fewest = min(self.holding.of(ticket.address) for ticket in self._waiting)
            if self.holding.of(worst.address) >= fewest:
                worst.drop()

    def _fits(self, ticket: _Ticket) -> bool:
        if self.holding.of(ticket.address):
            return len(self.holding) < self._count * 3 // 4
        kept_for_signed = 0 if ticket.signed else self._count // 8
        return len(self.holding) < self._count - kept_for_signed

    def _rank(self, ticket: _Ticket) -> tuple[int, bool]:
        """The address with the fewest goes first, then a request that cannot go silent."""
        has_come_whole = ticket.transfer is not None and ticket.transfer.is_received
        return self.holding.of(ticket.address), not has_come_whole


async def _last_words(stream: asyncio.StreamReader) -> bytes:
    """A repository can make git warn without end, as it does of each bad line in .gitattributes."""
    kept = b""
    while chunk := await stream.read(_CHUNK_BYTES):
        kept = (kept + chunk)[-_CHUNK_BYTES:]
    return kept
