"""The engine's part of `verify --repair`: salvage, realign, and hunt for the rest."""

import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from purgatorio.actors.system import System
from purgatorio.cancel import Cancel
from purgatorio.git.salvage import Salvaged, salvage
from purgatorio.messages.notices import HuntEnded
from purgatorio.messages.requests import AwaitIdle, HuntNow, Realign
from purgatorio.nostr.nip34.address import Oid, RepoAddress

PATIENCE_SECONDS = 600.0
"""How long a running server's hunts are waited for. They go on afterwards."""


@dataclass(frozen=True, slots=True)
class ToSalvage:
    repo: RepoAddress
    tips: frozenset[Oid]
    """What events name there, now or formerly."""


def repair(
    system: System, running: bool, damaged: Mapping[str, list[ToSalvage]], cancel: Cancel
) -> None:
    """`damaged` has the identifiers to realign, each with the repositories to salvage first."""
    data = system.data
    for identifier, repos in damaged.items():
        with ExitStack() as cleanup:
            salvaged: list[Salvaged] = []
            for one in repos:
                salvaged.append(salvage(data, one.repo, one.tips, cancel))
                cleanup.callback(salvaged[-1].discard)
            system.ask(Realign(identifier, tuple(salvaged)), timeout=None)
    with system.subscribe(HuntEnded) as ends, suppress(TimeoutError):
        for identifier in damaged:
            system.ask(HuntNow(identifier))
        if not running:
            system.ask(AwaitIdle(), timeout=None)
            return
        waiting, deadline = set(damaged), time.monotonic() + PATIENCE_SECONDS
        with cancel.interrupting(ends.close):
            while waiting:
                waiting.discard(ends.get(max(0, deadline - time.monotonic())).identifier)
