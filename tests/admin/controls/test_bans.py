import json
import os
import socket
from contextlib import closing

import pytest

from purgatorio import Origin, Settings, Standing, SubmitEvent, start
from purgatorio.admin.bans import ban, follow_settings, unban
from purgatorio.admin.targets import BadTarget, parse_target, spelled
from purgatorio.messages.requests import RunUpkeep
from purgatorio.nostr.bech32 import encode, encode_naddr
from purgatorio.store.database import open_for_writing
from purgatorio.store.feed import as_json
from tests.admin.conftest import problems, run, serving, sql
from tests.admin.controls.conftest import Hosted, refusal, whole_feed
from tests.support.events import Author
from tests.support.git import Work, refs_of, try_git
from tests.support.store import plant

KEY = Author()
ID = "ab" * 32
REPO = KEY.coordinate("a b")
NADDR = encode_naddr(30617, KEY.pubkey, "a b")


@pytest.mark.parametrize(
    ("text", "target"),
    [
        (f" nostr:{KEY.npub}\n", f":{KEY.pubkey}"),
        (KEY.npub.upper(), f":{KEY.pubkey}"),
        (encode("nprofile", bytes.fromhex(f"0020{KEY.pubkey}")), f":{KEY.pubkey}"),
        (encode("note", bytes.fromhex(ID)), ID),
        ("https://a.example/e/" + encode("nevent", bytes.fromhex(f"0101610020{ID}")), ID),
        (f"{KEY.npub}/a b", REPO),
        (f"https://git.example/{KEY.npub}/a%20b/", REPO),
        (f"nostr://{KEY.npub}/git.example/a%20b", REPO),
        (f"https://gitworkshop.dev/{KEY.npub}/git.example/a%20b", REPO),
        (f"https://gitworkshop.dev/{KEY.npub}/ws%3A%2F%2Flocalhost%3A7334/a%20b", REPO),
        (NADDR, REPO),
        (f"https://a.example/{NADDR}/issues/{encode('note', bytes.fromhex(ID))}", ID),
        (f"https://git.example/{KEY.npub}/x.git/issues/{ID}?page=2", ID),
        (f"https://git.example/{KEY.npub}/x.git/pulls/{'cd' * 32}#{ID}", ID),
        (f"https://git.example/{KEY.npub}/{ID}", KEY.coordinate(ID)),
        (encode_naddr(30023, KEY.pubkey, "x:y"), f"30023:{KEY.pubkey}:x:y"),
    ],
    ids=range(16),
)
def test_a_target_is_read_as_people_paste_it(text, target):
    assert parse_target(text) == parse_target(spelled(target)) == target


@pytest.mark.parametrize(
    "text",
    [
        *("", "demo", KEY.npub[:-1], f"{KEY.npub}/..", encode_naddr(1, KEY.pubkey, ""), "note1"),
        f"https://a.example/{NADDR}/issues/7",
        f"https://gitworkshop.dev/{KEY.npub}/x.js/issues",
        f"https://git.example/prs/{KEY.npub}/x.git",
    ],
    ids=range(9),
)
def test_anything_else_is_no_target(text):
    with pytest.raises(BadTarget):
        parse_target(text)


def test_a_banned_repository_is_gone_from_every_door_until_it_is_unbanned(hosted, server):
    refs, other = hosted.refs(), Author()
    server.host_repository(other, "other", hosted.work)
    both = hosted.guest.event(1621, ("a", other.coordinate("other")), ("q", hosted.issue.id))
    server.publish(both, kept := Author().reply(both))

    hosted.run("ban", hosted.url, "--reason", "a court order")
    hosted.run("ban", hosted.announcement.id)
    assert hosted.served(both, kept) == {both, kept}
    assert hosted.answers() == {404}
    with server.connect() as client:
        assert client.count({"ids": [event.id for event in hosted.events]}) == 0
    newer = server.announcement(hosted.owner, hosted.name)
    for event in (*hosted.events, newer, hosted.owner.state(hosted.name, hosted.proposal)):
        message = refusal(server, event)
        assert message.startswith("blocked: ") and "court" not in message
    feed = [json.loads(as_json(entry)) for entry in whole_feed(server.data)]
    for event in hosted.events:
        told = [one.get("reason") or one["event"] for one in feed if one.get("id") == event.id]
        assert told == [None, "banned"]
    (listed,) = [
        b for b in hosted.run("bans", "--json").json["bans"] if b["target"] == hosted.target
    ]
    assert (listed["reason"], listed["source"]) == ("a court order", "command")
    assert f"banned {hosted.target}: a court order" in server.log
    assert "a court order" in hosted.run("why", hosted.target).out
    assert hosted.run("why", hosted.reply.id, "--json").json["hidden"]

    server.publish(hosted.guest.delete(hosted.issue))
    hosted.run("unban", other.npub)
    assert not hosted.served()
    for _ in range(2):
        hosted.run("unban", hosted.target)
    assert hosted.served() == hosted.events - {hosted.issue}
    assert (hosted.answers(), hosted.refs()) == ({200}, refs)


def test_a_banned_key_loses_its_events_and_their_refs(hosted, server):
    refs, guest = hosted.refs(), hosted.guest
    home = f"{server.url}/prs/{guest.npub}/elsewhere.git"
    alone = guest.pull_request(Author(), "elsewhere", hosted.proposal, home)
    hosted.work.git("push", home, f"{hosted.proposal}:refs/nostr/{alone.id}")
    server.publish(alone)

    hosted.run("ban", guest.pubkey)
    assert hosted.served(alone) == {hosted.announcement, hosted.state, hosted.reply}
    assert hosted.refs() == {"refs/heads/main": hosted.tip}
    assert try_git(hosted.work.path, "push", home, f"main:refs/nostr/{ID}").returncode
    assert refusal(server, guest.issue(hosted.owner, hosted.name)).startswith("blocked: ")

    hosted.run("unban", guest.pubkey)
    assert hosted.served(alone) == {*hosted.events, alone}
    assert hosted.refs() == refs
    assert hosted.proposal in hosted.work.git("ls-remote", home)


def test_refs_follow_the_best_state_that_is_not_banned(hosted, server):
    second = hosted.work.commit("second")
    state = server.push(hosted.owner, hosted.name, hosted.work)
    for verb, event, main in (
        ("ban", state, hosted.tip),
        ("ban", hosted.state, None),
        ("unban", state, second),
        ("unban", hosted.state, second),
    ):
        hosted.run(verb, event.id)
        assert hosted.refs().get("refs/heads/main") == main
        assert hosted.announcement in hosted.served()
    assert "note1" in hosted.run("ban", "cd" * 32, status=2).err


def test_a_push_under_way_is_cut_off(hosted, server):
    with socket.create_connection((server.host, server.port), 10) as connection:
        path = server.path(hosted.owner, hosted.name)
        start = f"POST {path}/git-receive-pack HTTP/1.1\r\nHost: x\r\nContent-Length: 999\r\n\r\n00"
        connection.sendall(start.encode())
        assert hosted.answers() == {200}
        hosted.run("ban", hosted.owner.npub)
        assert connection.recv(100) == b""


def test_a_ban_outlasts_upkeep_and_a_backup_and_a_deny_list_is_one(tmp_path):
    data, copy = tmp_path / "data", tmp_path / "copy"
    with serving(data) as server:
        hosted = Hosted(server, Work(tmp_path / "work"), "demo")
        refs = hosted.refs()
    run(data, "ban", hosted.request.id)
    with start(Settings(data=data)) as system:
        system.ask(RunUpkeep())
    with start(Settings(data=data, deny_repos=("demo",))) as system:
        follow_settings(system)
        os.utime(next(data.glob("withdrawn/*/demo.git")), (0, 0))
        system.ask(RunUpkeep())
    run(data, "backup", copy)
    assert "deny-repos" in run(copy, "unban", hosted.target, status=1).out
    run(copy, "unban", hosted.request.id)
    theirs = "SELECT * FROM served WHERE kind NOT IN (0, 10002)"
    assert not sql(copy, theirs) and not problems(copy)
    with start(Settings(data=copy)) as system:
        follow_settings(system)
    assert len(sql(copy, theirs)) == len(hosted.events)
    assert refs_of(copy / hosted.path.relative_to(data)) == refs
    assert not problems(copy)


def test_no_origin_gets_past_a_ban(tmp_path):
    with start(Settings(data=tmp_path)) as system:
        ban(system, KEY.npub, "", "command", "a test")
        event = KEY.announce("demo")
        for origin in Origin:
            assert system.ask(SubmitEvent(event, origin)).message.startswith("blocked: ")
        unban(system, KEY.npub, "a test")
        assert system.ask(SubmitEvent(event, Origin.FILE)).standing is Standing.HELD


def test_an_older_public_announcement_does_not_revive_a_private_repository(hosted, server):
    refusal(server, server.announcement(hosted.owner, hosted.name, tags=[("private", "true")]))
    assert refusal(server, hosted.announcement).startswith("blocked: ")
    assert hosted.answers() == {404}
    server.publish(server.announcement(hosted.owner, hosted.name))
    assert hosted.answers() == {200}


def test_a_private_announcement_that_was_served_is_hidden_at_the_start(tmp_path):
    data = tmp_path / "data"
    with serving(data) as server:
        hosted = Hosted(server, Work(tmp_path / "work"), "demo")
    private = server.announcement(hosted.owner, "demo", tags=[("private", "true")])
    with closing(open_for_writing(data / "events.sqlite")) as database:
        plant(database, private)
    with server:
        assert not hosted.served(private) and hosted.answers() == {404}
        assert "is private, so this public server hides it" in server.log
        assert refusal(server, hosted.announcement).startswith("blocked: ")


def test_discussion_stays_with_its_own_repository_among_banned_namesakes(hosted, server, tmp_path):
    both = hosted, Hosted(server, Work(tmp_path / "other"), hosted.name)
    for one in both:
        one.run("ban", one.target)
    counts = {one["owner"]: one["events"] for one in hosted.run("repos", "--json").json["repos"]}
    assert [counts[one.owner.npub] for one in both] == [3, 3]
