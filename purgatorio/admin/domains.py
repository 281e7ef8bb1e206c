"""Noticing that the server runs under another domain than its repositories list."""

from collections import Counter
from dataclasses import dataclass

from purgatorio.actors.system import System
from purgatorio.admin.bans import log, records
from purgatorio.store.inspection import announcements_not_listing
from purgatorio.text import printable


@dataclass(frozen=True, slots=True)
class OtherDomain:
    repositories: int
    """Hosted ones whose announcements list neither the domain nor an alias."""
    host: str
    """The one that most of them list."""

    def __str__(self) -> str:
        host = printable(self.host)
        some = (
            "1 repository here lists"
            if self.repositories == 1
            else f"{self.repositories} repositories here list"
        )
        return (
            f"{some} another domain than this server's, such as {host};"
            f" correct --domain, or add --aliases {host}"
        )


def other_domain(system: System) -> OtherDomain | None:
    with records(system) as database:
        strays = announcements_not_listing(database, system.settings.domains)
    hosts = Counter(host for announcement in strays for host in announcement.listed_hosts)
    return OtherDomain(len(strays), hosts.most_common(1)[0][0]) if hosts else None


def warn_of_other_domains(system: System) -> None:
    if other := other_domain(system):
        log.warning("%s", other)
