"""What all commands share: a flag for each of their settings."""

import inspect
import os
from collections import defaultdict
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from purgatorio.config import load_settings, settings_file
from purgatorio.logs import configure_logging
from purgatorio.setting_types import Switch, Texts
from purgatorio.settings import GENERAL, SETTINGS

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
                about = SETTINGS.get(option.name or "")
                sections[about.group if about else "Options"].append(row)
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def command(*groups: str) -> Callable[[Callable[..., None]], click.Command]:
    """The function's first parameter receives the `Settings`; the rest are its own options.

    The name of a single setting may stand among the groups.
    """
    names = [
        name
        for name, about in SETTINGS.items()
        if name in groups or about.group in (GENERAL, *groups)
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
    about = SETTINGS[name]
    return "" if about.default is None else about.type.show(about.default)


def _flag(name: str) -> click.Option:
    about, flag = SETTINGS[name], name.replace("_", "-")
    is_off = about.default is False
    default = "" if is_off else default_of(name)
    text = about.meaning + (f" Default: {default}" if default else "")
    if isinstance(about.type, Switch):
        names = f"--{flag}" if is_off else f"--{flag}/--no-{flag}"
        return click.Option([names], is_flag=True, default=None, help=text)
    is_list = isinstance(about.type, Texts)
    return click.Option([f"--{flag}"], multiple=is_list, metavar=about.type.metavar, help=text)
