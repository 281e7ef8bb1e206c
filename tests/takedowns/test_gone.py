"""What has been taken away shows nowhere."""

import threading

import pytest

from purgatorio.admin.bans import ban
from purgatorio.admin.purge import purge
from purgatorio.cli.demo.host import GitHost
from purgatorio.messages.requests import RunUpkeep, SubmitEvent, SubmitEvents
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.settings import DAY
from tests.actors.conftest import listing_us
from tests.admin.conftest import problems, run, serving, sql
from tests.admin.controls.conftest import Hosted, holders, refusal
from tests.owners.conftest import advance
from tests.support.events import Author
from tests.support.git import Work, try_git
from tests.support.receiver import Receiver
from tests.support.server import UNHURRIED, Server, wait_for
from tests.takedowns.conftest import MAIN, can_fetch, join, main_of

PRIVATE = [("private", "true")]


def delete(hosted):
    hosted.server.publish(hosted.owner.delete(hosted.announcement))


def turn_private(hosted):
    refusal(hosted.server, hosted.server.announcement(hosted.owner, hosted.name, tags=PRIVATE))


def move_away(hosted):
    elsewhere = ("https://a.example/x.git",)
    with hosted.server.connect() as client:
        client.publish(hosted.owner.announce(hosted.name, *elsewhere, relays=["wss://a.example"]))


@pytest.mark.parametrize("withdraw", [delete, turn_private, move_away])
def test_a_repository_takes_along_all_that_belongs_to_it_and_brings_it_back(hosted, withdraw):
    server, owner, name, follower = hosted.server, hosted.owner, hosted.name, Author()
    patch = hosted.guest.event(1617, ("a", owner.coordinate(name)), content="a patch")
    team = [Author()]  # An owner who names nobody cannot be followed.
    hosted.events.remove(hosted.announcement)
    hosted.announcement = server.announcement(owner, name, maintainers=team)
    server.publish(hosted.announcement)
    server.publish(patch, copy := server.announcement(follower, name, maintainers=[owner]))
    wait_for(lambda: main_of(server, follower, name))
    refs = hosted.refs()

    withdraw(hosted)
    assert not hosted.served(hosted.announcement, patch, copy) and hosted.answers() == {404}
    assert not can_fetch(server.clone_url(follower, name), hosted.tip)
    refusal(server, Author().reply(hosted.issue))
    refusal(server, Author().issue(owner, name))

    server.publish(server.announcement(owner, name, maintainers=team))
    wait_for(lambda: hosted.served(patch, copy) == {*hosted.events, patch, copy})
    assert hosted.refs() == refs and main_of(server, follower, name) == hosted.tip


@pytest.mark.parametrize("is_quote_first", [True, False])
def test_quoting_another_repository_keeps_nothing_in_view(engine, alice, bob, is_quote_first):
    engine.host(alice, "repo")
    engine.host(bob, "other")
    engine.publish(theirs := bob.issue(bob, "other"))
    tags = sorted([("a", alice.coordinate("repo")), ("q", theirs.id)], reverse=is_quote_first)
    issue, note = alice.event(1621, *tags), alice.event(1, ("q", theirs.id))
    engine.publish(issue, reply := bob.reply(issue), note)

    engine.publish(alice.event(5, ("a", alice.coordinate("repo"))))
    assert list(filter(engine.is_served, (issue, reply, note, theirs))) == [note, theirs]
    assert not engine.publish(bob.event(1111, ("E", issue.id), ("q", theirs.id))).accepted


def test_what_is_hidden_keeps_no_former_state_of_a_served_repository(engine, alice, bob):
    dropped = engine.host(alice, "repo")
    advance(engine, alice, engine.fetcher.commit("forced"))
    engine.publish(listing_us(bob, "repo"))
    advance(engine, bob, engine.fetcher.commit("unrelated"))
    ban(engine.system, bob.npub, "a namesake", "command", "a test")
    engine.restart(down_for=31 * DAY)
    engine.ask(RunUpkeep())
    assert not engine.repository(alice, "repo").present([dropped])


def test_a_stranger_gets_nothing_by_naming_the_owner_of_a_withdrawn_repository(hosted, server):
    stranger, name = Author(), hosted.name
    delete(hosted)
    server.publish(server.announcement(stranger, name, maintainers=[hosted.owner]))
    with server.connect() as client:
        client.publish(hosted.state)
    server.publish(stranger.state(name, hosted.tip))
    assert not hosted.served() and not can_fetch(server.clone_url(stranger, name), hosted.tip)


@pytest.mark.parametrize(
    "meanwhile",
    ["nothing", "deletes", "turns private", "names a private key", "announces twice", "restart"],
)
def test_a_follower_who_announces_anew_does_not_get_the_originals_code(
    engine, alice, bob, carol, meanwhile
):
    first = engine.host(alice, "repo", maintainers=[carol])
    engine.publish(copy := listing_us(bob, "repo", maintainers=[alice]))
    advance(engine, alice, tip := engine.fetcher.commit("second", first))
    assert engine.refs(bob, "repo") == {MAIN: tip}
    engine.publish(listing_us(alice, "repo", maintainers=[carol], tags=PRIVATE))
    if meanwhile == "deletes":
        engine.publish(bob.delete(copy))
    elif meanwhile == "turns private":
        engine.publish(listing_us(bob, "repo", tags=PRIVATE))
    elif meanwhile == "names a private key":
        engine.publish(listing_us(puppet := Author(), "repo", maintainers=[bob]))
        engine.publish(listing_us(puppet, "repo", maintainers=[bob], tags=PRIVATE))
        engine.publish(listing_us(bob, "repo", maintainers=[puppet]))
    elif meanwhile == "announces twice":  # In one round.
        engine.ask(
            SubmitEvents([SubmitEvent(listing_us(bob, "repo"), Origin.CLIENT) for _ in "12"])
        )
    elif meanwhile == "restart":
        engine.restart()

    engine.publish(listing_us(bob, "repo"), state := bob.state("repo", tip))
    assert not engine.is_served(state) and not engine.repository(bob, "repo").present([first, tip])
    assert sql(engine.data.root, f"SELECT id FROM history WHERE owner = '{bob.pubkey}'") == []

    engine.publish(listing_us(alice, "repo", maintainers=[carol]))
    assert engine.refs(alice, "repo") == {MAIN: tip}
    assert problems(engine.data.root) == set()


def test_a_follower_of_two_does_not_get_the_code_of_the_last_to_go(engine, alice, bob, carol):
    first = engine.host(alice, "repo", maintainers=[carol])
    engine.publish(listing_us(carol, "repo", maintainers=[alice]))
    engine.publish(listing_us(bob, "repo", maintainers=[alice, carol]))
    engine.publish(alice.event(5, ("a", alice.coordinate("repo"))))
    advance(engine, carol, tip := engine.fetcher.commit("second", first))
    assert engine.refs(bob, "repo") == {MAIN: tip}
    engine.publish(listing_us(carol, "repo", maintainers=[alice], tags=PRIVATE))
    engine.publish(listing_us(bob, "repo"), state := bob.state("repo", tip))
    assert not engine.is_served(state)


def test_a_follower_who_has_signed_a_state_gets_their_own_code_back(engine, alice, bob, carol):
    first = engine.host(alice, "repo", maintainers=[carol])
    engine.publish(listing_us(bob, "repo", maintainers=[alice]))
    engine.publish(own := listing_us(bob, "repo", maintainers=[alice], tags=[("name", "mine")]))
    advance(engine, bob, tip := engine.fetcher.commit("mine", first))
    engine.publish(listing_us(alice, "repo", maintainers=[carol], tags=PRIVATE))
    engine.publish(bob.delete(own))
    engine.publish(listing_us(bob, "repo"))
    assert engine.refs(bob, "repo") == {MAIN: tip}


def test_a_maintainer_who_turns_private_withdraws_the_teams_copies(hosted, server):
    partner, owner, name = Author(), hosted.owner, hosted.name
    join(hosted, partner)
    refusal(server, server.announcement(partner, name, maintainers=[owner], tags=PRIVATE))
    secret = hosted.work.commit("for the team only")
    refusal(server, owner.state(name, secret))
    assert try_git(hosted.work.path, "push", hosted.url, "main").returncode
    assert not (main_of(server, owner, name) or main_of(server, partner, name) or hosted.served())

    server.publish(server.announcement(owner, name))  # This drops the partner.
    wait_for(lambda: main_of(server, owner, name) == hosted.tip)
    assert hosted.issue in hosted.served()


@pytest.mark.parametrize("pushes_afterwards", [0, 1])
@pytest.mark.parametrize("has_pushed_last", [True, False])
def test_a_dropped_maintainers_copy_goes_with_the_teams(
    engine, alice, bob, has_pushed_last, pushes_afterwards
):
    lead, both = [("M", alice.pubkey)], [("M", alice.pubkey), ("m", bob.pubkey)]
    tip = engine.host(alice, "repo", tags=both)
    engine.publish(listing_us(bob, "repo", tags=both))
    for signer in (alice, bob) if has_pushed_last else (bob, alice):
        advance(engine, signer, tip := engine.fetcher.commit("more", tip))
    engine.publish(listing_us(alice, "repo", tags=lead))
    for _ in range(pushes_afterwards):
        advance(engine, alice, tip := engine.fetcher.commit("later", tip))
    refs = engine.refs(bob, "repo")
    assert list(refs.values()) == [tip]

    engine.publish(listing_us(alice, "repo", tags=[*lead, *PRIVATE]))
    assert not engine.repository(bob, "repo").exists()
    assert sql(engine.data.root, "SELECT kind FROM served") == []
    engine.publish(listing_us(alice, "repo", tags=lead))
    assert engine.refs(alice, "repo") == engine.refs(bob, "repo") == refs


@pytest.mark.parametrize("has_roles", [True, False])
def test_a_dropped_maintainers_copy_goes_too_if_the_team_has_been_private_before(
    engine, alice, bob, carol, has_roles
):
    """The owner's repository is then the younger of the two."""
    lead = [("M", alice.pubkey)] if has_roles else [("maintainers", alice.pubkey, carol.pubkey)]
    both = [*lead, ("m", bob.pubkey)] if has_roles else [("maintainers", alice.pubkey, bob.pubkey)]
    tip = engine.host(alice, "repo", tags=both)
    engine.publish(listing_us(bob, "repo", tags=both))
    engine.publish(listing_us(alice, "repo", tags=[*both, *PRIVATE]))
    engine.advance(60)
    engine.publish(listing_us(alice, "repo", tags=both))
    engine.publish(listing_us(alice, "repo", tags=lead))
    if not has_roles:  # Only following shows that it is a copy.
        advance(engine, alice, tip := engine.fetcher.commit("later", tip))
    assert engine.refs(bob, "repo") == {MAIN: tip}

    engine.publish(listing_us(alice, "repo", tags=[*lead, *PRIVATE]))
    assert not engine.repository(bob, "repo").exists()


def test_a_copy_goes_too_if_it_follows_a_maintainer_who_has_no_announcement(
    engine, alice, bob, carol
):
    tags = [("maintainers", bob.pubkey)]
    tip = engine.host(alice, "repo", tags=tags)
    engine.publish(bob.state("repo", tip))
    engine.advance(1)
    engine.publish(listing_us(carol, "repo", tags=tags))
    assert engine.refs(carol, "repo") == {MAIN: tip}

    engine.publish(alice.event(5, ("a", alice.coordinate("repo"))))
    assert not engine.repository(carol, "repo").exists()
    assert sql(engine.data.root, "SELECT kind FROM served") == [(5,)]


def test_a_copy_that_is_deleted_does_not_take_the_older_repository_along(engine, alice, bob, carol):
    tags = [("maintainers", bob.pubkey)]
    for owner in (alice, carol):
        engine.publish(listing_us(owner, "repo", tags=tags))
        engine.advance(1)
    engine.publish(bob.state("repo", tip := engine.fetcher.commit("first")))
    engine.push(alice, "repo", {MAIN: tip})
    engine.publish(carol.event(5, ("a", carol.coordinate("repo"))))
    assert engine.refs(alice, "repo") == {MAIN: tip}


@pytest.mark.parametrize("names_the_signer", ["from the start", "afterwards"])
def test_an_older_namesake_does_not_take_a_repository_along_by_naming_its_maintainer(
    engine, alice, bob, carol, names_the_signer
):
    tags = [("maintainers", bob.pubkey)]
    engine.host(carol, "repo", tags=tags if names_the_signer == "from the start" else [])
    engine.advance(1)
    tip = engine.fetcher.commit("the team's work")
    engine.publish(listing_us(alice, "repo", tags=tags), bob.state("repo", tip))
    engine.push(alice, "repo", {MAIN: tip})
    engine.publish(listing_us(carol, "repo", tags=tags))

    engine.publish(carol.event(5, ("a", carol.coordinate("repo"))))
    assert engine.repository(alice, "repo").exists()
    assert engine.refs(alice, "repo") == {MAIN: tip}


def test_why_says_that_a_repository_is_withdrawn(hosted):
    assert "withdrawn" not in hosted.run("why", hosted.name).out
    turn_private(hosted)
    for text in (hosted.name, hosted.target):
        assert f"{hosted.target} is withdrawn" in hosted.run("why", text).out


def test_a_stranger_who_turns_private_withdraws_nothing(hosted, server):
    named = {"maintainers": [hosted.owner], "tags": PRIVATE}
    refusal(server, server.announcement(Author(), hosted.name, **named))
    assert hosted.served() == hosted.events


def test_expired_events_go_when_their_authors_delete_them_or_vanish(tmp_path):
    with serving(data := tmp_path / "data", hold_seconds=1) as server:
        hosted = Hosted(server, Work(tmp_path / "work"), "demo")
        owner, guest = hosted.owner, hosted.guest
        state = owner.state("demo", {"refs/heads/main": hosted.tip, "refs/heads/merger": "a" * 40})
        request = guest.pull_request(owner, "demo", "b" * 40, tags=[("subject", "my address")])
        server.publish(state, request)
        for event in (state, request):
            wait_for(lambda event=event: "never came" in hosted.run("why", event.id).out)
        assert b"merger" in server.get(server.path(owner, "demo")).data

        server.publish(owner.delete(state), guest.event(62, ("relay", "ALL_RELAYS")))
        wait_for(lambda: b"merger" not in server.get(server.path(owner, "demo")).data)
    assert holders(data, "merger", "my address", hosted.issue.content) == []


def test_a_clean_stop_leaves_no_remnant_of_a_key_that_has_vanished(engine, alice, bob):
    """SQLite leaves one rarely, so one is put where it would: in the unused middle of a page."""
    engine.host(alice, "repo")
    engine.publish(bob.issue(alice, "repo"))
    engine.system.stop()
    ((page,),) = sql(engine.data.root, "SELECT rootpage FROM sqlite_master WHERE name = 'bans'")
    with engine.data.database.open("r+b") as file:
        file.seek(page * 4096 - 2048)
        file.write(b"my address")
    engine.restart()
    engine.publish(bob.event(62, ("relay", "ALL_RELAYS")))
    engine.system.stop()
    assert b"my address" not in engine.data.database.read_bytes()


def test_the_commit_of_a_banned_author_returns_only_if_somebody_pushes_it(hosted, server):
    hosted.run("ban", hosted.guest.npub)
    assert not can_fetch(hosted.url, hosted.proposal)
    again = Author().pull_request(hosted.owner, hosted.name, hosted.proposal)
    server.publish(again)
    assert not server.serves(again) and not can_fetch(hosted.url, hosted.proposal)

    hosted.work.git("push", hosted.url, f"{hosted.proposal}:refs/nostr/{again.id}")
    assert server.serves(again) and can_fetch(hosted.url, hosted.proposal)


def test_a_webhook_that_is_behind_is_not_sent_what_was_purged(tmp_path):
    is_back = threading.Event()
    with (
        Receiver(lambda _: 204 if is_back.wait(30) else 503) as receiver,
        serving(tmp_path / "data", webhooks=receiver.url) as server,
    ):
        hosted = Hosted(server, Work(tmp_path / "work"), "demo")
        hosted.run("purge", hosted.issue.id, "--yes")
        is_back.set()
        wait_for(lambda: any(entry["type"] == "dropped" for entry in receiver.taken))
    released, dropped = (entry for entry in receiver.taken if entry.get("id") == hosted.issue.id)
    assert (released["event"], dropped["reason"]) == (None, "banned")


def test_a_secret_goes_by_the_documented_steps_and_cannot_be_brought_back(tmp_path):
    with serving(tmp_path / "data", sync_delay=0) as server, GitHost("127.0.0.2") as elsewhere:
        hosted = Hosted(server, work := Work(tmp_path / "work"), "demo")
        owner, guest, partner = hosted.owner, hosted.guest, Author()
        join(hosted, partner)
        secret = work.commit("hunter2", "KEY")
        text = work.git("format-patch", "--stdout", "-1")
        server.publish(patch := guest.event(1617, ("a", owner.coordinate("demo")), content=text))
        state = server.push(partner, "demo", work)
        request = guest.pull_request(owner, "demo", on_top := work.commit("on top of it"))
        work.git("push", hosted.url, f"HEAD:refs/nostr/{request.id}")
        server.publish(request)
        copy = elsewhere.add("copy", work.git_dir)
        work.git("reset", "--quiet", "--hard", hosted.tip)
        clean = work.commit("no secret")
        server.push(owner, "demo", work)

        said = hosted.run("purge", hosted.target, "--unreachable", "--yes").out
        assert f"refs/nostr/{request.id} (it keeps a dropped commit" in said and patch.id in said
        assert f"{hosted.target} refs/heads/main\n" in said and holders(server.data, secret)
        for event in (request, patch):  # Each is named again, for as long as it is there.
            assert event.id in hosted.run("purge", hosted.target, "--unreachable", "--yes").out
            hosted.run("purge", event.id, "--yes")
        assert holders(server.data, secret, on_top, "hunter2") == []
        assert not server.serves(state) and main_of(server, partner, "demo") == clean

        refusal(server, state)
        addressed = ("a", owner.coordinate("demo"))
        refusal(server, guest.event(1619, addressed, ("E", request.id), ("c", clean)))
        refusal(server, Author().pull_request(owner, "demo", secret, copy))
        work.git("reset", "--quiet", "--hard", secret)
        child = work.commit("built on the secret")
        fetched = Author().pull_request(owner, "demo", child, elsewhere.add("more", work.git_dir))
        server.publish(fetched)
        wait_for(lambda: "removed the commit" in hosted.run("why", fetched.id).out)
        pushed = try_git(work.path, "push", hosted.url, f"HEAD:refs/nostr/{fetched.id}")
        assert "removed the commit" in pushed.stderr
        assert holders(server.data, secret) == []
    assert not problems(server.data)


def test_a_server_that_is_rebuilt_with_its_saved_bans_does_not_get_them_back(tmp_path):
    flags, bans = ("--allow-private-hosts",), tmp_path / "bans.json"
    with serving(tmp_path / "old") as old:
        kept, banned = (Hosted(old, Work(tmp_path / name), name) for name in ("kept", "banned"))
        run(old.data, "backup", tmp_path / "peer")
        kept.run("purge", kept.request.id, "--yes")
        banned.run("ban", banned.target, "--reason", "a notice")
        bans.write_text(run(old.data, "bans", "--json").out, "utf-8-sig")
    said = run(tmp_path / "new", "ban", "--from", bans).out
    assert "2 bans" in said and "a new data directory" in said
    assert run(tmp_path / "new", "bans", "--json").json == run(old.data, "bans", "--json").json

    with serving(tmp_path / "peer", port=old.port) as peer:
        rebuilding = {"bootstrap_relay": peer.ws, "archive_all": True, **UNHURRIED}
        with Server(tmp_path / "new", *flags, host="127.0.0.2", **rebuilding) as new:
            kept.server = banned.server = new
            wait_for(lambda: kept.served() == kept.events - {kept.request})
            wait_for(lambda: " live " in run(new.data, "status").out)
            assert not banned.served() and not holders(new.data, kept.request.sig, kept.proposal)


@pytest.mark.parametrize("text", ["", "[]", '{"bans": [{"target": "demo"}]}', "\udcff"], ids=ascii)
def test_a_file_that_holds_no_saved_bans_is_named(tmp_path, text):
    (file := tmp_path / "bans.json").write_text(text, errors="surrogateescape")
    said = run(tmp_path / "data", "ban", "--from", file, status=2).err
    assert "is not what `bans --json` prints" in said and not (tmp_path / "data").exists()


def test_a_target_that_misses_is_pointed_out(hosted):
    assert "Check the spelling" in hosted.run("ban", f"{hosted.target}x").out
    assert "Check the spelling" in hosted.run("purge", f"{hosted.target}y", "--yes").out
    assert "was not banned" in hosted.run("unban", f"{hosted.target}z").out
    assert "Check the spelling" not in hosted.run("ban", hosted.target).out
    for commit in (hosted.tip, f"{hosted.url}/commit/{hosted.tip}"):
        assert "--unreachable" in hosted.run("purge", commit, "--yes", status=2).err


@pytest.mark.parametrize("is_in_order", [True, False])
def test_patches_that_build_on_a_dropped_commit_are_named(engine, alice, bob, is_in_order):
    """Their context lines may show the secret."""
    clean, repo = engine.host(alice, "repo"), ("a", alice.coordinate("repo"))
    advance(engine, alice, secret := engine.fetcher.commit("secret", clean))
    nameless = f"From {'0' * 40} Mon Sep 17 00:00:00 2001\n"
    first = bob.event(1617, repo, ("commit", "1" * 40), ("parent-commit", secret), content=nameless)
    second = bob.event(1617, repo, ("commit", "2" * 40), ("parent-commit", "1" * 40))
    for patch in (first, second) if is_in_order else (second, first):
        engine.publish(patch)
    engine.publish(bob.event(1617, repo, ("parent-commit", clean), content=nameless))
    advance(engine, alice, engine.fetcher.commit("rewritten", clean))
    for _ in range(2):
        purged = purge(engine.system, f"{alice.npub}/repo", True, True, "a test")
        assert purged.patches == sorted([first.id, second.id])
