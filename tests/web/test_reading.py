"""Reading a project: its files, its history and its discussions."""

import os
import re
import signal
from pathlib import Path

import pytest

from purgatorio import RepoAddress
from purgatorio.web.links import Links
from tests.web.conftest import links_on, page_with, text_of
from tests.web.project import FILES, ODD_NAMES, PERSIAN
from tests.web.reader import soup_of

HARMLESS = ("alt", "class", "dir", "id", "loading", "rel")


@pytest.fixture
def get(site):
    return lambda rest: site.server.get(f"{site.paths.served}/{rest}")


def test_each_page_says_what_it_is_for(site, get):
    tip = site.tip[:10]
    for rest, pattern in {
        "tree/main": "docs odd src binary 3 bytes .* README.md Use of the sky",
        "tree/a/topic/src": "a/topic / src .* sky.py",
        "tree/v1.9/src/sky.py": r"3 lines .* 1 # <b>\\u202e 2 def brightest",
        "tree/main/README.md?plain=1": "1 # Use",
        "tree/HEAD/src": "main / src .* sky.py",
        "tree/main/empty": "This file is empty",
        "tree/main/binary": "This file is binary. Download it",
        "tree/main/huge.txt": "too large to show. Download it",
        "tree/main/shortcut": "A symbolic link to ../elsewhere",
        "tree/main/vendored": "Another repository, at the commit 4444",
        "log": f"Change src/sky.py Test .* {tip} Begin",
        "log/main/empty": "Browse Begin",
        f"commit/{site.tip}": r"1 file changed: .* 3 - return 'Sirius' 3 \+ return 'Vega'",
        "branches": f"main default .* a/topic .* {tip}",
        "tags": "v1.10 .* v1.10-rc1 .* v1.9 ",
        "releases": "Pull requests 1.10 .* Browse its files Brighter stars.tar 2 KiB Source at",
        "issues": f"1 open 1 closed {PERSIAN} באג .* 1 comment Open",
        "issues?status=closed": "Too dim .* Resolved",
        f"issues/{site.talk.issue.id}": "It breaks Ada <b> npub1.* maintainer .* Does it.* It does",
        f"issues/{site.talk.issue.id[:8]}": "It breaks",
        "pulls": "2 open 0 closed 1 held Add north .* Change north Patch by",
        f"pulls/{site.talk.patch.id}": r"Change north .* \+Polaris",
        f"pulls/{site.talk.request.id}": r"1 commit .* Change north .* 1 file changed.* \+Polaris",
    }.items():
        response = get(rest)
        assert response.status == 200 and re.search(pattern, text_of(response)), rest
    assert b'<span class="k">def</span>' in get("tree/main/src/sky.py").data


def test_oddly_named_files_are_reached_by_their_links(site, get):
    links = [link for link in links_on(get("tree/main/odd")) if "/tree/main/odd/" in link]
    found = {site.server.get(link.replace("/tree/", "/raw/")).data.decode() for link in links}
    assert found == {f"Odd file {number}" for number in range(len(ODD_NAMES))}
    assert {site.server.get(link).status for link in links} == {200}


def test_a_raw_file_is_an_image_plain_text_or_a_download(get):
    for name, media_type in {
        "page.html": "text/plain; charset=utf-8",
        "docs/chart.svg": "image/svg+xml",
        "binary": "application/octet-stream",
    }.items():
        response = get(f"raw/main/{name}")
        assert response.data.decode() == FILES[name]
        assert response.getheader("Content-Type") == media_type
        assert response.getheader("X-Content-Type-Options") == "nosniff"
        assert "sandbox" in response.getheader("Content-Security-Policy")


def test_markdown_brings_no_script_style_or_outside_request(site, get):
    elements = soup_of(get("tree/main/hostile.md")).select(".prose *")
    assert {one.name for one in elements} == {"p", "a", "img"}
    assert {name for one in elements for name in one.attrs} <= {*HARMLESS, "href", "src"}
    assert not any(one.get("class") for one in elements)
    assert [one["id"] for one in elements if one.get("id")] == ["md-clone"]
    assert [one["src"] for one in elements if one.get("src")] == [
        f"{site.paths.served}/raw/main/metrics"
    ]
    links = [one["href"] for one in elements if one.get("href")]
    assert [link for link in links if "127.0.0.3" not in link] == [
        f"{site.paths.served}/tree/main/metrics"
    ]


def test_a_strangers_commit_shows_only_under_a_pull_request_and_is_marked(site, get):
    assert "It is on no branch or tag" in text_of(get(f"tree/{site.talk.proposed}/north"))
    assert "It is on no branch or tag" not in text_of(get(f"tree/{site.tip}"))
    for section in ("tree", "commit", "log", "raw"):
        assert get(f"{section}/{site.talk.unclaimed}").status == 404


def test_what_a_repository_lacks_is_named(site, get):
    for rest in (
        *("nothing", "tree/nothing", "tree/main/nothing", "tree/--all", "tree/main/%00", "raw"),
        *("tree/main/%2e%2e/x", "log/main/nothing", "log?page=2", "tags?page=x", "tags/x"),
        *(f"commit/{'5' * 40}", "issues/1", f"pulls/{site.request.id}", "raw/main/vendored"),
        f"issues/{site.talk.issue.id[:7]}",
    ):
        response = get(rest)
        assert response.status == 404 and "Not found" in text_of(response), rest
    assert "main/nothing There is no such file" in text_of(get("tree/main/nothing"))
    assert site.server.get(f"{site.paths.odd}/issues/{site.talk.issue.id}").status == 404


def test_pages_come_back_after_their_process_is_killed(site, get):
    get("tags")
    threads = Path(f"/proc/{site.server.process.pid}/task")
    children = (pid for one in threads.glob("*/children") for pid in one.read_text().split())
    (builder,) = (p for p in children if b"web.repo" in Path(f"/proc/{p}/cmdline").read_bytes())
    os.kill(int(builder), signal.SIGKILL)
    assert page_with(site.server, f"{site.paths.served}/tags", "v1.9").status == 200


def test_links_carry_the_path_that_the_server_is_under():
    repo = RepoAddress("a" * 64, "x")
    assert Links("/git")(q="a b") == "/git/?q=a+b"
    assert Links("/git")(repo, "tree", "main", "a?") == f"/git{repo.url_path}/tree/main/a%3F"
