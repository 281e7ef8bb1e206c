"""Read tokens: passwords with which browsers, CI and Prometheus read a private server.

Each is a file that is named after the secret's hash. A server looks for that file with every
request, so nobody needs to tell it of a change. A secret is random and long, so a plain SHA-256
cannot be searched backwards.
"""

import hashlib
import os
import re
import secrets
import time
from pathlib import Path

import msgspec

from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import replace_file, sync_directory
from purgatorio.nostr.event import is_hex32

_NAME = re.compile(r"\w[\w.@ -]{0,63}")


class Token(msgspec.Struct, frozen=True):
    name: str
    added_at: int


class Tokens:
    def __init__(self, data: DataDirectory) -> None:
        self._folder = data.root / "tokens"

    def file_of(self, secret: str) -> Path:
        """The secret is valid for as long as this file exists."""
        return self._folder / hashlib.sha256(secret.encode()).hexdigest()

    def listed(self) -> list[Token]:
        return sorted(map(_read, self._files()), key=lambda token: token.name)

    def add(self, name: str) -> str:
        """Return the secret."""
        if not _NAME.fullmatch(name) or name != name.strip():
            raise PurgatorioError(
                "a token's name has up to 64 letters, digits, spaces and . _ - @,"
                " and starts with a letter or a digit"
            )
        if any(token.name == name for token in self.listed()):
            raise PurgatorioError(f"there is a token named {name} already; revoke that one first")
        secret = f"purgatorio_{secrets.token_hex(24)}"
        self._write(self.file_of(secret).name, msgspec.json.encode(Token(name, int(time.time()))))
        return secret

    def revoke(self, name: str) -> None:
        files = [file for file in self._files() if _read(file).name == name]
        if not files:
            raise PurgatorioError(f"no token is named {name}; `purgatorio token list` shows all")
        self._remove(files)

    def copy_to(self, target: "Tokens") -> None:
        """What has been revoked since an earlier copy goes there too."""
        ours = {file.name: file.read_bytes() for file in self._files()}
        target._remove([file for file in target._files() if file.name not in ours])
        for name, content in ours.items():
            target._write(name, content)

    def _files(self) -> list[Path]:
        if not self._folder.exists():
            return []
        return [file for file in self._folder.iterdir() if is_hex32(file.name)]

    def _write(self, name: str, content: bytes) -> None:
        self._folder.mkdir(exist_ok=True)
        sync_directory(self._folder.parent)
        replace_file(self._folder / name, content)

    def _remove(self, files: list[Path]) -> None:
        for file in files:
            file.unlink(missing_ok=True)
            sync_directory(self._folder)


def is_valid(file: Path) -> bool:
    """One that the server may not look at is not."""
    return os.path.exists(file)


def _read(file: Path) -> Token:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Token)
    except ValueError:  # A damaged file still lets its secret in, so it must stay revocable.
        return Token(f"damaged-{file.name[:8]}", 0)
