import typer

from purgatorio.cli.options import with_settings
from purgatorio.cli.why import TargetText
from purgatorio.settings import FETCHING, POLICY, STORAGE, Settings


@with_settings(FETCHING, STORAGE, POLICY)
def retry(settings: Settings, text: TargetText) -> None:
    """Hunt for git data now, reviving what has expired. A running server uses its own settings."""
    from purgatorio.ops.client import ask
    from purgatorio.ops.commands import Retry
    from purgatorio.ops.display import describe_retry
    from purgatorio.ops.retry import Retried
    from purgatorio.ops.target import Target
    from purgatorio.ops.terminal import show

    target = Target.parse(text)
    retried = ask(settings, Retry(target), Retried)
    if retried.revivals or retried.hunted:
        show(describe_retry(retried))
    else:
        show([f"There is nothing to retry: {target} is not held, and did not expire lately."])
    raise typer.Exit(0 if retried.went_well else 1)
