"""Allow and deny lists."""

from collections.abc import Iterable

from purgatorio.nostr.bech32 import decode_npub
from purgatorio.nostr.event import Pubkey
from purgatorio.nostr.nip34.address import RepoAddress, is_identifier


class RepoList:
    """Entries are `<npub>`, `<npub>/<identifier>` or `<identifier>`."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = frozenset(map(parse_entry, entries))

    @property
    def owners(self) -> frozenset[Pubkey]:
        return frozenset(owner for owner, _ in self._entries if owner)

    def __bool__(self) -> bool:
        return bool(self._entries)

    def __contains__(self, repo: RepoAddress) -> bool:
        forms = ((repo.owner, None), (repo.owner, repo.identifier), (None, repo.identifier))
        return not self._entries.isdisjoint(forms)


def parse_entry(entry: str) -> tuple[Pubkey | None, str | None]:
    """Return the owner and the identifier that an entry names, or raise `ValueError`."""
    npub, slash, identifier = entry.partition("/")
    if not slash:
        if entry.startswith("npub1"):
            return decode_npub(entry), None
        identifier = entry
    if not is_identifier(identifier):
        raise ValueError("not an npub, an identifier or npub/identifier")
    return decode_npub(npub) if slash else None, identifier
