import asyncio
import os
import socket
from contextlib import ExitStack, suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from purgatorio import start
from purgatorio.errors import Refused
from purgatorio.server.relay.querying import Readers
from purgatorio.server.relay.rates import Bucket
from purgatorio.server.smart_http.slots import Slots
from purgatorio.server.smart_http.transfer import Patience
from purgatorio.settings import Settings
from purgatorio.web.clients import SETTINGS, Busy, client_address
from purgatorio.web.links import PublicUrls
from tests.server.wire import commands, pack, pkt
from tests.support.events import Author
from tests.support.git import git, try_git
from tests.support.relay import Rejected
from tests.support.server import Server, wait_for

DENIED = Author()
NOTHING = {"ids": []}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(
        tmp_path_factory.mktemp("strict") / "data",
        "--no-sync",
        domain="git.example",
        trusted_proxies="127.0.0.1",
        allow_repos="demo,banned",
        deny_repos="banned",
        deny_authors=DENIED.npub,
        max_message_bytes=10_000,
        max_subscriptions=2,
        max_filters=2,
        max_results=2,
        events_per_minute=4,
        queries_per_minute=10,
        messages_per_minute=20,
        max_connections=8,
        max_connections_per_address=3,
        max_placeholder_pack_bytes="100KiB",
        max_git_processes=1,
        client_idle_seconds=3,
    ) as running:
        yield running


def git_processes(server):
    return "git_processes 1" in server.get("/metrics").data.decode()


def begin_post(server, path, body, length):
    connection = socket.socket()
    connection.settimeout(30)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect((server.host, server.port))
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def test_lists_and_the_domain_decide_what_is_hosted(server, client, alice):
    def verdict(author, identifier, host):
        clone, relay = f"https://{host}/x.git", f"wss://{host}/"
        with server.connect() as own:
            return own.publish(author.announce(identifier, clone, relays=[relay]))[1]

    assert "must list git.example" in verdict(alice, "demo", "git.example.org")
    assert "allow list" in verdict(alice, "other", "git.example")
    assert "deny list" in verdict(alice, "banned", "git.example")
    assert "deny list" in verdict(DENIED, "demo", "git.example")
    assert verdict(alice, "demo", "GIT.example:443").startswith("purgatory: ")
    fork = f"/prs{server.path(alice, 'demo')}/info/refs?service=git-upload-pack"
    assert server.get(fork).status == 404


def test_limits_on_subscriptions(server, client, alice):
    def refusal(*frame):
        client.send("REQ", *frame)
        return client.expect("CLOSED", frame[0])[2]

    server.publish(server.announcement(alice, "demo"), *(alice.event(5) for _ in range(3)))
    assert len(client.subscribe("a", {"limit": 3})) == len(client.subscribe("b", {})) == 2
    assert "max-subscriptions" in refusal("c", {})
    client.subscribe("b", NOTHING)
    assert "max-filters" in refusal("b", {}, {}, {})
    assert "max-subscription-id-bytes" in refusal("é" * 126, {})
    client.subscribe("x" * 250, NOTHING)


@pytest.mark.parametrize(
    ("noun", "allowed", "answer"),
    [("events", 4, "OK"), ("queries", 10, "CLOSED"), ("messages", 20, "NOTICE")],
)
def test_rates_are_per_connection(server, alice, noun, allowed, answer):
    frame = {"events": ("EVENT", alice.event(5)), "queries": ("COUNT", "c", {})}.get(noun, ("?",))
    for _ in range(2):
        with server.connect() as client:
            for _ in range(2 * allowed):
                client.send(*frame)
            limited = [
                f for _ in range(2 * allowed) if "rate-limited" in str(f := client.receive())
            ]
        assert 0 < len(limited) <= allowed
        assert limited[0][0] == answer
        assert f"{noun}-per-minute" in limited[0][-1]


def test_a_bucket_refills_evenly_up_to_its_size():
    bucket = Bucket("events", lambda: 60, now=0)

    def taken(now):
        count = 0
        with suppress(Refused):
            while True:
                bucket.take(now)
                count += 1
        return count

    assert [taken(now) for now in (0, 0.5, 1, 11, 1000)] == [60, 0, 1, 10, 60]


def test_an_oversized_message_ends_the_connection(client):
    client.send_raw(" " * 10_000)
    assert client.receive()[0] == "NOTICE"
    client.send_raw(" " * 10_001)
    with pytest.raises(ConnectionError, match="1009"):
        client.receive()


def test_connections_are_limited_per_forwarded_address_and_in_all(server):
    def connect(address):
        return server.connect(headers={"X-Forwarded-For": address})

    def all_have_left():
        return "connections 0" in server.get("/metrics").data.decode()

    wait_for(all_have_left)
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(connect("192.0.2.1"))
        with pytest.raises(Rejected, match=r"429.*max-connections-per-address"):
            connect("198.51.100.1, 192.0.2.1")
        for number in range(5):
            stack.enter_context(connect(f"192.0.2.{10 + number}"))
        with pytest.raises(Rejected, match=r"503.*max-connections"):
            connect("192.0.2.99")
    wait_for(all_have_left)
    connect("192.0.2.1").close()


@pytest.mark.parametrize(
    ("remote", "forwarded", "address", "scheme"),
    [
        ("192.0.2.1", "198.51.100.1", "192.0.2.1", "http"),
        ("10.0.0.1", "203.0.113.1, 198.51.100.1, 10.0.0.2", "198.51.100.1", "https"),
        ("::ffff:10.0.0.1", "2001:db8::1:2", "2001:db8::/64", "https"),
        ("10.0.0.1", "198.51.100.1, nonsense", "10.0.0.1", "https"),
    ],
)
def test_only_trusted_proxies_are_believed(remote, forwarded, address, scheme):
    app = web.Application()
    app[SETTINGS] = Settings(domain="git.example:8443", trusted_proxies=("10.0.0.0/8",))
    headers = {"X-Forwarded-For": forwarded, "X-Forwarded-Proto": "https", "Host": "evil.invalid"}
    request = make_mocked_request("GET", "/", headers, app=app).clone(remote=remote)
    assert client_address(request) == address
    assert PublicUrls.of(request).http == f"{scheme}://git.example:8443"


def test_a_pack_over_the_limit_is_refused_by_name(work, url):
    work.commit(os.urandom(2 << 20))
    done = try_git(work.path, "push", url, f"HEAD:refs/nostr/{'1' * 64}")
    assert "max-placeholder-pack-bytes" in done.stderr
    assert "refs/nostr" not in work.git("ls-remote", url)


@pytest.mark.parametrize("hangs_up", [True, False])
def test_a_broken_off_push_gives_its_slot_back(server, alice, work, url, hangs_up):
    server.publish(state := alice.state("demo", tip := work.commit("second")))
    body = commands(("refs/heads/main", tip)) + pack(work, tip)
    path = f"{server.path(alice, 'demo')}/git-receive-pack"
    with begin_post(server, path, body[:-50], len(body)) as stalled:
        wait_for(lambda: git_processes(server))
        if hangs_up:
            stalled.close()
        work.git("push", url, "main")
    assert server.serves(state)
    assert [path.name for path in (server.data / "tmp").iterdir()] == ["empty.git"]


def test_a_stalled_clone_gives_its_slot_back(server, alice, work, tmp_path):
    work.git("config", "core.compression", "0")
    tip = work.commit(os.urandom(12 << 20))
    server.host_repository(alice, "demo", work)
    body = pkt(f"want {tip}\n") + b"0000" + pkt("done\n")
    with begin_post(server, f"{server.path(alice, 'demo')}/git-upload-pack", body, len(body)):
        wait_for(lambda: git_processes(server))
        assert tip in git(tmp_path, "ls-remote", server.clone_url(alice, "demo"))


def test_a_trickle_uses_up_patience_and_a_steady_flow_does_not():
    trickle, steady = Patience(60), Patience(60)
    for _ in range(100):
        trickle.record(waited=1, transferred=10)
        steady.record(waited=1, transferred=2000)
    assert trickle.left < 0
    assert steady.left == 60


def test_one_address_cannot_take_every_slot():
    async def scenario():
        slots = Slots(4, "max-git-processes", wait=0)
        async with slots.taken("a"), slots.taken("a"), slots.taken("a"):
            with pytest.raises(Busy, match="max-git-processes"):
                await slots.taken("a").__aenter__()
            async with slots.taken("b"):
                assert len(slots.holding) == 4
                with pytest.raises(Busy):
                    await slots.taken("c").__aenter__()
        assert len(slots.holding) == 0

    asyncio.run(scenario())


def test_an_endless_query_is_cut_short(tmp_path):
    endless = "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n"

    async def scenario(readers):
        with pytest.raises(Refused, match="took more than"):
            await readers.run("a", lambda database: database.execute(endless))
        assert await readers.run("a", lambda db: db.execute("SELECT 1").fetchone()) == (1,)

    with start(Settings(data=tmp_path)) as system:
        readers = Readers(system, seconds=0)
        asyncio.run(scenario(readers))
        readers.close()
