"""Reads settings from flags, then `PURGATORIO_*` variables, then a TOML file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from purgatorio.settings import SETTINGS, Settings, SettingsError
from purgatorio.text import printable

PREFIX = "PURGATORIO_"


def load_settings(
    flags: Mapping[str, object], environment: Mapping[str, str], config: Path | None
) -> Settings:
    """Raises `SettingsError`, naming every setting that is unknown or wrong."""
    values: dict[str, Any] = {}
    problems, places = [], {}
    for where, name, raw in _given(flags, environment, config):
        if name not in SETTINGS:
            from difflib import get_close_matches

            similar = get_close_matches(name.removeprefix("no_"), SETTINGS, 1)
            hint = f"; did you mean {similar[0].replace('_', '-')}?" if similar else ""
            problems.append(f"{printable(where)}: no such setting{hint}")
            continue
        places[name.replace("_", "-")] = where
        try:
            values[name] = SETTINGS[name].type.read(raw)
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
