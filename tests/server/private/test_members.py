import socket
from dataclasses import replace

import pytest
from aiohttp import web

from purgatorio import Origin, Settings, SubmitEvent
from purgatorio.actors.system import System
from purgatorio.admin.backup import back_up
from purgatorio.git.directory import DataDirectory
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.server.members import Members
from purgatorio.settings import SettingsError
from purgatorio.store.remembered import check_servable, remember_privacy
from tests.actors.conftest import listing_us, start  # noqa: F401
from tests.admin.conftest import run
from tests.peers.relay import OddRelay
from tests.server.private.conftest import PrivateServer, authenticate, credential
from tests.support.events import Author
from tests.support.git import Work, try_git
from tests.support.server import wait_for


def describing(key, *grasps):
    document = {"pubkey": key.pubkey, "supported_grasps": grasps}
    return OddRelay(pages={"/": lambda: web.json_response(document)})


def test_replacing_the_members_cuts_off_the_removed_and_the_peers_that_only_they_named():
    stays, goes, shared, theirs = keys = [Author() for _ in range(4)]
    policy = Policy(Settings(private=True, members=(stays.npub, goes.npub)))
    members, cut = Members(policy), []
    members.replace_peers(
        {shared.pubkey: {stays.pubkey, goes.pubkey}, theirs.pubkey: {goes.pubkey}}
    )
    visits = [members.visiting(key.pubkey, lambda key=key: cut.append(key)) for key in keys]
    with visits[0], visits[1], visits[2], visits[3]:
        policy.settings = Settings(private=True, members=(stays.npub,))
        policy.read_lists()
        members.cut_off_outsiders()
    assert cut == [goes, theirs]
    assert [key.pubkey in members for key in keys] == [True, False, True, False]


def test_a_private_peer_is_a_member_while_a_served_announcement_names_it(team):
    peer, public, unserved, owner = Author(), Author(), Author(), team.member
    path = team.path(owner, "shared")

    def is_member(key):
        header = {"Authorization": credential(key, team.url + path)}
        return team.get(path, header).status != 401

    with (
        describing(peer, "GRASP-08") as one,
        describing(public, "GRASP-01") as two,
        describing(unserved, "GRASP-08") as three,
    ):
        team.publish(team.announcement(owner, "held", relays=[three.ws]))
        team.host_repository(owner, "shared", team.work, relays=[one.ws, two.ws])
        wait_for(lambda: is_member(peer))
        assert not is_member(public) and not is_member(unserved)

        with team.knock() as client, socket.create_connection((team.host, team.port), 30) as git:
            git.sendall(
                f"POST {path}/git-upload-pack HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n"
                f"Authorization: {credential(peer, team.url + path)}\r\n\r\n".encode()
            )
            assert authenticate(client, peer, team) == (True, "")
            assert not client.publish(team.announcement(peer, "its-own"))[0]
            team.publish(team.announcement(owner, "shared"))
            with pytest.raises(ConnectionError, match="1008"):
                client.receive()
            assert git.recv(1) == b""
        assert not is_member(peer)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"private": True}, "private: needs members"),
        ({"members": (Author().npub,)}, "members: needs private"),
        ({"private": True, "members": ("npub1x",)}, "members: 'npub1x'"),
        ({"private": True, "members": (Author().npub,), "contributor_repos": True}, "contributor"),
    ],
)
def test_a_server_does_not_start_half_private(settings, complaint, tmp_path):
    with pytest.raises(SettingsError, match=complaint):
        check_servable(Settings(data=tmp_path, **settings))


def test_a_private_directory_and_its_backup_turn_public_only_when_told_to(team, tmp_path):
    back_up(DataDirectory(team.data), DataDirectory(copy := tmp_path / "copy"))
    for data in (team.data, copy):
        with pytest.raises(SettingsError, match="--no-private"):
            check_servable(Settings(data=data))
    with System(Settings(data=copy, fetch_workers=2)) as system:  # As `verify` and `retry` do.
        event = team.announcement(team.member, "more")
        assert system.ask(SubmitEvent(event, Origin.FILE)).accepted
    check_servable(public := Settings(data=copy, private=False))
    remember_privacy(public)
    check_servable(Settings(data=copy))


@pytest.mark.parametrize("tag", [("private", "true"), ("buzz-channel",), ("buzz-channel", "x")])
def test_a_public_server_refuses_private_announcements(tag, tmp_path):
    with System(Settings(data=tmp_path, fetch_workers=2)) as system:
        receipt = system.ask(SubmitEvent(Author().announce("repo", tags=[tag]), Origin.FILE))
    assert receipt.message.startswith("blocked: this server is public")


def test_a_banned_member_is_locked_out(tmp_path):
    owner, banned, work = Author(), Author(), Work(tmp_path / "work")
    with PrivateServer(tmp_path / "data", owner, banned) as server, server.knock() as theirs:
        commit, url = work.commit("the plans"), server.clone_url(owner, "repo")
        server.host_repository(owner, "repo", work)
        assert authenticate(theirs, banned, server) == (True, "")

        run(server.data, "ban", banned.npub)
        with pytest.raises(ConnectionError, match="1008"):
            theirs.receive()
        with server.knock() as again:
            assert not authenticate(again, banned, server)[0]
        signed = server.signed(owner, "repo", banned)
        for command in (("ls-remote", url), ("push", url, f"{commit}:refs/nostr/{'a' * 64}")):
            assert try_git(work.path, *signed, *command).returncode

        run(server.data, "unban", banned.npub)
        assert commit in work.git(*signed, "ls-remote", url)


@pytest.mark.parametrize("origin", [Origin.PEER, Origin.CLIENT])
def test_a_former_member_can_neither_move_nor_delete_anything(origin, start, alice, bob):  # noqa: F811
    engine = start(private=True, members=(alice.npub, bob.npub))
    commit = engine.host(alice, "repo", maintainers=[bob])
    engine.host(bob, "their-own")
    engine.publish(listing_us(bob, "repo", maintainers=[alice]), issue := bob.issue(alice, "repo"))
    refs = engine.refs(bob, "their-own")

    engine.settings = replace(engine.settings, members=(alice.npub,))
    engine.restart()
    for event in (
        bob.state("repo", {"refs/heads/theirs": commit}),
        bob.event(5, ("a", bob.coordinate("their-own")), ("e", issue.id)),
        bob.event(62, ("relay", "ALL_RELAYS")),
        bob.announce("their-own", "https://a.example/x.git"),
    ):
        assert "no longer a member" in engine.submit(event, origin=origin).message
    assert engine.refs(alice, "repo") == {"refs/heads/main": commit}
    assert engine.refs(bob, "their-own") == refs and engine.is_served(issue)


def test_a_rebuilt_server_obeys_no_deletion_by_a_former_member(start, alice, bob, carol):  # noqa: F811
    engine = start(private=True, members=(alice.npub,))
    commit = engine.fetcher.commit("left behind")
    left = (listing_us(bob, "repo"), bob.state("repo", commit))
    for event in left:
        engine.ask(SubmitEvent(event, Origin.PEER, authenticated=True))
    engine.push(bob, "repo", {"refs/heads/main": commit})
    engine.submit(issue := carol.issue(bob, "repo"), origin=Origin.PEER)

    for request in (bob.delete(*left), bob.event(62, ("relay", "ALL_RELAYS"))):
        engine.submit(request, origin=Origin.PEER)
    assert all(map(engine.is_served, (*left, issue)))
    engine.submit(carol.delete(issue), origin=Origin.PEER)
    assert not engine.is_served(issue)
