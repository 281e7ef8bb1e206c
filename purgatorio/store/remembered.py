"""A data directory remembers that it is private, so that a forgotten flag exposes nothing."""

from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import sync_directory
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
