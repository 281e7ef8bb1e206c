"""Hosts that differ from `git http-backend`."""

import pytest

from purgatorio import FetchResult
from tests.git.fetch.test_fetcher import UNKNOWN, both_protocols, only_v0, turns


def test_a_users_name_in_the_url_is_never_sent(client, serve, work):
    commit, host = work.commit("one"), serve()
    outcome = client.turn(host.clone.replace("://", "://alice@"), commit)
    assert (client.has(commit), outcome.moved_to) == (True, None)
    (request,) = host.requests
    assert "Authorization" not in request.headers
    assert "alice" not in f"{request.path}{request.headers}"


def test_a_url_with_a_password_is_not_dialled(client, serve):
    host = serve()
    outcome = client.turn(host.clone.replace("://", "://alice:secret@"), UNKNOWN)
    assert (outcome.result, host.log) == (FetchResult.FORBIDDEN, [])


@pytest.mark.parametrize("shared", [0, 1, 300])
def test_a_host_that_insists_on_multi_ack_detailed_gives_updates_too(client, serve, work, shared):
    def insist(exchange):
        only_v0(exchange)
        asked = exchange.command == "GET" or b" multi_ack_detailed" in exchange.body
        return not asked and exchange.reply(400)

    entry = "commit refs/heads/main\ncommitter T <t@example.invalid> {} +0000\ndata 0\n\n"
    work.git("fast-import", "--quiet", stdin="".join(map(entry.format, range(300))))
    history, host = work.git("rev-list", "main").split(), serve(insist)
    first = client.turn(host.clone, history[0])
    assert client.has(*history)

    tip = work.commit("more")
    client.turn(host.clone, tip, memo=first.memo, haves=[UNKNOWN, *history[:shared]])
    assert client.has(tip)


@pytest.mark.parametrize("address", ["127.0.0.2", "127.0.0.3"], ids=["same host", "another"])
@pytest.mark.parametrize("to_a_post", [301, 307, 404])
def test_version_two_survives_a_redirect(client, serve, work, address, to_a_post):
    base, on_no_branch = work.commit("one"), work.commit("two")
    work.git("reset", "--hard", base)
    new = serve(address=address)
    statuses = {"GET": 301, "POST": to_a_post}
    old = serve(lambda ask: ask.reply(statuses[ask.command], Location=new.url + ask.path))
    turns(client, old.clone, on_no_branch)
    assert client.has(on_no_branch)


@both_protocols
def test_a_chain_of_redirects_ends_at_either_version(client, serve, work, quirk):
    def redirect_to(url):
        return serve(lambda ask: ask.reply(301, Location=url + ask.path))

    commit, host = work.commit("one"), serve(quirk)
    turns(client, redirect_to(redirect_to(redirect_to(host.url).url).url).clone, commit)
    assert client.has(commit)


def test_a_loop_of_redirects_uses_up_one_turn(client, serve):
    host = serve(lambda exchange: exchange.reply(301, Location=exchange.path))
    assert (client.turn(host.clone, UNKNOWN).result, len(host.log)) == (FetchResult.ANOTHER_TURN, 4)


def test_a_dumb_host_is_told_from_a_missing_repository(client, serve, work):
    def static_files(exchange):
        if exchange.command == "POST":
            return exchange.reply(405)
        listing = (work.git_dir / "info/refs").read_bytes()
        return exchange.reply(200, listing, Content_Type="application/octet-stream")

    commit = work.commit("one")
    work.git("update-server-info")
    outcome = client.turn(serve(static_files).clone, commit)
    assert outcome.result is FetchResult.DUMB_HTTP
    assert "dumb HTTP, which is not supported" in str(outcome)


@both_protocols
@pytest.mark.parametrize("label", ["application/x-git-upload-pack-advertisement", "text/plain"])
def test_a_pack_is_taken_whatever_its_label(client, serve, work, quirk, label):
    def mislabel(exchange):
        send = type(exchange).send_header
        exchange.send_header = lambda name, value: send(
            exchange, name, value.replace("application/x-git-upload-pack-result", label)
        )
        return quirk and quirk(exchange)

    commit = work.commit("one")
    turns(client, serve(mislabel).clone, commit)
    assert client.has(commit)


@pytest.mark.parametrize(
    ("listed", "asked"),
    [
        ("/my repo é.git", "/my%20repo%20%C3%A9.git"),
        ("/my%20repo.git", "/my%20repo.git"),
        ("/100%.git", "/100%25.git"),
        ("/old/../new/./repo.git", "/new/repo.git"),
        ("/%7Ealice/repo.git", "/~alice/repo.git"),
    ],
)
def test_a_path_is_sent_in_its_normal_form(client, serve, listed, asked):
    host = serve()
    client.turn(host.clone.replace("/repo.git", listed), UNKNOWN)
    assert host.log[0] == f"POST {asked}/git-upload-pack"
