import typer

from purgatorio.cli.options import with_settings
from purgatorio.cli.why import TargetText
from purgatorio.settings import Settings


@with_settings()
def history(settings: Settings, text: TargetText) -> None:
    """List a repository's states of the last 30 days, with a command to get each back."""
    from purgatorio.cli.display.sentences import describe_history
    from purgatorio.cli.display.terminal import show
    from purgatorio.ops.control.client import ask
    from purgatorio.ops.control.commands import AskHistory
    from purgatorio.ops.explain.history import History
    from purgatorio.ops.explain.target import Target

    target = Target.parse(text)
    found = ask(settings, AskHistory(text), list[History])
    if not found:
        show([f"No repository here goes by {target}."])
        raise typer.Exit(1)
    for one in found:
        show(describe_history(one))
