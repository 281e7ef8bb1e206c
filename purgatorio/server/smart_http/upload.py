"""Clones and fetches, through `git upload-pack`."""

import asyncio
import hashlib
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from cachetools import LRUCache

from purgatorio.git.repository import Repository
from purgatorio.nostr.nip34.address import ZERO_OID, RepoAddress
from purgatorio.server.smart_http.slots import Slots
from purgatorio.server.smart_http.transfer import FLUSH, BadRequest, GitExchange, line
from purgatorio.settings import KIB, MIB
from purgatorio.store.reach import Reach
from purgatorio.text import size

MAX_REQUEST_BYTES = 10 * MIB

_SMALL_REQUEST_BYTES = 256 * KIB
_LARGE_REQUESTS = 8
_LS_REFS = re.compile(rb"(?s)001[34]command=ls-refs.{0,8192}")
_ASKED_FOR = re.compile(rb"(?:want|shallow) ([0-9a-fA-F]{40})")
_COMMAND = (
    # Of the commands that we run, only this one minds who owns the data directory.
    *("-c", "safe.directory=*"),
    *("-c", "uploadpack.allowTipSHA1InWant=true"),
    *("-c", "uploadpack.allowReachableSHA1InWant=true"),
    *("-c", "uploadpack.allowFilter=true"),
    *("-c", "uploadpackfilter.sparse:oid.allow=false"),
    *("upload-pack", "--strict", "--stateless-rpc"),
)
# Git 2.39 advertises no capabilities for an empty repository. The agent comes last, because
# libgit2, which ngit uses, takes the line's end for a part of the last value.
_NO_REFS = line(
    f"{ZERO_OID} capabilities^{{}}\0multi_ack thin-pack side-band side-band-64k ofs-delta shallow"
    " deepen-since deepen-not deepen-relative no-progress include-tag multi_ack_detailed"
    " allow-tip-sha1-in-want allow-reachable-sha1-in-want no-done filter object-format=sha1"
    " agent=purgatorio"
)

_LISTINGS_KEPT = 256
_LARGEST_LISTING = 64 * KIB


class UploadPack:
    def __init__(self, slots: Slots, reach: Reach) -> None:
        self._reach = reach
        self._slots = slots
        self._large_requests = Slots(_LARGE_REQUESTS, "too many large requests")
        self._capabilities = b""
        self._listings: LRUCache[bytes, bytes] = LRUCache(_LISTINGS_KEPT)

    async def advertisement(self, transfer: GitExchange, repository: Repository) -> bytes:
        version = _version(transfer)
        # Version 2 lists no refs here, so one answer does for every repository.
        if version == 2 and self._capabilities:
            return self._capabilities
        listing = await self._list(transfer, repository, b"", "--advertise-refs")
        if version == 2:
            self._capabilities = listing
        elif listing in (FLUSH, line("version 1") + FLUSH):
            return listing.removesuffix(FLUSH) + _NO_REFS + FLUSH
        return listing

    async def serve(
        self, transfer: GitExchange, repo: RepoAddress, repository: Repository
    ) -> bytes:
        """Return what is left to send."""
        async with AsyncExitStack() as held:
            # Read whole first, so that a slow sender holds no process.
            request = bytearray()
            while chunk := await transfer.read():
                if len(request) <= _SMALL_REQUEST_BYTES < len(request) + len(chunk):
                    slot = self._large_requests.taken(transfer.address, transfer)
                    await held.enter_async_context(slot)
                request += chunk
                if len(request) > MAX_REQUEST_BYTES:
                    raise BadRequest(f"the request is larger than {size(MAX_REQUEST_BYTES)}")
            if _LS_REFS.fullmatch(request):
                return await self._list(transfer, repository, bytes(request))
            await self._check_reach(transfer, repo, repository, request)
            await self._run(transfer, repository, request, transfer.write)
        return b""

    async def _check_reach(
        self, transfer: GitExchange, repo: RepoAddress, repository: Repository, request: bytearray
    ) -> None:
        """Git hands out any object that it has, and the parents of any that is called shallow."""
        asked = {oid.decode().lower() for oid in _ASKED_FOR.findall(request)}
        if asked - await asyncio.to_thread(lambda: repository.ref_table().oids()):
            async with self._slots.taken(transfer.address, transfer):
                if await asyncio.to_thread(self._reach.is_shut, repo, asked):
                    raise BadRequest("upload-pack: not our ref")

    async def _list(
        self, transfer: GitExchange, repository: Repository, request: bytes, *options: str
    ) -> bytes:
        """Most requests ask only for a list of refs, and find nothing new, so lists are kept."""
        question = b"%d%b" % (_version(transfer), request)
        key = _listing_key(repository, question)
        if key is not None and key in self._listings:
            return self._listings[key]
        listing = bytearray()

        async def gather(chunk: bytes) -> None:
            listing.extend(chunk)

        await self._run(transfer, repository, request, gather, *options)
        # If the refs moved meanwhile, the answer may be about either version.
        if key and len(listing) <= _LARGEST_LISTING and key == _listing_key(repository, question):
            self._listings[key] = bytes(listing)
        return bytes(listing)

    async def _run(
        self,
        transfer: GitExchange,
        repository: Repository,
        request: bytes | bytearray,
        take: Callable[[bytes], Awaitable[None]],
        *options: str,
    ) -> None:
        arguments = (*_COMMAND, *options, ".")
        env = {"GIT_PROTOCOL": f"version={_version(transfer)}"}
        await self._slots.run_git(transfer, repository.path, arguments, take, request, env)


def _version(transfer: GitExchange) -> int:
    asked = transfer.request.headers.get("Git-Protocol", "").split(":")
    return max((number for number in (1, 2) if f"version={number}" in asked), default=0)


def _listing_key(repository: Repository, question: bytes) -> bytes | None:
    """A digest of all that the answer depends on; None if that is not quick to tell."""
    refs = repository.path / "packed-refs"
    try:
        status = refs.stat()
        if status.st_size > _LARGEST_LISTING or os.listdir(repository.path / "refs"):
            return None
        parts = (repository, status.st_mtime_ns, refs.read_bytes(), repository.head(), question)
    except OSError:
        return None
    return hashlib.sha256(repr(parts).encode()).digest()
