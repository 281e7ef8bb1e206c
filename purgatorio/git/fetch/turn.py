"""One turn at one URL: gets what it can in at most four requests."""

import hashlib
from contextlib import suppress

import requests
import urllib3
from dulwich.errors import GitProtocolError
from msgspec import Struct
from msgspec.structs import replace

from purgatorio.git.fetch.contract import FetchOutcome, FetchRequest, FetchResult, Transfer
from purgatorio.git.fetch.dialer import CannotConnect, Dialer
from purgatorio.git.fetch.remote import (
    Authorize,
    GatewayTrouble,
    Moved,
    Remote,
    TurnOver,
    UnexpectedReply,
)
from purgatorio.git.fetch.wire import Advertisement, WantRefused
from purgatorio.guard import BadProxy, PrivateAddress
from purgatorio.nostr.nip34.address import Oid
from purgatorio.settings import Settings
from purgatorio.urls import parse_url

TRIED_SINGLY = 4

_MAX_HAVES = 256
_MAX_SWEEP_WANTS = 10_000
_BROKEN_REPLY = (GitProtocolError, requests.ConnectionError, urllib3.exceptions.ProtocolError)
_SILENCE = (requests.Timeout, urllib3.exceptions.TimeoutError)


class _Learned(Struct, frozen=True):
    """What earlier turns learned about a URL."""

    speaks_v2: bool = True
    listing: bytes = b""
    """A digest of the refs that `misses` holds for."""
    misses: frozenset[Oid] = frozenset()


def take_turn(
    dialer: Dialer,
    settings: Settings,
    request: FetchRequest,
    transfer: Transfer,
    authorize: Authorize | None,
    reticent: bool,
) -> FetchOutcome:
    url = parse_url(request.url)
    if url is None:
        return FetchOutcome(FetchResult.FORBIDDEN, "not a plain http(s) URL")
    remote = Remote(dialer, settings, url, transfer, authorize)
    turn = _Turn(remote, request, transfer, reticent)
    with dialer.cancellable(transfer.cancel):
        outcome = _outcome_of(turn)
    moved_to = str(remote.url) if remote.url != url else None
    return FetchOutcome(outcome.result, outcome.detail, outcome.retry_after, moved_to, turn.memo)


def _outcome_of(turn: "_Turn") -> FetchOutcome:
    """Failures are told apart by type and status, never by text that a host can influence."""
    try:
        turn.run()
    except TurnOver as over:
        return FetchOutcome(over.result, str(over), over.retry_after)
    except PrivateAddress as error:
        return FetchOutcome(FetchResult.FORBIDDEN, str(error))
    except (CannotConnect, BadProxy) as error:
        return FetchOutcome(FetchResult.UNREACHABLE, str(error))
    except requests.exceptions.ProxyError:
        return FetchOutcome(FetchResult.UNREACHABLE, "the proxy refused to connect to it")
    except requests.exceptions.SSLError as error:
        cause = getattr(error.args[0], "reason", error)
        return FetchOutcome(FetchResult.UNREACHABLE, f"TLS failed: {cause}")
    except _SILENCE:
        return FetchOutcome(FetchResult.TIMED_OUT, "it went silent")
    except GitProtocolError as error:
        return FetchOutcome(FetchResult.FAILED, str(error))
    except _BROKEN_REPLY:
        return FetchOutcome(FetchResult.FAILED, "the connection broke")
    except (requests.RequestException, urllib3.exceptions.HTTPError):
        return FetchOutcome(FetchResult.FAILED, "the reply is malformed")
    return FetchOutcome()


class _Turn:
    """One unknown want fails a whole request, so after a refusal we ask more carefully."""

    def __init__(
        self, remote: Remote, request: FetchRequest, transfer: Transfer, reticent: bool
    ) -> None:
        self.memo = request.memo if isinstance(request.memo, _Learned) else _Learned()
        self._remote = remote
        self._wants = request.wants
        self._transfer = transfer
        self._reticent = reticent
        self._haves = [] if reticent else transfer.haves()
        self._refused_by_id: Oid | None = None

    def run(self) -> None:
        host = self._remote.url.host
        while self._remote.url.host == host:
            try:
                return self._fetch()
            except Moved:  # The old URL's answers say nothing about the new one.
                self.memo, self._refused_by_id = _Learned(), None
        raise TurnOver(FetchResult.ANOTHER_TURN, f"it redirects to {self._remote.url.host}")

    def _fetch(self) -> None:
        hopeful = self.memo.speaks_v2 and self.memo.misses.isdisjoint(self._wants)
        if hopeful and self._fetch_in_one_request():
            return
        listing = self._remote.list_refs()
        digest = hashlib.sha256("".join(sorted(listing.tips)).encode()).digest()
        misses = self.memo.misses if digest == self.memo.listing else frozenset()
        self.memo = replace(self.memo, listing=digest, misses=misses.intersection(self._wants))

        if advertised := [oid for oid in self._open_wants() if oid in listing.tips]:
            with suppress(WantRefused):  # The refs have moved since they were listed.
                self._fetch_v0(advertised, listing)
        rest = self._open_wants()
        if len(rest) > TRIED_SINGLY or (rest and not listing.serves_ancestors):
            self._fetch_every_branch(listing)
        rest = self._open_wants()
        for oid in rest[:TRIED_SINGLY]:
            if oid != self._refused_by_id:
                self._fetch_singly(oid, listing)
            self._give_up([oid])
        self._give_up(rest)

    def _fetch_in_one_request(self) -> bool:
        try:
            self._remote.fetch_v2(list(self._wants), self._haves)
        except WantRefused as refusal:
            self._refused_by_id = self._wants[0] if len(self._wants) == 1 else refusal.oid
        except (requests.exceptions.SSLError, requests.exceptions.ProxyError):
            raise
        except GatewayTrouble:
            pass
        except (UnexpectedReply, *_BROKEN_REPLY):
            self.memo = replace(self.memo, speaks_v2=False)
        return not self._open_wants()

    def _fetch_every_branch(self, listing: Advertisement) -> None:
        """What we want may be an ancestor of something that the host does list."""
        tips = listing.branches_and_tags - self._transfer.present(listing.branches_and_tags)
        if tips and not self._reticent:
            with suppress(WantRefused):
                self._fetch_v0(sorted(tips)[:_MAX_SWEEP_WANTS], listing)

    def _fetch_singly(self, oid: Oid, listing: Advertisement) -> None:
        # Some hosts refuse by hanging up, or with an HTTP error.
        with suppress(WantRefused, UnexpectedReply, GitProtocolError):
            if self.memo.speaks_v2:
                self._remote.fetch_v2([oid], self._shared_with(listing))
            elif listing.serves_ancestors:
                self._fetch_v0([oid], listing)

    def _fetch_v0(self, wants: list[Oid], listing: Advertisement) -> None:
        self._remote.fetch_v0(wants, self._shared_with(listing), listing.capabilities)

    def _shared_with(self, listing: Advertisement) -> list[Oid]:
        if self._reticent:
            return []
        shared = sorted(self._transfer.present(listing.branches_and_tags))[:_MAX_HAVES]
        return list(dict.fromkeys([*shared, *self._haves]))

    def _open_wants(self) -> list[Oid]:
        settled = self._transfer.present(self._wants) | self.memo.misses
        return [oid for oid in self._wants if oid not in settled]

    def _give_up(self, oids: list[Oid]) -> None:
        misses = set(oids) - self._transfer.present(oids)
        self.memo = replace(self.memo, misses=self.memo.misses | misses)
