"""The table of commands. A command's module is imported only when that command is given."""

import gc
import io
import sys
from importlib import import_module

import click

from purgatorio.errors import PurgatorioError
from purgatorio.text import SECRET_KEY, printable, without_secret_keys

_OBJECTS_PER_COLLECTION = 10_000
"""By default a batch of events is walked many times before it is answered."""

_COMMANDS = {
    "serve": ("serve", "Run a Nostr relay and git hosting on one port."),
    "mirror": ("mirror", "Keep verified copies of repositories."),
    "export": ("data", "Print the signed events."),
    "import": ("mirror_import", "Move a whole ngit-grasp server here."),
    "demo": ("demo", "Watch the engine at work, without a network."),
    "status": ("status", "Show what the engine is doing."),
    "why": ("explain", "Explain why an event is held, expired or was refused."),
    "retry": ("explain", "Hunt for git data now."),
    "trace": ("trace", "Follow the messages between the actors."),
    "history": ("explain", "List a repository's former states."),
    "changes": ("data", "Print the change feed."),
    "verify": ("data", "Check the data directory against its signatures."),
    "backup": ("data", "Make a consistent copy of it."),
    "repos": ("data", "List the repositories and what each uses."),
    "ban": ("bans", "Hide a key, an event or a repository."),
    "unban": ("bans", "Bring it back."),
    "bans": ("bans", "List what is banned."),
    "purge": ("bans", "Ban something, and destroy it."),
    "reload": ("controls", "Have the server read its settings file again."),
    "token": ("controls", "Let browsers, CI and Prometheus read a private server."),
}
"""Each with the module that has it, and its line in `--help`."""


class _App(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        # What is imported is never garbage, but every collection, and the exit, would walk it.
        gc.disable()
        module = import_module(f"purgatorio.cli.{_COMMANDS[name][0]}")
        gc.freeze()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        gc.enable()
        command: click.Command = getattr(module, "import_" if name == "import" else name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # Click would exit with 1, which has other meanings here.
            sys.exit(130)
        except click.UsageError as error:
            if SECRET_KEY.search(message := error.format_message()):
                raise click.UsageError(without_secret_keys(message), error.ctx) from None
            raise


@click.group(cls=_App, context_settings={"max_content_width": 100})
@click.version_option(package_name="purgatorio", message="%(prog)s %(version)s")
def app() -> None:
    """Git hosting over Nostr: holds signed events until their commits arrive."""


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="purgatorio")
    except PurgatorioError as error:
        for line in without_secret_keys(str(error)).splitlines():
            print(f"purgatorio: {printable(line, 2000)}", file=sys.stderr)
        sys.exit(2)
