"""The server's own key."""

import os

from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import sync_directory
from purgatorio.nostr.keys import Signer
from purgatorio.private.directory import read_member_key


def operator_key(data: DataDirectory) -> Signer:
    """Read the key, or make one. The caller must be the directory's only writer."""
    path = data.operator_key
    try:
        if not path.exists():
            draft = path.with_suffix(".draft")
            draft.unlink(missing_ok=True)
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                print(Signer().secret.hex(), file=file, flush=True)
                os.fsync(file.fileno())
            draft.replace(path)
            sync_directory(data.root)
    except OSError as error:
        raise PurgatorioError(f"cannot use {path}: {error.strerror}") from None
    return read_member_key(path)
