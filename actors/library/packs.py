"""Git data that has come by a program's own route."""

from collections.abc import Iterable

from purgatorio.actors.system import System
from purgatorio.cancel import Cancel
from purgatorio.git.quarantine import Quarantine
from purgatorio.messages.requests import AbortPush, BeginPush, FinishPush
from purgatorio.nostr.nip34.address import RepoAddress


def receive_pack(system: System, repo: RepoAddress, pack: bytes | Iterable[bytes]) -> None:
    """Check a pack and add it to a repository. Returns when what it completes is released.

    It is trusted for bytes only: refs still follow signed events. Raises `PurgatorioError`.
    """
    permit = system.ask(BeginPush(repo, updates=(), refs=()))
    quarantine = None
    try:
        quarantine = Quarantine.open(system.settings, repo)
        quarantine.receive([pack] if isinstance(pack, bytes) else pack, Cancel())
        system.ask(FinishPush(permit.id, quarantine), timeout=None)
    except BaseException:
        if quarantine:
            quarantine.discard()
        system.ask_later(AbortPush(permit.id))
        raise
