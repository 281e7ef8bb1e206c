"""The server's own key."""

import os

from purgatorio.git.directory import DataDirectory
from purgatorio.key_files import read_key, write_key
from purgatorio.nostr.keys import Signer


def operator_key(data: DataDirectory) -> Signer:
    """Read the key, or make one. The caller must be the directory's only writer."""
    if not os.path.lexists(data.operator_key):
        write_key(data.operator_key, Signer())
    return read_key(data.operator_key)
