"""Cuts off the clones and pushes of a repository once it is banned."""

from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.policy import Policy


class Transfers:
    """For the event loop alone."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._running: dict[object, tuple[RepoAddress, web.Request]] = {}

    @contextmanager
    def running(self, repo: RepoAddress, request: web.Request) -> Iterator[None]:
        self._running[token := object()] = repo, request
        try:
            yield
        finally:
            del self._running[token]

    def cut_off_banned(self) -> None:
        for repo, request in self._running.values():
            if request.transport and self._policy.denies(repo):
                request.transport.abort()
