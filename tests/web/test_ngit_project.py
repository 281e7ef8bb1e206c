"""The pages say what ngit and git said of a project that the real ngit wrote."""

import io
import json
import re
import tarfile
from types import SimpleNamespace

import pytest

from purgatorio.nostr.bech32 import decode_pointer, encode_npub
from purgatorio.nostr.event import Event
from tests.fixtures.make_ngit_project import FIXTURE, PORT
from tests.support.git import git
from tests.support.server import UNHURRIED, Server, wait_for
from tests.web.reader import crawl, diffs_on, soup_of, texts

STAGES = json.loads((FIXTURE / "stages.json").read_text())


def replay(server, bundle, stage, path):
    """The order is not ngit's: replies come before what they answer, wherever that is allowed."""
    events = [Event.from_dict(fields) for fields in stage["events"]]
    own = [event for event in events if event.kind in (30617, 30618)]
    server.publish(*sorted(own, key=lambda event: (event.kind, event.created_at)))
    git(
        bundle,
        "push",
        "--force",
        server.url + path,
        *(f"{o}:{n}" for n, o in stage["refs"].items()),
    )
    waiting = [event for event in reversed(events) if event not in own]
    with server.connect() as relay:
        for _ in range(4):
            waiting = [event for event in waiting if not relay.publish(event)[0]]
    assert waiting == []


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The server after the last stage, with each topic's page as it was after each."""
    home = tmp_path_factory.mktemp("ngit")
    git(home, "clone", "--mirror", FIXTURE / "project.bundle", "bundle")
    owner = next(event["pubkey"] for event in STAGES[0]["events"] if event["kind"] == 30618)
    path, pages = f"/{encode_npub(owner)}/demo.git", {}
    with Server(home / "data", domain=f"127.0.0.1:{PORT}", sync=False, **UNHURRIED) as server:
        for stage in STAGES:
            replay(server, home / "bundle", stage, path)
            for section in ("issues", "pulls"):
                for name, topic in stage[section].items():
                    address = f"{path}/{section}/{topic['id']}"
                    pages[stage["name"], name] = soup_of(server.get(address))

        def get(rest):
            return soup_of(server.get(f"{path}/{rest}"))

        yield SimpleNamespace(server=server, path=path, pages=pages, get=get)


def said(section):
    for stage in STAGES:
        for name, topic in stage[section].items():
            yield (stage["name"], name), topic


def test_titles_statuses_labels_and_comments_are_ngits(project):
    for key, topic in (*said("issues"), *said("pulls")):
        page, ngit = project.pages[key], topic["ngit"]
        title, status, *labels = texts(page.select_one("section > h2"), "bdi, .pill")
        assert title == ngit["subject"]
        assert labels == [one for one in ngit["labels"] if one not in ("root", "cover-letter")]
        # ngit closes a patch as it turns it into a pull request, and forgets to look at that.
        expected = "open" if key == ("revised", "grows") else ngit["status"]
        assert re.sub("merged|resolved", "applied", status.lower()) == expected, key
        posts = [one for one in page.select("article") if "commented" in one.header.text]
        comments = {decode_pointer("nevent", one["id"]) for one in ngit["comments"]}
        assert {post["id"] for post in posts} == comments, key


def test_commits_and_files_are_gits(project):
    for key, topic in said("pulls"):
        changes = project.pages[key].select_one("#changes")
        commits = texts(changes, "a[href*='/commit/'] bdi, .patch h3")
        assert commits == topic["git"]["commits"], key
        assert diffs_on(changes) == topic["git"]["files"], key


def test_each_proposal_is_listed_once(project):
    listed = [
        link["href"][-64:]
        for rest in ("pulls", "pulls?status=closed")
        for link in project.get(rest).select(".lines div > a")
    ]
    assert sorted(listed) == sorted(topic["id"] for topic in STAGES[-1]["pulls"].values())
    upgrade = next(e for e in STAGES[1]["events"] if e["kind"] == 1618)
    assert "Better as a pull request" in project.get(f"pulls/{upgrade['id']}").text


def test_a_proposal_names_its_target_its_parent_and_its_versions(project):
    pulls = STAGES[-1]["pulls"]
    assert "Pull request for stable" in texts(project.pages["opened", "backport"], "p")[0]
    for stage in ("opened", "merged"):
        changes = project.pages[stage, "child"].select_one("#changes")
        assert changes.select(f"a[href$='/pulls/{pulls['parent']['id']}']")
    for name in ("amended", "rebased", "series", "grows"):
        assert texts(project.pages["merged", name], "[aria-label=Versions] a") == ["1", "2"]
        first = project.get(f"pulls/{pulls[name]['id']}?version=1")
        assert diffs_on(first) == STAGES[0]["pulls"][name]["git"]["files"]


def test_ci_results_are_ngits(project):
    topic = STAGES[-1]["pulls"]["rebased"]
    for query, key in (("", "runs"), ("?version=1", "outdated")):
        rows = project.get(f"pulls/{topic['id']}{query}").select("#checks > li")
        shown = {
            (
                row.select_one(".who")["title"],
                *texts(row, "strong, .pill"),
                row.select("a")[-1]["href"],
            ): "a maintainer asked" in row.text
            for row in rows
        }
        assert shown == {
            (
                run["coordinator"],
                run["workflow"],
                run["conclusion"].title(),
                run["jobs"][0]["logs"],
            ): run["classification"] == "maintainer-directed"
            for run in topic["ngit"]["ci"][key]
        }


def test_an_issue_keeps_its_words_its_latest_cover_note_and_its_replies(project):
    page, ngit = project.pages["opened", "stops"], STAGES[0]["issues"]["stops"]["ngit"]
    note, description, question, answer = page.select("article")
    assert texts(note, ".prose") == [ngit["cover_note"]["body"]]
    assert texts(description, ".prose") == [ngit["description"]]
    assert answer.select(".answers a")[-1]["href"].endswith(f"#{question['id']}")
    assert re.search(r"\d\d:\d\d UTC", texts(answer, "header")[0])
    assert question.select_one(".prose a")["href"].startswith("/?q=npub1")
    assert "/commit/" in answer.select_one(".prose a")["href"]
    assert "and 2 more" in project.get("issues?status=closed").text


def test_a_release_has_its_channel_and_the_source_of_its_own_commit(project):
    events = [Event.from_dict(e) for e in STAGES[-1]["events"] if e["kind"] == 30063]
    cards = {texts(card, "h2")[0]: card for card in project.get("releases").select("article")}
    assert len(cards) == len(events) == 2
    for event in events:
        card = cards[f"{event.value('version')} {event.value('c')}"]
        download = project.server.get(card.select_one("a[href$='.tar.gz']")["href"])
        with tarfile.open(fileobj=io.BytesIO(download.data)) as archive:
            assert archive.pax_headers["comment"] == event.value("commit")


def test_no_page_links_to_nothing(project):
    wait_for(lambda: project.path.encode() in project.server.get("/").data)
    # Every commit has a page for each of its files, and they are all alike.
    paths = crawl(project.server, "/", skip=re.compile(r"/(tree|log)/[0-9a-f]{40}/").search)
    for topic in STAGES[-1]["pulls"].values():
        assert f"{project.path}/pulls/{topic['id']}" in paths
