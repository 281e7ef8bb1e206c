"""A server learns of damage when a clone fails. A mirror has no clients, so it has to look."""

from purgatorio.admin.verify.snapshot import HOSTED, repositories_in
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.git.repository import Repository


def damaged_identifiers(data: DataDirectory) -> list[str]:
    repos = filter(None, repositories_in(data, HOSTED).values())
    return sorted({repo.identifier for repo in repos if not _is_whole(data.repository(repo))})


def _is_whole(repository: Repository) -> bool:
    try:
        repository.check_packs()
        tips = set(repository.branches_and_tags().values())
        return repository.present(tips) == tips
    except (OSError, PurgatorioError):
        return False
