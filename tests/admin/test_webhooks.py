"""Webhooks: in a real server, and their rules on an engine in this process."""

import asyncio
import base64
import hashlib
import hmac
import json
import socket
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

import aiohttp
import pytest
from aiohttp import web

from purgatorio import Origin, PurgatorioError, Settings, SubmitEvent, start
from purgatorio.admin.bans import ban
from purgatorio.admin.control import ask
from purgatorio.admin.positions import Position, positions_of
from purgatorio.admin.status import Status
from purgatorio.admin.webhooks import Delivery, Webhooks
from purgatorio.cli.status import dashboard
from purgatorio.git.directory import DataDirectory
from purgatorio.messages.requests import ServeStateless
from purgatorio.store.database import reading
from tests.peers.relay import OddRelay
from tests.support.events import Author
from tests.support.git import Work
from tests.support.receiver import Receiver
from tests.support.server import Server, wait_for


@pytest.fixture
def alice():
    return Author()


@pytest.fixture
def system(tmp_path, alice):
    """Its feed has four entries: an announcement and three issues."""
    with start(Settings(data=tmp_path / "data")) as system:
        system.ask(SubmitEvent(alice.announce("repo"), Origin.FILE))
        system.ask(ServeStateless())
        for number in range(3):
            system.ask(SubmitEvent(alice.issue(alice, "repo", str(number)), Origin.FILE))
        yield system


class Waits(list):
    """The back-offs that were due. None of them takes time."""

    async def __call__(self, seconds):
        self.append(seconds)
        await asyncio.sleep(0)


@pytest.fixture
def waits():
    return Waits()


def start_at_the_beginning(system, url):
    """Write a position as earlier releases did."""
    home = system.settings.data / "webhooks"
    if not home.exists():
        home.mkdir()
        (home / hashlib.sha256(url.encode()).hexdigest()).write_text("0\n")


def deliver(
    system,
    url,
    *others,
    until=lambda status: not status.behind,
    waits=asyncio.sleep,
    answer_seconds=30,
    **settings,
):
    async def run():
        async with Webhooks(system, answer_seconds, waits) as hooks, asyncio.timeout(30):
            await hooks.use(replace(system.settings, webhooks=(url, *others), **settings))
            while not until(status := hooks.statuses()[0]):
                await asyncio.sleep(0.005)
            return status

    start_at_the_beginning(system, url)
    return asyncio.run(run())


def discuss(system, author, text):
    system.ask(SubmitEvent(issue := author.issue(author, "repo", text), Origin.FILE))
    return issue


def test_a_server_posts_signed_entries_past_receivers_that_fail_or_hang(tmp_path, alice):
    work, secret, go_on = Work(tmp_path / "work"), tmp_path / "secret", threading.Event()
    commit = work.commit("one")
    secret.write_bytes(b"hush\r\n")
    with (
        Receiver() as good,
        Receiver(lambda _: 500) as dead,
        Receiver(lambda _: go_on.wait(60) and 204) as stuck,
    ):
        urls = [stuck.url, dead.url.replace("//", "//me:hidden@") + "?hidden", good.url + "?a=b"]
        settings = {"webhooks": ",".join(urls), "webhook_secret_file": secret, "sync": False}
        with Server(tmp_path / "data", **settings) as server:
            server.host_repository(alice, "repo", work)
            wait_for(lambda: good.seqs == [1, 2, 3, 4, 5] and 'failing"} 1' in metrics(server))
            wait_for(lambda: "purgatorio_webhook_backlog 5.0" in metrics(server))
            status = ask(Settings(data=server.data), "status", Status)
        go_on.set()

    assert {"ref": "refs/heads/main", "old": None, "new": commit} in good.taken[2]["updates"]
    for path, headers, body in good.requests:
        assert (path, headers["Content-Type"]) == ("/hook?a=b", "application/json")
        assert (
            headers["X-Hub-Signature-256"] == f"sha256={hmac.digest(b'hush', body, 'sha256').hex()}"
        )
    assert dead.requests[0][1]["Authorization"].startswith("Basic ")
    assert (status.webhooks[1].url, status.webhooks[1].behind) == (dead.url, 5)
    for text in ("\n".join(dashboard(status)), server.log):
        assert "it answered HTTP 500" in text and "hidden" not in text


def metrics(server):
    return server.get("/metrics").data.decode()


def test_an_entry_is_repeated_with_back_off_before_the_next_is_sent(system, waits):
    answers = iter([204, *[500] * 10, 302, 200, 404, 204, 204])
    with Receiver(lambda _: next(answers)) as receiver:
        status = deliver(system, receiver.url, waits=waits)
    sent = [json.loads(body)["seq"] for _, _, body in receiver.requests]
    assert sent == [1, *[2] * 12, 3, 3, 4]
    assert waits == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300, 1]
    assert (status.failures, status.problem) == (0, "")
    assert "X-Hub-Signature-256" not in receiver.requests[0][1]


def test_the_position_outlasts_a_stop_and_a_new_token(system, alice):
    with Receiver() as receiver:
        for url in ("{}", "{}", "{}?token=new", "{}?token=newer"):
            discuss(system, alice, url)
            deliver(system, url.format(receiver.url))
    assert receiver.seqs == [1, 2, 3, 4, 5, 6, 7, 8]


def test_receivers_that_differ_only_in_their_query_keep_their_own_positions(system, alice):
    def paths():
        return [path for path, _, _ in receiver.requests]

    with Receiver(lambda _: 204 if "good" in paths()[-1] else 503) as receiver:
        start_at_the_beginning(system, receiver.url + "?bad")
        deliver(system, receiver.url + "?bad", receiver.url + "?good", until=lambda s: s.failures)
        discuss(system, alice, "later")
        receiver.answer = lambda _: 204
        urls = (receiver.url + "?mended", receiver.url + "?good2")
        deliver(system, *urls, until=lambda s: not s.behind and "/hook?good2" in paths())
    assert (paths().count("/hook?mended"), paths().count("/hook?good2")) == (5, 1)


@pytest.mark.parametrize(("kept", "removed"), ["ab", "ba"])
def test_a_new_token_does_not_inherit_a_removed_receivers_position(tmp_path, kept, removed):
    def positions(*tokens, last_seq):
        urls = [f"http://hook.example/?{token}" for token in tokens]
        return [one.seq for one in positions_of(urls, DataDirectory(tmp_path), last_seq)]

    positions(removed, last_seq=1)
    assert positions(removed, kept, last_seq=5) == [1, 5]
    positions(kept, last_seq=9)
    assert positions("new", last_seq=9) == [5]
    assert positions("new", removed, last_seq=9) == [5, 1]


def test_a_new_receiver_starts_from_now_even_if_the_server_is_killed_at_once(tmp_path, alice):
    with Receiver(lambda _: 503) as receiver, Server(tmp_path / "data") as server:
        server.publish(Author().event(0))
        server.settings["webhooks"] = receiver.url
        server.restart().publish(profile := alice.event(0))
        server.kill()
        receiver.answer = lambda _: 204
        server.start()
        assert wait_for(lambda: receiver.taken)[0]["id"] == profile.id


@pytest.mark.parametrize(("content", "gap"), [(b"\xff", "cannot be read"), (b"9\n", "ends at 4")])
def test_a_position_that_is_of_no_use_replays_nothing_and_the_gap_is_told(system, content, gap):
    with Receiver() as receiver:
        deliver(system, receiver.url)
        (position,) = (system.settings.data / "webhooks").iterdir()
        position.write_bytes(content)
        status = deliver(system, receiver.url, until=lambda status: status.delivered == 4)
    assert receiver.seqs == [1, 2, 3, 4] and gap in status.gap


@pytest.mark.parametrize(
    ("text", "status", "tries"),
    [("x" * 110_000, 413, 1), ("x" * 110_000, 500, 4), ("\0", 500, 13)],
    ids=["too large", "crashes on a large one", "crashes on a small one"],
)
def test_an_entry_that_is_not_taken_goes_without_its_body(
    system, alice, waits, text, status, tries
):
    issue, later = discuss(system, alice, text), discuss(system, alice, "later")
    with Receiver(lambda entry: status if entry["event"] == issue.to_dict() else 204) as receiver:
        deliver(system, receiver.url, waits=waits)
    bare = {"seq": 5, "type": "released", "id": issue.id, "event": None, "omitted": True}
    assert receiver.taken[4] == bare and receiver.taken[5]["event"] == later.to_dict()
    assert len(receiver.requests) == 6 + tries


def test_a_receiver_that_is_down_loses_no_body(system, waits):
    answers = iter([*[503] * 21, 500])
    with Receiver(lambda _: next(answers, 204)) as receiver:
        deliver(system, receiver.url, waits=waits)
    assert all(entry["event"] for entry in receiver.taken)


@pytest.mark.parametrize(("asked", "wait"), [("120", 120), ("soon", 1), ("9" * 30, 6 * 3600)])
def test_retry_after_is_obeyed(system, asked, wait):
    with OddRelay() as host:
        host.pages["/hook"] = lambda: web.Response(status=429, headers={"Retry-After": asked})
        url = f"http://127.0.0.1:{host.port}/hook"
        status = deliver(system, url, until=lambda status: status.retry_in)
    assert wait - 1 < status.retry_in <= wait


def test_the_url_is_sent_as_written(system):
    with Receiver() as receiver:
        deliver(system, receiver.url.replace("//", "//me:p%C3%A4ss%40@") + "/%7E/ü?a=%2F%3d+b")
    path, headers, _ = receiver.requests[0]
    assert path == "/hook/%7E/%C3%BC?a=%2F%3d+b"
    assert base64.b64decode(headers["Authorization"].split()[1]).decode() == "me:päss@"


def test_an_event_that_is_hidden_while_its_receiver_is_behind_is_not_sent(system, alice):
    issue = discuss(system, alice, "a secret")

    def answer(entry):
        if entry["seq"] == 1:
            ban(system, issue.id, "", "command", "a test")
        return 204

    with Receiver(answer) as receiver:
        deliver(system, receiver.url)
    assert receiver.taken[4] == {"seq": 5, "type": "released", "id": issue.id, "event": None}
    assert not any(b"a secret" in body for _, _, body in receiver.requests)


def test_an_event_that_is_hidden_during_a_slow_connect_is_not_sent(system, alice, tmp_path):
    issue, data = discuss(system, alice, "a secret"), system.data

    async def hide(*_):
        if not receiver.requests:
            await asyncio.to_thread(ban, system, issue.id, "", "command", "a test")

    async def run(database):
        connecting = aiohttp.TraceConfig()
        connecting.on_connection_create_end.append(hide)
        async with aiohttp.ClientSession(trace_configs=[connecting]) as session:
            position = Position(tmp_path / "position", None, 4)
            hooks = Webhooks(system)
            hooks.database = database
            hook = Delivery(hooks, session, receiver.url, None, position)
            task = asyncio.create_task(hook.run())
            await asyncio.to_thread(wait_for, lambda: receiver.taken)
            task.cancel()

    with Receiver() as receiver, reading(data.database) as database:
        asyncio.run(run(database))
    assert receiver.taken[0] == {"seq": 5, "type": "released", "id": issue.id, "event": None}


def test_a_receiver_that_the_feed_has_left_behind_goes_on_and_the_gap_is_told(system, waits):
    with Receiver(lambda entry: 204 if entry["seq"] == 1 else 503) as receiver:
        deliver(system, receiver.url, waits=waits, until=lambda status: status.failures)
        with closing(sqlite3.connect(system.settings.data / "events.sqlite")) as database, database:
            database.execute("DELETE FROM feed WHERE seq < 4")
        receiver.answer = lambda _: 204
        status = deliver(system, receiver.url, waits=waits)
    assert receiver.seqs == [1, 4]
    assert status.gap == "entries 2 to 3 are no longer kept (feed-days)"


def test_an_event_that_is_deleted_while_its_receiver_fails_is_not_sent(system, alice, waits):
    issue = alice.issue(alice, "repo", "regretted")
    system.ask(SubmitEvent(issue, Origin.FILE))

    def answer(_):
        receiver.answer = lambda _: 204
        system.ask(SubmitEvent(alice.delete(issue), Origin.FILE))
        return 503

    with Receiver(answer) as receiver:
        deliver(system, receiver.url, waits=waits)
    assert receiver.taken[4] == {"seq": 5, "type": "released", "id": issue.id, "event": None}


@pytest.mark.parametrize(("listens", "problem"), [(False, "refused"), (True, "no answer in")])
def test_the_status_names_the_cause(system, listens, problem):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        patience = 0.05 if listens else 30
        status = deliver(system, url, until=lambda status: status.failures, answer_seconds=patience)
        assert problem in status.problem


def test_an_empty_secret_and_a_wrong_url_are_refused(system, tmp_path):
    (tmp_path / "secret").write_text("\n")
    with Receiver() as receiver, pytest.raises(PurgatorioError, match="is empty"):
        deliver(system, receiver.url, webhook_secret_file=str(tmp_path / "secret"))
    for url in ("ci.example/hook", "ws://ci.example", "http://", "http://ci.example:x/?a"):
        with pytest.raises(PurgatorioError, match=r"webhooks: .* expected an http"):
            Settings(webhooks=(url,))
