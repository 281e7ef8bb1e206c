import sys

from purgatorio.cli.options import command
from purgatorio.cli.why import target_argument
from purgatorio.settings import FETCHING, POLICY, STORAGE, Settings


@command(FETCHING, STORAGE, POLICY)
@target_argument
def retry(settings: Settings, text: str) -> None:
    """Hunt for git data now, reviving what has expired. A running engine uses its own settings."""
    from purgatorio.admin.control.client import ask
    from purgatorio.admin.control.commands import Retry
    from purgatorio.admin.control.retry import Retried
    from purgatorio.admin.explain.target import Target
    from purgatorio.cli.display.sentences import describe_retry
    from purgatorio.cli.display.terminal import show

    target = Target.parse(text)
    retried = ask(settings, Retry(text), Retried)
    if retried.revivals or retried.hunted:
        show(describe_retry(retried))
    else:
        show([f"There is nothing to retry: {target} is not held, and did not expire lately."])
    sys.exit(0 if retried.went_well else 1)
