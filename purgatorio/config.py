"""Reads settings from flags, then `PURGATORIO_*` variables, then a TOML file."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from purgatorio.settings import Settings, SettingsError
from purgatorio.text import printable

PREFIX = "PURGATORIO_"
FIELDS = {field.name: field for field in fields(Settings)}

_TRUTH = {"1": True, "true": True, "yes": True, "on": True}
_TRUTH |= {"0": False, "false": False, "no": False, "off": False}
_UNITS = {"": 1, "b": 1, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40}
_UNITS |= {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}


def is_switch(name: str) -> bool:
    return FIELDS[name].type in (bool, bool | None)


def is_list(name: str) -> bool:
    return isinstance(FIELDS[name].default, tuple)


def is_size(name: str) -> bool:
    return name.endswith("_bytes")


def load_settings(
    flags: Mapping[str, object], environment: Mapping[str, str], config: Path | None
) -> Settings:
    """Raises `SettingsError`, naming every setting that is unknown or wrong."""
    values: dict[str, Any] = {}
    problems, places = [], {}
    for where, name, raw in _given(flags, environment, config):
        if name not in FIELDS:
            from difflib import get_close_matches

            similar = get_close_matches(name, FIELDS, 1)
            hint = f"; did you mean {similar[0].replace('_', '-')}?" if similar else ""
            problems.append(f"{printable(where)}: no such setting{hint}")
            continue
        places[name.replace("_", "-")] = where
        try:
            values[name] = _convert(name, raw)
        except ValueError as error:
            problems.append(f"{where}: {error}, not {raw!r}")
    try:
        settings = Settings(**values)
    except SettingsError as error:
        for problem in str(error).splitlines():
            name, _, rest = problem.partition(": ")
            is_in_file = ": " in places.get(name, "")
            problems.append(f"{places[name]}: {rest}" if is_in_file else problem)
    if problems:
        raise SettingsError("\n".join(problems))
    return settings


def settings_file(flag: Path | None, environment: Mapping[str, str]) -> Path | None:
    named = environment.get(f"{PREFIX}CONFIG")
    return flag or (Path(named) if named else None)


def _given(
    flags: Mapping[str, object], environment: Mapping[str, str], config: Path | None
) -> Iterator[tuple[str, str, object]]:
    """Yield where each value stands, its setting and the value; the weakest first."""
    if config := settings_file(config, environment):
        for key, value in _read_toml(config).items():
            yield f"{config}: {key}", key.replace("-", "_"), value
    for key, value in environment.items():
        if key.startswith(PREFIX) and key != f"{PREFIX}CONFIG" and value:
            yield key, key.removeprefix(PREFIX).lower(), value
    for name, value in flags.items():
        if isinstance(value, list | tuple):  # The flag may be repeated.
            value = ",".join(value)
        if value is not None:
            yield f"--{name.replace('_', '-')}", name, value


def _read_toml(path: Path) -> dict[str, Any]:
    import tomllib  # Slow to import, and most short commands have no file.

    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise SettingsError(f"{path} is not valid TOML in UTF-8: {error}") from None


def _convert(name: str, raw: object) -> object:
    kind = FIELDS[name].type
    if is_list(name):
        parts = raw if isinstance(raw, list) else str(raw).split(",")
        if not all(isinstance(part, str) for part in parts):
            raise ValueError("expected a list of texts")
        return tuple(filter(None, map(str.strip, parts)))
    text = str(raw).strip().lower()
    if is_switch(name):
        if text not in _TRUTH:
            raise ValueError("expected true or false")
        return _TRUTH[text]
    if is_size(name):
        found = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([a-z]*)", text)
        if not found or found[2] not in _UNITS:
            raise ValueError("expected a size such as 500000, 192KiB or 2GiB")
        return int(float(found[1]) * _UNITS[found[2]])
    if kind in (int, float, float | None):
        try:
            return int(text) if kind is int else float(text)
        except ValueError:
            raise ValueError(f"expected a {'whole ' if kind is int else ''}number") from None
    if not isinstance(raw, str):
        raise ValueError("expected a text")
    return Path(os.path.expanduser(raw)) if kind is Path else raw
