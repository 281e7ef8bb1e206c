"""What the operator's controls print."""

from collections.abc import Iterator
from datetime import UTC, datetime

from purgatorio.admin.bans import PRIVATE
from purgatorio.nip34.bans import BY_SETTINGS, Ban


def list_bans(bans: list[Ban]) -> Iterator[str]:
    for ban in bans:
        yield f"{_time(ban.at)}  {ban.target}  by {ban.source}" + (ban.reason and f": {ban.reason}")
    if not bans:
        yield "Nothing is banned."


def describe_bans(bans: list[Ban], hidden: bool) -> Iterator[str]:
    for ban in bans:
        if ban.source != BY_SETTINGS:
            reason = ban.reason and f": {ban.reason}"
            yield f"{ban.target} is banned, by {ban.source} at {_time(ban.at)} UTC{reason}"
        elif ban.reason == PRIVATE:
            yield f"{ban.target} is hidden: it announces a private repository on a public server."
        else:
            yield f"{ban.target} is banned by the setting {ban.reason}; take it out, and reload."
    if hidden and not bans:
        yield "That event is hidden with a banned repository that it belongs to."


def _time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M}"
