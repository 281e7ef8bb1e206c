"""The examples in the docs run, and their links lead somewhere."""

import re
import subprocess
import sys

import purgatorio
from purgatorio import Origin, Released, Settings, SubmitEvent
from purgatorio.cli.demo.host import GitHost
from purgatorio.testing import FrozenSystem
from tests.support.cli import ROOT
from tests.support.events import Author
from tests.support.git import Work


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def library_example(name):
    names = {}
    exec("".join(examples("docs/library.md")), names)
    return names[name]


def test_the_readme_example_mirrors_a_repository(tmp_path):
    (example,) = examples("README.md")
    work, alice = Work(tmp_path / "work"), Author()
    with GitHost("127.0.0.2") as host:
        url = host.add("x", work.git_dir)
        events = [alice.announce("repo", url), alice.state("repo", work.commit("one"))]
        done = subprocess.run(
            [sys.executable, "-c", example.replace("hosts=False", "hosts=True")],
            input=b"not \xff JSON\n\n" + b"\n".join(event.to_json() for event in events),
            cwd=tmp_path,
            capture_output=True,
        )
    assert done.stdout.decode().splitlines()[2:] == [f"released {e.id}" for e in events], (
        done.stderr
    )


def test_the_fetcher_example_delivers(tmp_path):
    work, alice = Work(tmp_path / "work"), Author()
    state = alice.state("repo", work.commit("one"))
    fetcher = library_example("FromCache")(work.path)
    with FrozenSystem(Settings(data=tmp_path / "data"), fetcher) as kit:
        for event in (alice.announce("repo", "https://git.example/x"), state):
            kit.ask(SubmitEvent(event, Origin.FILE))
        kit.advance(0.5)
    assert Released(state, 0.5) in kit.notices


def test_the_frozen_time_example_passes(tmp_path):
    library_example("test_the_commit_is_found_by_the_second_hunt")(tmp_path)


def test_every_public_message_is_documented():
    page = (ROOT / "docs/library.md").read_text()
    modules = {name: getattr(purgatorio, name).__module__ for name in purgatorio.__all__}
    messages = [
        n
        for n, module in modules.items()
        if module in ("purgatorio.messages.requests", "purgatorio.messages.notices")
    ]
    assert messages
    assert [name for name in messages if f"`{name}" not in page] == []


def test_links_between_pages_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]

    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page, file)
