"""A repository's four git endpoints and its archives, and what clients are told when one fails."""

import asyncio
import logging
from contextlib import AbstractContextManager, aclosing, suppress
from typing import Self
from urllib.parse import quote

from aiohttp import web

from purgatorio.actors.system import System
from purgatorio.errors import PurgatorioError, cause_of
from purgatorio.git.packs import Damaged
from purgatorio.git.repository import Repository
from purgatorio.messages.requests import Realign
from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.push import PushRefused
from purgatorio.server.smart_http.receive import Commands, ReceivePack
from purgatorio.server.smart_http.slots import Slots
from purgatorio.server.smart_http.transfer import FLUSH, BadRequest, GitExchange, failure, line
from purgatorio.server.smart_http.upload import UploadPack
from purgatorio.settings import GIB
from purgatorio.store.reach import Reach
from purgatorio.text import printable
from purgatorio.web.builder import Archive
from purgatorio.web.clients import Gate, Traffic
from purgatorio.web.render import CAUTIOUS

log = logging.getLogger("purgatorio.git")

UPLOAD = "git-upload-pack"
SERVICES = (UPLOAD, "git-receive-pack")

_REPO = web.RequestKey("repo", RepoAddress)
_ARCHIVE_TYPES = {"tar.gz": "application/gzip", "zip": "application/zip"}

_NO_LFS = (
    "Git LFS is not offered by this server. Keep large files on another LFS server,"
    " and name it as lfs.url in the repository's .lfsconfig."
)
_NO_DUMB_HTTP = "Git's dumb HTTP protocol is not supported. Use a client that speaks smart HTTP.\n"


class GitService:
    """Every answer to git is a 200, since it shows the body of no other."""

    def __init__(self, system: System, traffic: Traffic) -> None:
        self._running = Gate()
        self._system = system
        self._settings = system.settings
        self._data = system.data
        self._traffic = traffic
        self._slots = Slots(system.settings.max_git_processes, "max-git-processes", traffic)
        self._upload = UploadPack(self._slots, Reach(self._data))
        self._receive = ReceivePack(system, self._slots)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._receive.close()

    def admitting(self, request: web.Request, repo: RepoAddress) -> AbstractContextManager[None]:
        """Every request to this service is answered inside such a block."""
        request[_REPO] = repo
        return self._running.admitting(request)

    def cut_off_banned(self) -> None:
        for request in self._running:
            if request.transport and self._system.policy.denies(request[_REPO]):
                request.transport.abort()

    async def advertise(
        self, request: web.Request, repo: RepoAddress, service: str
    ) -> web.StreamResponse:
        transfer, repository = self._transfer(request, f"{service}-advertisement"), self._find(repo)
        try:
            if service == UPLOAD:
                refs = await self._upload.advertisement(transfer, repository)
            else:
                refs = await self._receive.advertisement(repository)
            answer = line(f"# service={service}") + FLUSH + refs
        except (PurgatorioError, OSError) as error:
            answer = line(f"# service={service}") + FLUSH + failure(cause_of(error))
        with suppress(ConnectionError):
            await transfer.finish(answer)
        return transfer.response

    async def exchange(
        self, request: web.Request, repo: RepoAddress, service: str
    ) -> web.StreamResponse:
        transfer, outcome = self._transfer(request, f"{service}-result"), "failed"
        try:
            serve = self._fetch if service == UPLOAD else self._push
            outcome, answer = await serve(transfer, repo)
            await transfer.skip(2 * max(self._settings.max_pack_bytes, GIB))
            await transfer.finish(answer)
        except ConnectionError as error:
            log.debug("%s of %s broke off: %s", service, printable(str(repo)), error)
        finally:
            self._traffic.git_requests[service.removeprefix("git-"), outcome] += 1
        if outcome == "failed":
            await self._examine(repo)
        return transfer.response

    async def send_archive(
        self, request: web.Request, repo: RepoAddress, archive: Archive
    ) -> web.StreamResponse:
        media_type = _ARCHIVE_TYPES[archive.format]
        transfer = GitExchange(request, media_type, self._settings.client_idle_seconds)
        disposition = f"attachment; filename*=UTF-8''{quote(archive.name)}.{archive.format}"
        transfer.response.headers.update(CAUTIOUS | {"Content-Disposition": disposition})
        if request.method == "HEAD":
            return transfer.response
        command = (
            *("-c", "core.bigFileThreshold=4m"),  # Larger files are streamed.
            *("-c", "tar.umask=022"),
            *("archive", f"--format={archive.format}", f"--prefix={archive.name}/", archive.commit),
        )
        # With export-subst, a small file can repeat a long commit message any number of times.
        env = {"GIT_ALLOC_LIMIT": str(2 * self._settings.max_object_bytes)}
        output = self._slots.output_of_git(transfer, self._find(repo).path, command, env=env)
        outcome = "failed"
        try:
            async with aclosing(output):
                async for chunk in output:
                    await transfer.write(chunk)
            await transfer.finish()
            outcome = "ok"
        except (PurgatorioError, OSError) as error:
            log.debug("an archive of %s broke off: %s", printable(str(repo)), error)
            if not transfer.response.prepared:
                return web.Response(status=503, text=f"{cause_of(error)}\n")
            transfer.drop()  # Or half an archive would pass for a whole one.
        finally:
            self._traffic.git_requests["archive", outcome] += 1
        return transfer.response

    async def _examine(self, repo: RepoAddress) -> None:
        try:
            with suppress(OSError):
                await asyncio.to_thread(self._find(repo).check_packs)
        except Damaged:
            self._system.ask_later(Realign(repo.identifier))

    async def _fetch(self, transfer: GitExchange, repo: RepoAddress) -> tuple[str, bytes]:
        try:
            return "ok", await self._upload.serve(transfer, repo, self._find(repo))
        except ConnectionError:
            raise
        except (PurgatorioError, OSError) as error:
            return "failed", failure(cause_of(error))

    async def _push(self, transfer: GitExchange, repo: RepoAddress) -> tuple[str, bytes]:
        commands = Commands()
        try:
            await commands.read(transfer)
            # Git probes with an empty list before a large push.
            if commands.updates:
                await self._receive.serve(transfer, repo, self._find(repo), commands)
        except ConnectionError:
            raise
        except (PurgatorioError, OSError) as error:
            refused = isinstance(error, PushRefused | BadRequest)
            reason = str(error) if refused else cause_of(error)
            log.info("did not accept a push to %s: %s", printable(str(repo)), printable(reason))
            outcome, what = ("refused", "authorisation") if refused else ("failed", "push")
            return outcome, commands.refusal(f"{what} failed: {reason}")
        return "ok", commands.report()

    def _transfer(self, request: web.Request, kind: str) -> GitExchange:
        return GitExchange(request, f"application/x-{kind}", self._settings.client_idle_seconds)

    def _find(self, repo: RepoAddress) -> Repository:
        repository = self._data.repository(repo)
        return repository if repository.exists() else self._data.empty_repository


def no_lfs() -> web.Response:
    """In the form that its client displays."""
    media_type = "application/vnd.git-lfs+json"
    return web.json_response({"message": _NO_LFS}, status=404, content_type=media_type)


def no_dumb_http() -> web.Response:
    return web.Response(status=404, text=_NO_DUMB_HTTP)
