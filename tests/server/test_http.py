import asyncio
import json
import socket
import tracemalloc

import pytest
from aiohttp import web

from purgatorio.server.identity import relay_information
from purgatorio.server.sockets import bind, listening
from purgatorio.settings import Settings
from purgatorio.web.clients import SETTINGS

NOSTR_JSON = {"Accept": "text/html, application/nostr+json"}
REFS = "info/refs?service=git-upload-pack"


def allows_any_origin(response):
    return (
        response.headers["Access-Control-Allow-Origin"] == "*"
        and response.headers["Access-Control-Allow-Methods"] == "GET, POST, OPTIONS"
        and "Git-Protocol" in response.headers["Access-Control-Allow-Headers"]
    )


@pytest.fixture
def path(server, alice):
    server.publish(server.announcement(alice, "demo"))
    return server.path(alice, "demo")


def test_the_information_document(server):
    response = server.get("/", NOSTR_JSON)
    assert response.headers["Content-Type"] == "application/nostr+json"
    document = json.loads(response.data)
    assert document["supported_grasps"] == ["GRASP-01", "GRASP-06"]
    assert document["supported_nips"] == [1, 5, 9, 11, 34, 40, 42, 45, 62, 70, 77]
    assert server.domain in document["repo_acceptance_criteria"]
    assert all(document[key] for key in ("name", "description", "version", "pubkey"))
    assert "curation" not in document
    assert document["limitation"]["max_message_length"] == 10 << 20


@pytest.mark.parametrize(
    ("settings", "grasps"),
    [
        ({"allow_repos": ("demo",)}, ["01", "02", "03"]),
        ({"archive_all": True}, ["01", "02", "03", "05"]),
    ],
)
def test_a_selective_server_says_so(settings, grasps):
    document = relay_information(Settings(**settings), "0" * 64)
    assert document["curation"]
    assert document["supported_grasps"] == [f"GRASP-{number}" for number in grasps]


def test_head_mirrors_get(server, path):
    for target in ("/", path, f"{path}/", f"{path}/{REFS}"):
        got, head = server.get(target), server.request("HEAD", target)
        assert (got.status, head.status, head.data) == (200, 200, b"")
        assert got.data
        assert got.headers["Content-Type"] == head.headers["Content-Type"]
        assert allows_any_origin(got)


def test_everything_else_is_not_found(server, alice, bob, path):
    targets = [
        "/nothing",
        "//",
        f"{server.path(bob, 'demo')}/{REFS}",
        f"/npub1bad/demo.git/{REFS}",
        f"/{alice.npub}/demo.git.git/{REFS}",
        f"/{alice.npub}/%ff.git/{REFS}",
        f"/{alice.npub}/%00.git/{REFS}",
        f"/{alice.npub}/%2564emo.git/{REFS}",
        f"/{alice.npub}/..%2F{alice.npub}%2Fdemo.git/{REFS}",
        f"/{alice.npub}/../../tmp/empty.git/{REFS}",
        f"/{alice.npub}/{'x' * 300}.git/{REFS}",
        f"/prs/{alice.npub}/..%2Fx.git/{REFS}",
        f"{path}/info/refs",
        f"{path}/info/refs?service=git-upload-archive",
        f"{path}/HEAD",
        f"{path}/../../../operator.key",
        f"{path}/git-upload-pack",
    ]
    requests = [("GET", target) for target in targets] + [("POST", "/"), ("DELETE", path)]
    for method, target in requests:
        response = server.request(method, target)
        assert response.status == 404, target
        assert allows_any_origin(response)


@pytest.mark.parametrize("target", ["/", "*", "/%zz/%0a/..//", "/npub1bad/x.git/git-receive-pack"])
def test_preflight(server, target):
    response = server.request("OPTIONS", target)
    assert (response.status, response.data) == (204, b"")
    assert allows_any_origin(response)


@pytest.mark.parametrize(
    "sent",
    [
        b"GET / HTTP/1.1\r\nHost: x\r\nbroken header\r\n\r\n",
        b"GET /" + b"x" * 10_000 + b" HTTP/1.1\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n",
    ],
    ids=["header", "length", "handshake"],
)
def test_malformed_http_is_a_quiet_400(server, sent):
    with socket.create_connection((server.host, server.port), 30) as connection:
        connection.sendall(sent)
        answer = connection.recv(4096)
    assert answer.split()[1] == b"400"
    assert b"Access-Control-Allow-Origin: *" in answer
    assert "Traceback" not in server.log


def test_reading_a_small_request_allocates_little():
    async def peak():
        app, listener = web.Application(), bind("127.0.0.1:0")
        app[SETTINGS] = Settings()
        loop = asyncio.get_running_loop()
        async with listening(app, listener):
            with socket.create_connection(listener.getsockname()) as client:
                client.setblocking(False)
                for _ in range(2):  # The first request warms caches up.
                    tracemalloc.clear_traces()
                    client.send(b"HEAD / HTTP/1.1\r\nHost: x\r\n\r\n")
                    assert b"404" in await loop.sock_recv(client, 1000)
                return tracemalloc.get_traced_memory()[1]

    tracemalloc.start()
    try:
        assert asyncio.run(peak()) < 128 * 1024
    finally:
        tracemalloc.stop()
