from purgatorio.cli.options import command, json_switch
from purgatorio.settings import Settings


@command()
@json_switch
def repos(settings: Settings, as_json: bool) -> None:
    """List the repositories and what each uses, the largest first."""
    from purgatorio.admin.control.client import existing, explained
    from purgatorio.admin.inventory import inventory
    from purgatorio.cli.display.admin import list_repositories
    from purgatorio.cli.display.terminal import show, show_json

    data = existing(settings)
    with explained(data):
        found = inventory(data)
    if as_json:
        show_json({"repos": found})
    else:
        show(list_repositories(found))
