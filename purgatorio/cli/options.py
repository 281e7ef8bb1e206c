"""What all commands share: a flag for each of their settings."""

import inspect
import os
from collections import defaultdict
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from purgatorio.config import FIELDS, is_list, is_size, is_switch, load_settings, settings_file
from purgatorio.logs import configure_logging
from purgatorio.settings import GENERAL
from purgatorio.text import size

READ_AGAIN = "read_again"
"""A parameter of this name receives a function that loads the settings anew."""

switch = partial(click.option, is_flag=True)
json_switch = switch("--json", "as_json", help="Print one JSON object.")
auth_key_option = click.option(
    "--auth-key-file",
    type=Path,
    metavar="FILE",
    help="A member's secret key, to read a private server.",
)


class _Sectioned(click.Command):
    """Its help lists the settings by group."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                field = FIELDS.get(option.name or "")
                sections[field.metadata["group"] if field else "Options"].append(row)
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def command(*groups: str) -> Callable[[Callable[..., None]], click.Command]:
    """The function's first parameter receives the `Settings`; the rest are its own options.

    The name of a single setting may stand among the groups.
    """
    names = [
        name
        for name, field in FIELDS.items()
        if name in groups or field.metadata["group"] in (GENERAL, *groups)
    ]

    def decorate(function: Callable[..., None]) -> click.Command:
        @click.command(function.__name__.rstrip("_"), cls=_Sectioned)
        @click.option("--config", type=Path, metavar="FILE", help="A TOML settings file.")
        @wraps(function)
        def run(config: Path | None, **arguments: Any) -> None:
            flags = {name: value for name in names if (value := arguments.pop(name)) != ()}
            settings = load_settings(flags, os.environ, config)
            configure_logging(settings)
            wanted = inspect.signature(function).parameters
            if "config" in wanted:
                arguments["config"] = settings_file(config, os.environ)
            if READ_AGAIN in wanted:
                arguments[READ_AGAIN] = partial(load_settings, flags, os.environ, config)
            function(settings, **arguments)

        run.params += map(_flag, names)
        return run

    return decorate


def default_of(name: str) -> str:
    """A setting's default as a user would type it; empty if there is none."""
    default: Any = FIELDS[name].default
    if default is None or default == ():
        return ""
    if is_switch(name):
        return str(default).lower()
    if is_size(name) and default >= 1024:
        return size(default).replace(" ", "")
    return f"{default:g}" if isinstance(default, float) else str(default)


def _flag(name: str) -> click.Option:
    field, flag = FIELDS[name], name.replace("_", "-")
    default = "" if field.default is False else default_of(name)
    text = field.metadata["help"] + (f" Default: {default}" if default else "")
    if is_switch(name):
        names = f"--{flag}" if field.default is False else f"--{flag}/--no-{flag}"
        return click.Option([names], is_flag=True, default=None, help=text)
    if is_list(name):
        return click.Option([f"--{flag}"], multiple=True, metavar="LIST", help=text)
    metavars: dict[object, str] = {int: "N", float: "SECONDS", float | None: "N", Path: "DIR"}
    metavar = "SIZE" if is_size(name) else metavars.get(field.type, "TEXT")
    return click.Option([f"--{flag}"], metavar=metavar, help=text)
