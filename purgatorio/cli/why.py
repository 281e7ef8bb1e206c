import sys

import click

from purgatorio.cli.options import command, json_switch
from purgatorio.settings import Settings

target_argument = click.argument(
    "text", metavar="TARGET", help="An event id, an identifier or NPUB/IDENTIFIER."
)


@command()
@target_argument
@json_switch
def why(settings: Settings, text: str, as_json: bool) -> None:
    """Explain why an event is held, or why it expired or was refused."""
    from purgatorio.admin.control.client import ask
    from purgatorio.admin.control.commands import AskWhy
    from purgatorio.admin.explain.target import Target
    from purgatorio.admin.explain.why import Why
    from purgatorio.cli.display.sentences import describe_why
    from purgatorio.cli.display.terminal import show, show_json

    target = Target.parse(text)
    answer = ask(settings, AskWhy(text), Why)
    if as_json:
        show_json(answer)
    elif answer.is_empty:
        show([f"Nothing is known of {target}: it is not served or held, and did not leave lately."])
    else:
        show(describe_why(answer))
    sys.exit(1 if answer.is_empty else 0)
