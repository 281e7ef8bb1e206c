"""The engine's end of `purgatorio trace`: which of its messages concern a target."""

from collections.abc import Iterable, Iterator

from purgatorio.actors.system import System
from purgatorio.admin.explain.target import Target
from purgatorio.errors import PurgatorioError
from purgatorio.messages.reports import Traced
from purgatorio.messages.requests import Explain


def concerning(system: System, text: str, messages: Iterable[Traced]) -> Iterator[Traced]:
    """Hunts are by identifier, so a repository or an event stands for its identifier."""
    target = Target.parse(text).completed(system)
    if target.wider:
        raise PurgatorioError("trace follows an identifier, a repository, an event or a domain")
    identifiers = {target.name, *(one.identifier for one in system.ask(Explain(target.name, 1)))}

    def concerns(message: Traced) -> bool:
        if message.event == target.name and message.identifier:  # It has only now arrived.
            identifiers.add(message.identifier)
        is_named = message.event == target.name or message.domain == target.name.lower()
        return is_named or message.identifier in identifiers

    return filter(concerns, messages)
