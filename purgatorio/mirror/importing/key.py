"""Taking over the old server's key."""

import os

from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.key_files import read_key, write_key
from purgatorio.nostr.keys import Signer


def adopt_key(data: DataDirectory, key: Signer) -> None:
    """The caller must be the directory's only writer."""
    path = data.operator_key
    if not os.path.lexists(path):
        write_key(path, key)
    elif (present := read_key(path)).pubkey != key.pubkey:
        raise PurgatorioError(
            f"{path} holds another key, {present.npub}; move it away, or leave out --key-file"
        )
