"""What strangers can do to a server, from addresses of their own."""

import hashlib
import random
import socket
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import count, cycle, islice

from dulwich.object_format import SHA1
from dulwich.pack import OFS_DELTA, pack_object_header
from dulwich.protocol import pkt_line

from bench.client import Client
from bench.events import AUTHORS, Project
from bench.git import create
from bench.harness import Bench, require
from bench.servers import Server
from purgatorio.nostr.event import Event

_ADDRESSES = "127.0.3.1", "127.0.3.2"
_BLOB = 3
_absent = (f"{number:040x}" for number in count(1))


class Crowd:
    def __init__(self, bench: Bench, server: Server, victim: Project) -> None:
        self._bench, self._server, self._victim = bench, server, victim
        self._ring = [Project("ring", f"ring-{number}") for number in range(bench.scaled(100))]
        self._turns = cycle(self._ring)

    def follow(self) -> None:
        """Twenty keys announce the victim's identifier, and name its owner as a maintainer."""
        # Nobody can follow an owner whose own announcement names no one.
        self._send([self._announcement(self._victim, Project("colleague"))])
        self._send(self._announcement(one, self._victim) for one in self._siblings("follower", 20))

    def squat(self) -> None:
        """A thousand keys announce the victim's identifier, and never push."""
        self._send(map(self._announcement, self._siblings("squatter", self._bench.scaled(1000))))

    def form_ring(self) -> None:
        """Siblings name each other in a ring, and hold eight states each."""
        self._send(map(self._announcement, self._ring, [*self._ring[1:], self._ring[0]]))
        for _ in range(8 * len(self._ring)):
            self.send_ring_state()

    def send_ring_state(self) -> str:
        branches = {f"refs/heads/b{number}": next(_absent) for number in range(10)}
        return self._send([next(self._turns).state(next(_absent), branches)])[0]

    def fill_purgatory(self) -> None:
        """With pull requests for the victim, whose commits do not exist."""
        while True:
            requests = (self._victim.pull_request(AUTHORS[0], oid) for oid in islice(_absent, 50))
            if "purgatory is full" in self._send(requests)[-1]:
                return

    def fill_purgatory_with_large_requests(self) -> int:
        """Each refusal halves their size. Return how many are held."""
        held, size = 0, 2_000_000
        while size > 100:
            request = self._victim.pull_request(AUTHORS[held], next(_absent), "x" * size)
            if self._send([request])[0].startswith("purgatory:"):
                held += 1
            else:
                size //= 2
        return held

    def sign_large_states(self, keys: int, branches: int) -> int:
        """Each key announces the victim's identifier. Return how many states are held."""
        held = 0
        for project in self._siblings("hoarder", keys):
            refs = {f"refs/heads/b{number}": next(_absent) for number in range(branches)}
            answers = self._send([self._announcement(project), project.state(next(_absent), refs)])
            held += answers[-1].startswith("purgatory:")
        return held

    def fill_quota(self, size: int) -> None:
        """Push the commit of a pull request that is never published."""
        repository = self._bench.scratch()
        commit = create(repository, [{"junk": random.Random(1).randbytes(size)}])
        self._server.push(self._victim, repository, commit, f"refs/nostr/{'e' * 64}")

    def push_bomb(self) -> None:
        with closing(self._start_push(_bomb(), _ADDRESSES[0])) as connection:
            answer = connection.makefile("rb").read()
        require(b"unpack ok" not in answer, "a pack of a gibibyte was accepted")

    @contextmanager
    def silent_pushes(self) -> Iterator[None]:
        """Thirty-two pushes send the start of a pack, and then nothing."""
        start = b"PACK\0\0\0\2\0\0\0\1" + _entry(_BLOB, random.Random(2).randbytes(10_000))[:1000]
        with ExitStack() as stack:
            for address in islice(cycle(_ADDRESSES), 32):
                stack.enter_context(self._start_push(start, address, withheld=10_000))
            yield

    def _start_push(self, pack: bytes, address: str, withheld: int = 0) -> socket.socket:
        commit = next(_absent)
        command = f"{'0' * 40} {commit} refs/nostr/{commit:0>64}\0report-status"
        body = pkt_line(command.encode()) + pkt_line(None) + pack
        head = (
            f"POST {self._victim.address.url_path}/git-receive-pack HTTP/1.1\r\n"
            f"Host: {self._server.domain}\r\nContent-Length: {len(body) + withheld}\r\n"
            "Content-Type: application/x-git-receive-pack-request\r\nConnection: close\r\n\r\n"
        )
        host, port = self._server.domain.split(":")
        connection = socket.create_connection((host, int(port)), source_address=(address, 0))
        connection.sendall(head.encode() + body)
        return connection

    def _siblings(self, name: str, size: int) -> list[Project]:
        return [Project(self._victim.address.identifier, f"{name}-{n}") for n in range(size)]

    def _announcement(self, project: Project, *named: Project) -> Event:
        return project.announcement_listing(self._server.domain, maintainers=named)

    def _send(self, events: Iterable[Event]) -> list[str]:
        with Client(self._server.domain, _ADDRESSES[0]) as client:
            return client.offer(events)


def _entry(kind: int, data: bytes, base: int | None = None) -> bytes:
    return bytes(pack_object_header(kind, base, len(data), SHA1)) + zlib.compress(data)


def _bomb() -> bytes:
    """64 KiB of zeros, and a delta that copies them 16,384 times."""
    zeros = _entry(_BLOB, bytes(1 << 16))
    sizes = b"\x80\x80\x04" + b"\x80\x80\x80\x80\x04"
    body = b"PACK\0\0\0\2\0\0\0\2" + zeros + _entry(OFS_DELTA, sizes + b"\x80" * 16_384, len(zeros))
    return body + hashlib.sha1(body).digest()
