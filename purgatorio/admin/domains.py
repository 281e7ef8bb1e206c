"""Noticing that the server runs under another domain than its repositories list."""

from collections import Counter

from purgatorio.actors.system import System
from purgatorio.admin.bans import log
from purgatorio.admin.other_domain import OtherDomain
from purgatorio.store.inspection import announcements_not_listing


def other_domain(system: System) -> OtherDomain | None:
    with system.reading() as database:
        strays = announcements_not_listing(database, system.settings.domains)
    hosts = Counter(host for announcement in strays for host in announcement.listed_hosts)
    return OtherDomain(len(strays), hosts.most_common(1)[0][0]) if hosts else None


def warn_of_other_domains(system: System) -> None:
    if other := other_domain(system):
        log.warning("%s", other)
