"""Reloading, aliases and NIP-86, on one server whose settings file the tests rewrite."""

import base64
import hashlib
import json
import signal
import time

import pytest

from tests.admin.conftest import run
from tests.admin.controls.conftest import Hosted, refusal
from tests.support.events import Author
from tests.support.git import Work
from tests.support.server import Server, wait_for

ADMIN = Author()


class Configured(Server):
    def __init__(self, directory, **settings):
        self.file = directory / "settings.toml"
        self.write(**settings)
        super().__init__(directory / "data", "--config", self.file, "--no-sync")

    def write(self, **settings):
        self.file.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))

    def reload(self, status=0, **settings):
        self.write(**settings)
        return run(self.data, "reload", status=status)

    def information(self):
        return json.loads(self.get("/", {"Accept": "application/nostr+json"}).data)

    def call(self, method, *params, signer=ADMIN, age=0, repeats=1, **tags):
        body = json.dumps({"method": method, "params": params}).encode()
        tags = {"u": self.ws, "method": "POST", "payload": hashlib.sha256(body).hexdigest()} | tags
        event = signer.event(27235, *tags.items(), at=int(time.time()) - age)
        headers = {
            "Authorization": f"Nostr {base64.b64encode(event.to_json()).decode()}",
            "Content-Type": "application/nostr+json+rpc",
        }
        *_, response = (self.request("POST", "/", body, headers) for _ in range(repeats))
        return json.loads(response.data) if response.status == 200 else response.status


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Configured(tmp_path_factory.mktemp("settings")) as server:
        yield server


@pytest.fixture
def server(running):
    yield running
    running.reload()


def test_a_deny_list_takes_the_name_from_a_clone_url(hosted, server):
    server.reload(deny_repos=[f"{hosted.target}.git"])
    assert hosted.answers() == {404}
    assert "blocked" in refusal(server, server.announcement(hosted.owner, f"{hosted.name}.git"))
    server.reload()
    assert hosted.answers() == {200}


def test_a_reload_applies_lists_and_limits_to_open_connections(hosted, server):
    with server.connect() as client:
        ran = server.reload(deny_authors=[hosted.guest.npub], queries_per_minute=1, name="New")
        assert ran.out == "Applied name, deny-authors, queries-per-minute.\n"
        assert client.ids({"ids": [hosted.issue.id, hosted.reply.id]}) == [hosted.reply.id]
        client.send("REQ", "more", {})
        assert client.expect("CLOSED")[2].startswith("rate-limited: ")
    assert server.information()["name"] == "New"

    error = server.reload(status=2, name="Newer", deny_authors=["nobody"]).err
    assert f"{server.file}: deny_authors: " in error and server.information()["name"] == "New"
    assert "need a restart: max-peers" in server.reload(status=1, max_peers=3).out
    error = server.reload(status=2, private=True, members=[hosted.owner.npub]).err
    assert "need a restart: private" in error
    assert hosted.served() == hosted.events

    server.write(name="By signal")
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "SIGHUP reloaded the settings. Applied name." in server.log)


def test_a_reload_adds_and_removes_members(tmp_path):
    old, new = Author(), Author()

    def admits(client, key):
        tags = ("relay", server.ws), ("challenge", client.expect("AUTH")[1])
        client.send("AUTH", key.event(22242, *tags, at=int(time.time())))
        return client.expect("OK")[2]

    with Configured(tmp_path, private=True, members=[old.npub]) as server:
        with server.connect() as client:
            assert admits(client, old)
            server.reload(status=2, private=True)
            server.reload(private=True, members=[new.npub])
            with pytest.raises(ConnectionError):
                client.receive()
        with server.connect() as client:
            assert admits(client, new)
            assert client.publish(server.announcement(new, "demo"))[0]


def test_a_wrong_domain_withdraws_nothing_and_an_alias_mends_it(server, tmp_path):
    server.reload(aliases=["Old.example"])
    server.settings["domain"] = "old.example"  # What announcements list.
    hosted = Hosted(server, Work(tmp_path / "work"), "moved")
    newer = server.announcement(hosted.owner, "moved")
    del server.settings["domain"]

    server.reload()
    assert "add --aliases old.example" in server.log
    status = hosted.run("status", "--json").json
    assert status["other_domain"] == {"repositories": 1, "host": "old.example"}
    assert refusal(server, newer).startswith("blocked: ") and hosted.answers() == {200}

    server.reload(aliases=["old.example"])
    server.publish(newer)
    assert hosted.run("status", "--json").json["other_domain"] is None
    server.publish(hosted.owner.event(62, ("relay", "wss://old.example")))
    assert hosted.answers() == {404}


def test_admins_ban_over_http(hosted, server):
    assert server.call("supportedmethods") == 404
    server.reload(admins=[ADMIN.npub])
    assert {86, 98} <= set(server.information()["supported_nips"])
    assert len(server.call("supportedmethods", u=f"{server.url}/")["result"]) == 6
    key, event = hosted.guest.pubkey, hosted.announcement.id
    wrong = {"signer": Author(), "age": 90, "u": "wss://a.example", "payload": "00"}
    for name, value in wrong.items():
        assert server.call("banpubkey", key, **{name: value}) == 401
    for call in (["purge", key], ["banpubkey"], ["banpubkey", 5], ["banevent", key, "x" * 2000]):
        assert "error" in server.call(*call)
    assert server.call("banevent", "x" * 70_000) == 413
    assert hosted.served() == hosted.events

    assert server.call("banpubkey", key, "spam", repeats=2) == 401
    assert server.call("banevent", event) == {"result": True}
    assert server.call("listbannedpubkeys")["result"] == [{"pubkey": key, "reason": "spam"}]
    assert server.call("listbannedevents")["result"] == [{"id": event, "reason": ""}]
    assert not hosted.served() and f"the admin {ADMIN.npub} banned" in server.log
    assert server.call("allowevent", event) == server.call("unbanpubkey", key) == {"result": True}
    assert hosted.served() == hosted.events
