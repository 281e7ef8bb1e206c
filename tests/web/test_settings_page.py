"""Run as a module, this rewrites the tables of docs/settings.md."""

import re
from itertools import groupby

from purgatorio.cli.options import default_of
from purgatorio.config import load_settings
from purgatorio.settings import GIB, LIVE, SETTINGS, Settings
from tests.support.cli import ROOT

PAGE = ROOT / "docs" / "settings.md"


def expected_page():
    lines = [PAGE.read_text().partition("-->")[0] + "-->"]
    for group, names in groupby(SETTINGS, lambda name: SETTINGS[name].group):
        lines += ["", f"## {group}", "", "| Setting | Type | Default | Meaning |"]
        lines.append("|---|---|---|---|")
        for name in names:
            about, default = SETTINGS[name], default_of(name)
            flag = f"`{name.replace('_', '-')}`" + ("↻" if name in LIVE else "")
            cells = flag, about.type.name, default and f"`{default}`", about.meaning
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def test_the_page_matches_the_code():
    assert PAGE.read_text() == expected_page(), "run: python -m tests.web.test_settings_page"


def test_typing_in_the_listed_defaults_changes_nothing():
    listed = re.findall(r"^\| `([a-z-]+)`↻? \| \w+ \| `(.+?)` \|", PAGE.read_text(), re.MULTILINE)
    assert len(listed) > len(SETTINGS) / 2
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
