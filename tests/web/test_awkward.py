"""Repositories with the files, names and dates that real ones have."""

import io
import os
import re
import subprocess
import tarfile
import zipfile
from contextlib import closing
from http.client import HTTPConnection, IncompleteRead

import pytest

from tests.support.cli import purgatorio
from tests.support.events import Author
from tests.support.git import ENV, Work
from tests.support.server import wait_for
from tests.web.reader import crawl, diffs_on, soup_of, texts

NAMES = ("größe.txt", "plan b/a b.txt", 'say "hi"\\', os.fsdecode(b"latin-\xe9"), ":(glob)*")


def commit(work, files, message="Change", at=None):
    """None deletes a file."""
    for name, content in files.items():
        (work.path / name).parent.mkdir(exist_ok=True)
        if content is None:
            (work.path / name).unlink()
        else:
            (work.path / name).write_bytes(content)
    work.git("add", "--all")
    dated = ENV | ({"GIT_COMMITTER_DATE": f"{at} +0000"} if at else {})
    subprocess.run(["git", "commit", "-qm", message], cwd=work.path, env=dated, check=True)
    return work.git("rev-parse", "HEAD")


def hosted(server, work):
    """Return a function that gets one of its pages."""
    server.host_repository(owner := Author(), "x", work)

    def get(rest=""):
        return server.get(f"{get.path}/{rest}")

    get.owner, get.path = owner, server.path(owner, "x")
    return get


@pytest.fixture(scope="module")
def get(server, tmp_path_factory):
    work, now = Work(tmp_path_factory.mktemp("awkward") / "work"), 1_700_000_000
    for number in range(5):
        commit(work, {"clock": b"%d" % number}, at=now + 3600 + number)
    for number in range(7):
        commit(work, {"clock": b"late %d" % number}, at=now + number)
    first = {"latin": b"caf\xe9\n", "recoded": b"caf\xe9\n", "ends": b"a\r\n", "gone/file": b"x"}
    commit(work, first | {"wide": "héllo\n".encode("utf-16"), "link": b"x\n"})
    (work.path / "link").unlink()
    (work.path / "link").symlink_to("latin")
    second = {"latin": b"caf\xe8\n", "recoded": "café\n".encode(), "ends": b"a\n"}
    commit(work, second | dict.fromkeys(NAMES, b"odd\n") | {"gone/file": None})
    work.git("tag", "--annotate", "--message", "Recoded", "recoded")
    work.git("tag", "of-a-file", "HEAD:latin")
    work.git("tag", "--annotate", "--message", "A tree", "of-a-tree", "HEAD^{tree}")
    work.git("branch", "recoded/plan", "HEAD~9")
    work.git("branch", work.git("rev-parse", "HEAD"), "HEAD~9")
    work.git("switch", "--quiet", "--create", "locked")
    commit(work, {"a.lock": b"line\n" * 10_001, "z": b"one\n"})
    get = hosted(server, work)
    get.work = work
    return get


def test_no_page_links_to_nothing(server, get):
    skip = re.compile(r"/(tree|log)/([0-9a-f]{40}|refs/heads/|recoded/plan|locked)[^/]*/|^/$|\?q=")
    paths = crawl(server, get.path, skip.search)
    assert len([path for path in paths if re.search("/commit/[0-9a-f]{40}$", path)]) == 15


def test_older_encodings_are_readable(get):
    for name, text in (("latin", "cafè\n"), ("wide", "héllo\n"), ("recoded", "café\n")):
        assert soup_of(get(f"tree/main/{name}")).select_one("#L1").text == f"1{text}"
        raw = get(f"raw/main/{name}")
        assert raw.data.decode(raw.headers.get_content_charset()).lstrip("\ufeff") == text


def test_a_diff_has_the_real_names_and_bytes_that_differ_look_different(get):
    page = soup_of(get("commit/main"))
    assert {*NAMES[:3], NAMES[4]} < diffs_on(page).keys()
    assert diffs_on(page)["link"] == [1, 1]
    changed = {
        texts(file, "summary bdi")[0]: texts(file, ".diff .removed, .diff .added")
        for file in page.select("details")
    }
    assert changed["latin"] == ["1-café", "1+cafè"]
    assert changed["recoded"] == ["1-café", "1+cafÃ©"]
    assert changed["ends"] == [r"1-a\r", "1+a"]


def test_a_tag_shows_the_id_of_its_commit(get):
    assert texts(soup_of(get("tags")), "a.mono") == [get.work.git("rev-parse", "main")[:10]]


def test_a_change_without_lines_says_what_it_is(server, work):
    commit(work, {"README": None, "moved": b"Hello", "image": b"\0"})
    page = soup_of(hosted(server, work)("commit/main"))
    assert texts(page, ".files li") == ["image binary", "README → moved +0 \N{MINUS SIGN}0"]
    assert texts(page, "summary .pill") == ["added", "binary", "same content"]


def test_a_patch_shows_what_its_commit_does(server, get):
    mail = subprocess.check_output(
        ["git", "format-patch", "-1", "--stdout", "main"], cwd=get.work.path, env=ENV
    ).decode(errors="replace")
    tags = ("a", get.owner.coordinate("x")), ("t", "root")
    whole, cut = (Author().event(1617, *tags, content=text) for text in (mail, mail[:-60]))
    broken = Author().event(1617, *tags, content="diff --git a/x b/x\n@@ -1,9 +1 @@\n-kept\n")
    server.publish(whole, cut, broken)
    from_patch, from_commit = (
        diffs_on(soup_of(get(p))) for p in (f"pulls/{whole.id}", "commit/main")
    )
    assert from_patch | {"link": None} == from_commit | {"link": None}  # That has two parts.
    assert get(f"pulls/{cut.id}").status == 200
    assert re.search("malformed.*-kept", soup_of(get(f"pulls/{broken.id}")).text, re.DOTALL)


def test_only_the_large_file_of_a_commit_is_folded(server, get):
    page = soup_of(get("commit/locked"))
    assert texts(page, ".files a") == ["a.lock", "z"] and diffs_on(page) == {"z": [1, 0]}
    alone = server.get(page.select_one(".files a")["href"].partition("#")[0])
    assert alone.data.count(b'class="added"') == 10_001


def test_short_ids_deleted_files_and_ranges_of_lines_have_pages(get):
    for short in texts(soup_of(get("log/main")), ".lines code")[-2:]:
        assert get(f"commit/{short}").status == get(f"tree/{short.upper()}/clock").status == 200
    assert len(soup_of(get("log/main/gone/file")).select(".lines li")) == 2
    assert texts(soup_of(get("tree/main/latin?lines=1-5")), ".marked") == ["1cafè"]


@pytest.mark.parametrize(
    ("files", "shown"),
    [
        ({"ReadMe.RDoc": b"Found"}, "ReadMe.RDoc"),
        ({"README.de.md": b"No", "readme.MKD": b"Found", "README.png": b""}, "readme.MKD"),
        ({".github/README.md": b"Found", "README.md": b"No"}, ".github/README.md"),
        ({"docs/README.md": b"Found", "README.md": "../../outside"}, "docs/README.md"),
        ({"a/b.md": b"Found[](c)", "a/c": b"", "README.md": "a/b.md"}, "a/b.md"),
    ],
)
def test_the_readme_is_found(server, tmp_path, files, shown):
    work = Work(tmp_path / "work")
    for name in [name for name, content in files.items() if isinstance(content, str)]:
        (work.path / name).symlink_to(files.pop(name))
    commit(work, files)
    page = soup_of(hosted(server, work)())
    assert texts(page, "#readme header, #readme .prose") == [shown, "Found"]
    assert {server.get(link["href"]).status for link in page.select("#readme a")} == {200}


def test_an_archive_holds_what_git_would_check_out(get):
    packed = get("archive/recoded/plan.tar.gz")
    assert packed.headers.get_filename() == "x-recoded-plan.tar.gz"
    assert packed.getheader("Transfer-Encoding") == "chunked"
    with tarfile.open(fileobj=io.BytesIO(packed.data)) as archive:
        assert archive.extractfile("x-recoded-plan/clock").read() == b"4"
    with zipfile.ZipFile(io.BytesIO(get("archive/main.zip").data)) as archive:
        assert archive.read("x-main/latin") == b"caf\xe8\n"
    for name in ("main", "main.tar", ".zip", "main/gone.zip", "of-a-file.zip", "--output=x.zip"):
        assert get(f"archive/{name}").status == 404, name


def test_an_archive_is_refused_for_a_strangers_commit_a_tree_without_end_and_a_ban(server, work):
    tree = work.git("rev-parse", "HEAD^{tree}")
    for _ in range(7):
        tree = work.git("mktree", stdin="".join(f"040000 tree {tree}\t{n}\n" for n in range(10)))
    work.git("branch", "endless", work.git("commit-tree", "-m", "Endless", tree))
    get = hosted(server, work)
    work.git("push", server.url + get.path, f"{work.commit('Spam')}:refs/nostr/{'b' * 64}")
    assert get(f"archive/{work.git('rev-parse', 'HEAD')}.zip").status == 404
    assert b"Clone the repository instead" in get("archive/endless.zip").data
    assert get("archive/main.zip").status == 200
    assert purgatorio("ban", get.owner.npub, "--data", server.data).returncode == 0
    assert get("archive/main.zip").status == 404


def test_a_download_takes_a_slot_and_ends_with_a_ban(server, work):
    commit(work, dict.fromkeys(map(str, range(24)), os.urandom(1 << 20)))
    get = hosted(server, work)
    with closing(HTTPConnection(server.address)) as connection:
        connection.request("GET", f"{get.path}/archive/main.zip")
        response = connection.getresponse()
        wait_for(lambda: b"git_processes 1.0" in server.get("/metrics").data)
        assert purgatorio("ban", get.owner.npub, "--data", server.data).returncode == 0
        with pytest.raises((IncompleteRead, ConnectionError)):
            response.read()
    wait_for(lambda: b"git_processes 0.0" in server.get("/metrics").data)
