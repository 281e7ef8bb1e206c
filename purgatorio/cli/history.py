import sys

from purgatorio.cli.options import command
from purgatorio.cli.why import target_argument
from purgatorio.settings import Settings


@command()
@target_argument
def history(settings: Settings, text: str) -> None:
    """List a repository's states of the last 30 days. A command gets each back."""
    from purgatorio.admin.control.client import ask
    from purgatorio.admin.control.commands import AskHistory
    from purgatorio.admin.explain.history import History
    from purgatorio.admin.explain.target import Target
    from purgatorio.cli.display.sentences import describe_history
    from purgatorio.cli.display.terminal import show

    target = Target.parse(text)
    found = ask(settings, AskHistory(text), list[History])
    if not found:
        show([f"No repository here goes by {target}."])
        sys.exit(1)
    for one in found:
        show(describe_history(one))
