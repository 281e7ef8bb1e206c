"""Gives a command a flag for each of its settings."""

import inspect
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from purgatorio.config import FIELDS, is_list, is_size, is_switch, load_settings
from purgatorio.logs import configure_logging
from purgatorio.settings import GENERAL
from purgatorio.text import size

Command = Callable[..., None]

READ_AGAIN = "read_again"
"""A parameter of this name receives a function that loads the settings anew."""

AsJson = Annotated[bool, typer.Option("--json", metavar="", help="Print one JSON object.")]
AuthKeyFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A member's secret key, to read a private server."),
]

_CONFIG = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="A TOML settings file.", rich_help_panel=GENERAL),
]


def with_settings(*groups: str) -> Callable[[Command], Command]:
    """The command's first parameter receives the `Settings`; the rest are its own options."""
    names = [
        name for name, field in FIELDS.items() if field.metadata["group"] in (GENERAL, *groups)
    ]

    def decorate(command: Command) -> Command:
        def run(config: Path | None, **arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in names}
            settings = load_settings(flags, os.environ, config)
            configure_logging(settings)
            if READ_AGAIN in parameters_of:
                arguments[READ_AGAIN] = partial(load_settings, flags, os.environ, config)
            command(settings, **arguments)

        parameters_of = inspect.signature(command).parameters
        own = [one for one in parameters_of.values() if one.name != READ_AGAIN][1:]
        parameters = [*own, _keyword("config", _CONFIG), *(_keyword(n, _flag(n)) for n in names)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run.__name__, run.__doc__ = command.__name__, command.__doc__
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


def _keyword(name: str, annotation: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=None, annotation=annotation)


def _flag(name: str) -> Any:
    field, flag = FIELDS[name], name.replace("_", "-")
    default = "" if field.default is False else default_of(name)
    text = field.metadata["help"].replace("[", r"\[") + (f" Default: {default}" if default else "")
    about = {"help": text, "rich_help_panel": field.metadata["group"], "show_default": False}
    if is_switch(name):
        names = f"--{flag}" if field.default is False else f"--{flag}/--no-{flag}"
        return Annotated[bool | None, typer.Option(names, metavar="", **about)]
    if is_list(name):
        return Annotated[list[str] | None, typer.Option(f"--{flag}", metavar="LIST", **about)]
    metavars: dict[object, str] = {int: "N", float: "SECONDS", Path: "DIR"}
    metavar = "SIZE" if is_size(name) else metavars.get(field.type, "TEXT")
    return Annotated[str | None, typer.Option(f"--{flag}", metavar=metavar, **about)]
