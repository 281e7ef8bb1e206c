"""`status`, `why`, `retry` and `history`."""

import shlex

import pytest
from dulwich.protocol import pkt_line

from purgatorio.nostr.bech32 import encode
from tests.admin.conftest import ESCAPES, run, serving
from tests.support.cli import purgatorio
from tests.support.events import Author
from tests.support.git import Work
from tests.support.server import Server, wait_for


def why(server, target):
    return run(server.data, "why", target, "--json", status=None).json


def outcomes(server, event):
    (held,) = why(server, event.id)["held"]
    return [source["outcome"] for source in held["sources"]]


def hold(server, owner, identifier, work, *urls):
    """Publish a repository without pushing it."""
    announcement = server.announcement(owner, identifier, *urls)
    state = owner.state(identifier, work.refs())
    server.publish(announcement, state)
    return announcement, state


def test_why_tells_what_is_missing_what_each_source_said_and_what_to_do(
    shared, alice, work, host, tmp_path
):
    stale = Work(tmp_path / "stale")
    stale.commit("other")
    urls = host.add("stale", stale.git_dir), f"{host.url}/gone"
    announcement, state = hold(shared, alice, "stalled", work, *urls)
    before = run(shared.data, "why", state.id).out
    assert before.count("has not been asked yet") == 2
    assert "The next try is in 3 min" in before and "expires in 30 min" in before

    assert "Hunting for stalled now" in run(shared.data, "retry", "stalled").out
    wait_for(lambda: outcomes(shared, state) == ["missing", "no_repository"])
    told = run(shared.data, "why", f"{alice.npub}/stalled").out
    assert f"announcement {announcement.id}" in told and f"state {state.id}" in told
    assert f"missing {work.git('rev-parse', 'HEAD')} for refs/heads/main" in told
    assert f"{urls[0]} does not have the objects" in told
    assert f"{urls[1]} has no public git repository there" in told
    assert "Push the signed branches and tags" in told and "Correct the clone URLs" in told

    host.add("gone", work.git_dir)
    run(shared.data, "retry", state.id)
    wait_for(lambda: shared.serves(state))
    assert why(shared, state.id)["served"]
    assert f"is served, at state {state.id}" in run(shared.data, "why", "stalled").out


def test_why_keeps_owners_of_one_identifier_apart(shared, alice, work):
    own = hold(shared, alice, "common", work)
    others = hold(shared, Author(), "common", work)
    ids = [held["id"] for held in why(shared, f"{alice.npub}/common")["held"]]
    assert ids == [event.id for event in own]
    assert len(why(shared, "common")["held"]) == len(own + others)


def test_why_names_the_ref_for_a_held_pull_request(shared, alice, work):
    shared.host_repository(alice, "reviewed", work)
    request = Author().pull_request(alice, "reviewed", work.commit("proposed"))
    shared.publish(request)
    assert f"Push the commit to refs/nostr/{request.id}" in run(shared.data, "why", request.id).out


def test_why_answers_for_refused_and_unknown_events(shared, alice, work):
    shared.host_repository(alice, "guarded", work)
    usurper = Author().state("guarded", work.refs())
    with shared.connect() as client:
        assert not client.publish(usurper)[0]
    wait_for(lambda: why(shared, usurper.id)["departed"])
    told = run(shared.data, "why", usurper.id).out
    assert "Refused" in told and "not authorized" in told
    assert "nothing to retry" in run(shared.data, "retry", usurper.id, status=1).out
    assert "Nothing is known" in run(shared.data, "why", "f" * 64, status=1).out


def test_status_shows_what_is_held_and_a_domain_that_asked_for_a_pause(server, alice, work, host):
    host.quirk = lambda exchange: exchange.reply(429, Retry_After="600")
    hold(server, alice, "tool", work, f"{host.url}/tool")
    run(server.data, "retry", "tool")

    def paused():
        status = run(server.data, "status", "--json").json
        return any(one["paused_for"] and one["queued"] for one in status["domains"]) and status

    status = wait_for(paused)
    assert (status["held"]["announcements"], status["held"]["states"]) == (1, 1)
    assert [entry["identifier"] for entry in status["queue"]] == ["tool"]

    run(server.data, "retry", "tool")  # It is no way round the pause.
    rows = [line.split() for line in run(server.data, "status").out.splitlines()]
    assert ["127.0.0.2", "0/5", "1/60", "1", "10", "min", "ok"] in rows


def test_status_shows_each_peer(shared, tmp_path):
    flags = ("--allow-private-hosts", "--bootstrap-relay", shared.ws)
    with Server(tmp_path / "data", *flags, host="127.0.0.3") as server:
        wait_for(lambda: "live" in run(server.data, "status").out)
        (peer,) = run(server.data, "status", "--json").json["peers"]
        assert peer["url"].rstrip("/") == shared.ws


def test_escapes_in_names_and_remote_errors_show_as_text(shared, alice, work, host):
    def complain(exchange):
        if exchange.command != "GET":
            return exchange.reply(400)
        error = pkt_line(f"ERR {ESCAPES}".encode())
        body = pkt_line(b"# service=git-upload-pack\n") + b"0000" + error
        return exchange.reply(200, body, Content_Type="application/x-git-upload-pack-advertisement")

    host.quirk = complain
    _, state = hold(shared, alice, ESCAPES, work, f"{host.url}/tool")
    outputs = [run(shared.data, "retry", ESCAPES).out]
    wait_for(lambda: all(outcomes(shared, state)))
    (source,) = why(shared, state.id)["held"][0]["sources"]
    assert "owned" in source["answer"]
    for command in (["why", ESCAPES], ["why", ESCAPES, "--json"], ["history", ESCAPES]):
        outputs.append(run(shared.data, *command).out)
    outputs += [run(shared.data, "status", *flags).out for flags in ([], ["--json"])]
    for output in outputs:
        assert "[bold]<b>" in output
        assert output.replace("\n", "").isprintable()


@pytest.mark.parametrize("running", [True, False])
def test_retry_revives_what_has_expired(tmp_path, alice, work, host, running):
    with serving(tmp_path / "data", hold_seconds=1) as server:
        announcement, state = hold(server, alice, "late", work, host.add("late", work.git_dir))
        wait_for(lambda: len(why(server, "late")["departed"]) == 2)
        told = run(server.data, "why", state.id).out
        assert "never came" in told and f"purgatorio retry {state.id}" in told

        server.settings["hold_seconds"] = 1800
        server.restart() if running else server.stop()
        told = run(server.data, "retry", state.id, "--allow-private-hosts").out
        assert f"Revived announcement {announcement.id}" in told
        if not running:
            assert "2 released, 0 still held" in told
            server.start()
        wait_for(lambda: server.serves(state) and server.serves(announcement))
        assert why(server, "late")["departed"] == []


def test_a_stopped_directory_explains_without_fetching_or_ageing(server, alice, work, host):
    asked = []
    host.quirk = lambda exchange: asked.append(exchange.path)
    _, state = hold(server, alice, "tool", work, f"{host.url}/gone")
    server.stop()
    first, second = (why(server, state.id)["held"][0] for _ in range(2))
    assert first == second and not asked
    assert [source["url"] for source in first["sources"]] == [f"{host.url}/gone"]

    told = run(server.data, "retry", "tool", "--allow-private-hosts", status=1).out
    assert "0 released, 2 still held" in told and "purgatorio why" in told
    assert outcomes(server, state) == ["no_repository"]


def test_history_gets_back_what_a_force_push_replaced(server, alice, work, tmp_path):
    name = "it's $(mine)"
    server.host_repository(alice, name, work)
    lost = work.commit("precious")
    work.git("tag", "--annotate", "--message=Tag", "v1")
    replaced = server.push(alice, name, work)
    work.git("tag", "--delete", "v1")
    work.git("reset", "--hard", "HEAD~")
    work.commit("rewritten")
    server.push(alice, name, work)

    for place, target in (("online", name), ("offline", replaced.id)):
        told = run(server.data, "history", target).out
        assert "2 former states" in told and told.count("in no branch or tag now") == 2
        command = next(line for line in told.splitlines() if "git fetch" in line)
        assert (server.url in command) == (place == "online")
        rescue = Work(tmp_path / place)
        rescue.git(*shlex.split(command)[1:])
        assert rescue.git("rev-parse", f"recovered/{replaced.id[:8]}/main") == lost
        assert rescue.git("rev-parse", f"recovered/{replaced.id[:8]}/v1^{{}}") == lost
        server.stop()
    assert "No repository" in run(server.data, "history", "other", status=1).out


def test_the_start_of_an_id_is_a_target(shared, alice, work):
    state = alice.state("short", work.git("rev-parse", "HEAD"))
    shared.publish(shared.announcement(alice, "short"), state)
    assert [held["id"] for held in why(shared, state.id[:12])["held"]] == [state.id]
    work.git("push", shared.clone_url(alice, "short"), "main")
    assert why(shared, state.id[:12])["served"]
    assert why(shared, f"{alice.npub}/short.git") == why(shared, f"{alice.npub}/short")
    wait_for(lambda: f"released state {state.id[:12]} of short" in shared.log)


def test_an_archive_advises_no_push_to_itself(tmp_path, alice):
    with serving(tmp_path / "data", "--archive-all") as server:
        server.publish(alice.announce("kept"), alice.state("kept", "1" * 40))
        page = server.get(server.path(alice, "kept")).data.decode()
        for told in (run(server.data, "why", "kept").out, page):
            assert "takes no pushes" in told and "tags to this server" not in told


@pytest.mark.parametrize("command", ["why", "retry", "history", "export"])
@pytest.mark.parametrize("prefix", ["npub", "note"])
def test_a_mistyped_code_is_not_taken_for_an_identifier(shared, command, prefix):
    mistyped = encode(prefix, bytes(32)).replace("q", "p", 1)
    done = purgatorio(command, mistyped, "--data", shared.data)
    assert done.returncode == 2 and "wrong checksum" in done.stderr


@pytest.mark.parametrize("command", ["ban", "unban", "purge", "why", "retry", "history"])
def test_a_secret_key_as_a_target_is_named_but_not_repeated(shared, alice, command):
    nsec = encode("nsec", alice.secret)
    for text in (nsec, nsec.upper(), nsec[:-1], f"nostr:{nsec}", f"{nsec}/tool"):
        ran = run(shared.data, command, text, status=2)
        assert "secret key" in ran.err
        assert nsec[5:20] not in (ran.out + ran.err + shared.log).lower()


@pytest.mark.parametrize("takedown", [["ban"], ["purge", "--yes"]], ids=["ban", "purge"])
def test_why_an_identifier_names_the_ban_on_its_repository(shared, alice, work, takedown):
    name = f"to-{takedown[0]}"
    shared.host_repository(alice, name, work)
    shared.host_repository(Author(), name, work)
    run(shared.data, *takedown, f"{alice.npub}/{name}")
    said = run(shared.data, "why", name).out
    assert said.count(f"{alice.npub}/{name} is banned") == 1 and "is served" in said
    assert why(shared, "another")["bans"] == []


def test_why_an_identifier_names_the_ban_on_its_owner(shared, alice, work):
    shared.host_repository(alice, "outlawed", work)
    run(shared.data, "ban", alice.npub)
    assert f"{alice.npub} is banned" in run(shared.data, "why", "outlawed").out
