"""Taking over the old server's key."""

import os

from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import move, write_file
from purgatorio.nostr.keys import Signer
from purgatorio.private.directory import read_member_key


def adopt_key(data: DataDirectory, key: Signer) -> None:
    """The caller must be the directory's only writer."""
    path = data.operator_key
    if os.path.lexists(path):
        if (present := read_member_key(path)).pubkey != key.pubkey:
            raise PurgatorioError(
                f"{path} holds another key, {present.npub}; move it away, or leave out --key-file"
            )
        return
    try:
        draft = data.scratch() / path.name
        draft.touch(0o600)
        write_file(draft, f"{key.secret.hex()}\n".encode())
        move(draft, path)
        draft.parent.rmdir()
    except OSError as error:
        raise PurgatorioError(f"cannot write {path}: {error.strerror}") from None
