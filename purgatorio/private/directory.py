"""A data directory remembers that it is private, so that a forgotten flag exposes nothing."""

import codecs
from pathlib import Path

from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import sync_directory
from purgatorio.nostr.bech32 import decode
from purgatorio.nostr.keys import Signer
from purgatorio.settings import Settings, SettingsError


def check_servable(settings: Settings) -> None:
    if settings.private and not settings.members:
        raise SettingsError("private: needs members")
    if settings.private is None and DataDirectory(settings.data).is_private:
        raise SettingsError(
            f"{settings.data} holds private repositories; serve it with --private and --members,"
            " or let everybody read it with --no-private"
        )


def remember_privacy(settings: Settings) -> None:
    """The caller must be the directory's only writer."""
    data = DataDirectory(settings.data)
    if bool(settings.private) == data.is_private:
        return
    try:
        if settings.private:
            data.private_mark.touch()
        else:
            data.private_mark.unlink()
        sync_directory(data.root)
    except OSError as error:
        raise PurgatorioError(f"cannot change {data.private_mark}: {error.strerror}") from None


def read_member_key(path: Path) -> Signer:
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
