"""Run as a module, this rewrites the tables of docs/settings.md."""

import re
from itertools import groupby

from purgatorio.cli.options import default_of
from purgatorio.config import FIELDS, is_list, is_size, is_switch, load_settings
from purgatorio.settings import GIB, LIVE, Settings
from tests.support.cli import ROOT

PAGE = ROOT / "docs" / "settings.md"


def type_of(name):
    for word, applies in (("switch", is_switch), ("list", is_list), ("size", is_size)):
        if applies(name):
            return word
    if name.endswith("_days"):
        return "days"
    return {int: "number", float: "seconds"}.get(FIELDS[name].type, "text")


def expected_page():
    lines = [PAGE.read_text().partition("-->")[0] + "-->"]
    for group, fields in groupby(FIELDS.values(), lambda field: field.metadata["group"]):
        lines += ["", f"## {group}", "", "| Setting | Type | Default | Meaning |"]
        lines.append("|---|---|---|---|")
        for field in fields:
            name, default = field.name.replace("_", "-"), default_of(field.name)
            mark = "↻" if field.name in LIVE else ""
            cells = f"`{name}`{mark}", type_of(field.name), default and f"`{default}`"
            lines.append(f"| {' | '.join(cells)} | {field.metadata['help']} |")
    return "\n".join(lines) + "\n"


def test_the_page_matches_the_code():
    assert PAGE.read_text() == expected_page(), "run: python -m tests.web.test_settings_page"


def test_typing_in_the_listed_defaults_changes_nothing():
    listed = re.findall(r"^\| `([a-z-]+)`↻? \| \w+ \| `(.+?)` \|", PAGE.read_text(), re.MULTILINE)
    assert len(listed) > len(FIELDS) / 2
    flags = {name.replace("-", "_"): default for name, default in listed}
    assert load_settings(flags, {}, None) == Settings()


def test_the_example_file_is_understood(tmp_path):
    config = tmp_path / "example.toml"
    config.write_text(re.search(r"```toml\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    settings = load_settings({}, {}, config)
    assert settings.max_repo_bytes == 2 * GIB
    assert settings.limits_for("github.com") == (2, 30)


if __name__ == "__main__":
    PAGE.write_text(expected_page())
