"""A repository's four git endpoints and its archives, and what clients are told when one fails."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
from purgatorio.text import printable
from purgatorio.web.builder import Archive
from purgatorio.web.clients import OpenRequests, Traffic
from purgatorio.web.render import CAUTIOUS

log = logging.getLogger("purgatorio.git")

UPLOAD = "git-upload-pack"
SERVICES = (UPLOAD, "git-receive-pack")

_REPO = web.RequestKey("repo", RepoAddress)
_ARCHIVE_TYPES = {"tar.gz": "application/gzip", "zip": "application/zip"}


class GitService:
    """Every answer to git is a 200, since it shows the body of no other."""

    def __init__(self, system: System, traffic: Traffic) -> None:
        self._running = OpenRequests()
        self._system = system
        self._settings = system.settings
        self._traffic = traffic
        self._slots = Slots(system.settings.max_git_processes, "max-git-processes")
        traffic.git_processes = self._slots.holding
        self._upload = UploadPack(self._slots, system.reach)
        self._receive = ReceivePack(system, self._slots)

    async def close(self) -> None:
        await self._receive.close()

    def cut_off_banned(self) -> None:
        for request in self._running:
            if request.transport and self._system.policy.denies(request[_REPO]):
                request.transport.abort()

    async def advertise(
        self, request: web.Request, repo: RepoAddress, service: str
    ) -> web.StreamResponse:
        repository = self._find(repo)
        with self._transfer(request, repo, f"application/x-{service}-advertisement") as transfer:
            try:
                if service == UPLOAD:
                    refs = await self._upload.advertisement(transfer, repository)
                else:
                    refs = await self._receive.advertisement(repository)
            except (PurgatorioError, OSError) as error:
                refs = failure(cause_of(error))
            with suppress(ConnectionError):
                await transfer.finish(line(f"# service={service}") + FLUSH + refs)
            return transfer.response

    async def exchange(
        self, request: web.Request, repo: RepoAddress, service: str
    ) -> web.StreamResponse:
        serve = self._fetch if service == UPLOAD else self._push
        outcome = "failed"
        with self._transfer(request, repo, f"application/x-{service}-result") as transfer:
            try:
                outcome, answer = await serve(transfer, repo)
                await transfer.skip(2 * max(self._settings.max_pack_bytes, GIB))
                await transfer.finish(answer)
            except ConnectionError as error:
                log.debug("%s of %s broke off: %s", service, printable(str(repo)), error)
            finally:
                self._traffic.git_requests[service.removeprefix("git-"), outcome] += 1
            if outcome == "failed":
                await self._repair_if_damaged(repo)
            return transfer.response

    async def send_archive(
        self, request: web.Request, repo: RepoAddress, archive: Archive
    ) -> web.StreamResponse:
        disposition = f"attachment; filename*=UTF-8''{quote(archive.name)}.{archive.format}"
        with self._transfer(request, repo, _ARCHIVE_TYPES[archive.format]) as transfer:
            transfer.response.headers.update(CAUTIOUS | {"Content-Disposition": disposition})
            if request.method == "HEAD":
                return transfer.response
            outcome = "failed"
            try:
                await self._stream_archive(transfer, repo, archive)
                outcome = "ok"
            except (PurgatorioError, OSError) as error:
                log.debug("an archive of %s broke off: %s", printable(str(repo)), error)
                if not transfer.response.prepared:
                    return web.Response(status=503, text=f"{cause_of(error)}\n")
                transfer.drop()  # Or half an archive would pass for a whole one.
            finally:
                self._traffic.git_requests["archive", outcome] += 1
            return transfer.response

    async def _stream_archive(
        self, transfer: GitExchange, repo: RepoAddress, archive: Archive
    ) -> None:
        command = (
            *("-c", "core.bigFileThreshold=4m"),  # Larger files are streamed.
            *("-c", "tar.umask=022"),
            *("archive", f"--format={archive.format}", f"--prefix={archive.name}/", archive.commit),
        )
        # With export-subst, a small file can repeat a long commit message any number of times.
        env = {"GIT_ALLOC_LIMIT": str(2 * self._settings.max_object_bytes)}
        await self._slots.run_git(transfer, self._find(repo).path, command, transfer.write, env=env)
        await transfer.finish()

    async def _repair_if_damaged(self, repo: RepoAddress) -> None:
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

    @contextmanager
    def _transfer(
        self, request: web.Request, repo: RepoAddress, media_type: str
    ) -> Iterator[GitExchange]:
        """Within the block, the request counts against the limits, and a ban can cut it off."""
        request[_REPO] = repo
        with self._running.admitting(request):
            yield GitExchange(request, media_type, self._settings.client_idle_seconds)

    def _find(self, repo: RepoAddress) -> Repository:
        repository = self._system.data.repository(repo)
        return repository if repository.exists() else self._system.data.empty_repository
