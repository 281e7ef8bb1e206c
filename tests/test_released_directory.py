"""A data directory that the first release wrote opens whole. Never rewrite the fixture."""

import json
import sqlite3
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from purgatorio import (
    CountHeld,
    Event,
    Explain,
    GetQueue,
    Origin,
    Settings,
    Standing,
    SubmitEvent,
    start,
)
from tests.support.cli import purgatorio
from tests.support.events import Author
from tests.support.git import git, refs_of
from tests.support.server import UNHURRIED, Server, wait_for

FIXTURES = Path(__file__).parent / "fixtures"
CONTENTS = json.loads((FIXTURES / "format-1.json").read_text())
COMMITS = CONTENTS["commits"]
EVENTS = {
    name: Event.from_json(text)
    for named in CONTENTS["events"].values()
    for name, text in named.items()
}
ALICE, BOB, CAROL = (Author(bytes.fromhex(key)) for key in CONTENTS["secret_keys"].values())
MAIN = "refs/heads/main"


def events_that_are(fate):
    return [EVENTS[name] for name in CONTENTS["events"][fate]]


def ref(event):
    return f"refs/nostr/{event.id}"


def refs_on_disk(data):
    paths = [*data.glob("git/**/*.git"), *data.glob("withdrawn/*/*.git")]
    return {str(path.relative_to(data)): refs_of(path) for path in paths}


def serve(data):
    return Server(data, "--contributor-repos", "--no-sync", domain=CONTENTS["domain"], **UNHURRIED)


@pytest.fixture
def data(tmp_path):
    """A copy as if it were written just now, since some of what it holds is kept for days only."""
    with tarfile.open(FIXTURES / "format-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    age = time.time() - CONTENTS["written_at"]
    with closing(sqlite3.connect(tmp_path / "data/events.sqlite")) as database, database:
        for table in ("history", "departed", "attempts"):
            database.execute(f"UPDATE {table} SET at = at + ?", (age,))
    for withdrawn in tmp_path.glob("data/withdrawn/*/*.git"):
        withdrawn.touch()
    return tmp_path / "data"


@pytest.fixture
def push(tmp_path):
    return lambda url, commit, to: git(tmp_path / "commits.git", "push", url, f"{commit}:{to}")


def test_it_verifies_before_any_server_has_opened_it(data):
    serve(data).assert_verifies()


def test_every_event_and_ref_is_served(data, tmp_path):
    with serve(data) as server, server.connect() as client:
        served = {Event.from_json(json.dumps(found)) for found in client.query({})}
        own = {event for event in served if event.pubkey == CONTENTS["operator"]}
        assert served - own == set(events_that_are("served")) - {EVENTS["withdrawn state"]}
        assert client.ids({"#E": [EVENTS["issue"].id]}) == [EVENTS["comment"].id]
        information = json.loads(server.get("/", {"Accept": "application/nostr+json"}).data)
        assert information["pubkey"] == CONTENTS["operator"]
        for path, refs in CONTENTS["refs"].items():
            place, _, rest = path.replace(CAROL.pubkey, CAROL.npub).partition("/")
            if place == "git":
                git(tmp_path, "clone", "--mirror", f"{server.url}/{rest}", f"clones/{rest}")
                assert refs_of(tmp_path / "clones" / rest) == refs
        for owner, identifier in ((CAROL, "withdrawn"), (BOB, "dormant")):
            refs = f"{server.path(owner, identifier)}/info/refs?service=git-upload-pack"
            assert server.get(refs).status == 404
    assert refs_on_disk(data) == CONTENTS["refs"]
    server.assert_verifies()


def test_what_was_held_waits_on_and_what_was_gone_stays_gone(data):
    with start(Settings(data=data, domain=CONTENTS["domain"], contributor_repos=True)) as system:
        held = {one.id: one for one in system.ask(Explain())}
        assert held.keys() == {event.id for event in events_that_are("held")}
        assert all(1700 < one.expires_in <= 1800 for one in held.values())
        assert held[EVENTS["held state"].id].missing == (COMMITS["awaited"],)
        assert held[EVENTS["held pull request"].id].missing == (COMMITS["promised"],)
        assert system.ask(CountHeld()).placeholders == 1
        assert {entry.identifier for entry in system.ask(GetQueue())} == {"poem", "waiting"}
        for name, standing in {
            "deleted issue": Standing.REFUSED,
            "withdrawn announcement": Standing.REFUSED,
            "expired pull request": Standing.REFUSED,
            "former state": Standing.SUPERSEDED,
            "pull request, fetched": Standing.SERVED,
        }.items():
            assert system.ask(SubmitEvent(EVENTS[name], Origin.PEER)).standing is standing, name


def test_what_waited_is_released_when_its_other_half_comes(data, push):
    with serve(data) as server:
        poem = server.clone_url(ALICE, "poem")
        push(server.clone_url(CAROL, "waiting"), COMMITS["awaited"], MAIN)
        push(poem, COMMITS["promised"], ref(EVENTS["held pull request"]))
        assert all(map(server.serves, events_that_are("held")))

        assert server.publish(EVENTS["placeholder's pull request"]) == ""

        server.publish(BOB.state("dormant", COMMITS["root"], at=CONTENTS["written_at"]))
        push(server.clone_url(BOB, "dormant"), COMMITS["root"], MAIN)
        assert server.serves(EVENTS["dormant announcement"])

        expired = EVENTS["expired pull request"]
        assert purgatorio("retry", expired.id, "--data", data).returncode == 0
        push(poem, COMMITS["overdue"], ref(expired))
        assert server.serves(expired)

        again = server.announcement(CAROL, "withdrawn", at=CONTENTS["written_at"])
        server.publish(again)
        wait_for(lambda: server.serves(again) and server.serves(EVENTS["withdrawn state"]))
        assert refs_of(server.repository(CAROL, "withdrawn")) == {MAIN: COMMITS["aside"]}

        for name in ("held pull request", "placeholder's pull request", "expired pull request"):
            for owner in (ALICE, BOB):
                refs = refs_of(server.repository(owner, "poem"))
                assert refs[ref(EVENTS[name])] == EVENTS[name].value("c")
    server.assert_verifies()


def test_a_new_state_moves_both_maintainers_and_keeps_all_else(data, push):
    with serve(data) as server:
        before = {owner: refs_of(server.repository(owner, "poem")) for owner in (ALICE, BOB)}
        refs = {MAIN: COMMITS["overdue"], "refs/tags/v1": before[BOB]["refs/tags/v1"]}
        server.publish(BOB.state("poem", refs, at=CONTENTS["written_at"]))
        push(server.clone_url(BOB, "poem"), COMMITS["overdue"], MAIN)
        for owner in (ALICE, BOB):
            assert refs_of(server.repository(owner, "poem")) == before[owner] | refs

        history = purgatorio("history", f"{ALICE.npub}/poem", "--data", data).stdout
        assert COMMITS["regretted"] in history
        git(server.repository(ALICE, "poem"), "cat-file", "-e", COMMITS["regretted"])
    server.assert_verifies()


def test_deleting_an_old_pull_request_takes_its_refs(data):
    requests = [event for event in events_that_are("served") if event.kind == 1618]
    with serve(data) as server:
        server.publish(CAROL.delete(*requests))
        assert not any(map(server.serves, requests))
    left = {name for refs in refs_on_disk(data).values() for name in refs if "/nostr/" in name}
    assert left == {ref(EVENTS["placeholder's pull request"])}
    server.assert_verifies()
