"""Files that hold a secret key."""

import codecs
from pathlib import Path

from purgatorio.errors import PurgatorioError
from purgatorio.git.files import replace_file
from purgatorio.nostr.bech32 import decode
from purgatorio.nostr.keys import Signer


def read_key(path: Path) -> Signer:
    """Editors and shells add line ends and a byte order mark, and PowerShell writes UTF-16."""
    try:
        with path.open("rb") as file:
            raw = file.read(1024)
        is_wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if is_wide else "utf-8-sig").strip().lower()
        secret = decode("nsec", text) if text.startswith("nsec1") else bytes.fromhex(text)
        if len(secret) != 32:
            raise ValueError
        return Signer(secret)
    except OSError as error:
        raise PurgatorioError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise PurgatorioError(f"{path} must hold a secret key: nsec1… or 64 hex digits") from None


def write_key(path: Path, key: Signer) -> None:
    """For its owner's eyes alone. The caller must be the directory's only writer."""
    try:
        replace_file(path, f"{key.secret.hex()}\n".encode(), 0o600)
    except OSError as error:
        raise PurgatorioError(f"cannot write {path}: {error.strerror}") from None
