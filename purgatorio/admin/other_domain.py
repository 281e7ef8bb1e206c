"""The finding of `domains.py`, apart so that showing it takes no engine."""

from dataclasses import dataclass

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
