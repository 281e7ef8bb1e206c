"""Commands to suggest, spelled so that they work when they are pasted into a shell."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from purgatorio.config import FIELDS, is_list, is_switch
from purgatorio.git.directory import DataDirectory
from purgatorio.settings import Settings


def shell_line(*words: str | Path) -> str:
    return " ".join(_quoted(str(word)) for word in words)


def own_command(settings: Settings, *words: str, groups: tuple[str, ...] = ()) -> str:
    """With `--data`, and with this run's settings in `groups`."""
    data = DataDirectory(settings.data).root
    return shell_line(*_program(), *words, "--data", data, *_flags(settings, groups))


def _program() -> list[str]:
    script, found = Path(os.path.abspath(sys.argv[0])), shutil.which("purgatorio")
    if script.name != "purgatorio":
        return [sys.executable, str(script)]
    # `./dev` puts its environment on our PATH, but not on the shell's.
    is_lent = "VIRTUAL_ENV" not in os.environ and (script.parent.parent / "pyvenv.cfg").exists()
    return ["purgatorio" if found and script.samefile(found) and not is_lent else str(script)]


def _flags(settings: Settings, groups: tuple[str, ...]) -> Iterator[str]:
    for name, field in FIELDS.items():
        flag, value = name.replace("_", "-"), getattr(settings, name)
        if field.metadata["group"] not in groups or value == field.default:
            continue
        if is_switch(name):
            yield f"--{flag}" if value else f"--no-{flag}"
        else:
            yield f"--{flag}={','.join(value) if is_list(name) else value}"


def _quoted(word: str) -> str:
    """What a terminal would obey is left to the shell to spell."""
    if word.isprintable():
        return shlex.quote(word)
    plain = (c if c.isprintable() and c not in "\\'" else _escaped(c) for c in word)
    return f"$'{''.join(plain)}'"


def _escaped(character: str) -> str:
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))
