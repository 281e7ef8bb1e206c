import sys

from purgatorio.cli.options import command, json_switch, switch
from purgatorio.settings import FETCHING, STORAGE, Settings


@command(FETCHING, STORAGE)
@json_switch
@switch("--repair", "mend", help="Realign refs, and fetch what is missing.")
def verify(settings: Settings, as_json: bool, mend: bool) -> None:
    """Check signatures, authority, refs and history. Exits with 1 on any difference."""
    from purgatorio.admin.control.client import existing, explained
    from purgatorio.admin.verify.audit import audit
    from purgatorio.admin.verify.repair import repair
    from purgatorio.cli.display.sentences import describe_audit
    from purgatorio.cli.display.terminal import show, show_json

    data = existing(settings)
    with explained(data):
        before = audit(data)
        after = repair(settings, before) if mend else before
    left = after.differences
    repaired = sorted(set(before.differences) - set(left))
    if as_json:
        counts = {"events": after.events, "repositories": len(after.layouts)}
        show_json(counts | {"differences": left, "repaired": repaired})
    else:
        show(describe_audit(after, repaired if mend else None))
    sys.exit(1 if left else 0)
