"""The commands that open a push, and the report that closes it."""

import re

from purgatorio.nostr.nip34.address import ZERO_OID
from purgatorio.nostr.nip34.push import RefUpdate
from purgatorio.server.smart_http.pktline import (
    DATA,
    FLUSH,
    MAX_LENGTH,
    banded,
    failure,
    line,
    worded,
)
from purgatorio.server.smart_http.transfer import BadRequest, Transfer
from purgatorio.settings import MIB
from purgatorio.text import printable, size

MAX_COMMAND_BYTES = 4 * MIB

_STATUS_CHARACTERS = MAX_LENGTH // 5
_LENGTH = re.compile(rb"[0-9a-fA-F]{4}")
_SHALLOW = re.compile(r"shallow [0-9a-f]{40}")
_COMMAND = re.compile(r"([0-9a-f]{40}) ([0-9a-f]{40}) (.+)")


class Commands:
    """Filled as it is read, so that even a broken push is refused in the framing it asked for."""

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

    async def read(self, transfer: Transfer) -> None:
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
            if not old == new == ZERO_OID:  # That deletes nothing.
                self.updates.append(RefUpdate(name, new))
        elif command == "push-cert":
            raise BadRequest("push certificates are not accepted; signed events authorise a push")
        elif not _SHALLOW.fullmatch(command):
            raise BadRequest(f"cannot read the command: {printable(command, 120)}")
