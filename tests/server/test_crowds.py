"""Clients that take a slot or a descriptor, and do nothing with it."""

import asyncio
import os
import resource
import socket
import sys
from contextlib import AsyncExitStack, ExitStack

import pytest

from purgatorio.server.smart_http.slots import Slots
from purgatorio.web.clients import Busy
from tests.server.wire import commands, pack, pkt
from tests.support.cli import ROOT
from tests.support.git import git
from tests.support.server import Server, wait_for


def after(statement):
    """The command, in a process that has run this first."""
    program = f"import sys; sys.path[0] = {str(ROOT)!r}; {statement}"
    return [sys.executable, "-c", f"{program}; from purgatorio.cli import main; main()"]


def connect(server, address):
    connection = socket.socket()
    connection.settimeout(30)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.bind((address, 0))
    connection.connect((server.host, server.port))
    return connection


def post(server, address, path, body, more=0):
    connection = connect(server, address)
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body) + more}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def test_a_crowd_leaves_slots_for_newcomers_and_for_signed_pushes():
    async def scenario():
        slots = Slots(8, "max-git-processes", wait=0)
        async with AsyncExitStack() as held:
            for address in "aaabbb":
                await held.enter_async_context(slots.taken(address))
            with pytest.raises(Busy):
                await held.enter_async_context(slots.taken("b", signed=True))
            await held.enter_async_context(slots.taken("c"))
            with pytest.raises(Busy):
                await held.enter_async_context(slots.taken("d"))
            await held.enter_async_context(slots.taken("d", signed=True))

    asyncio.run(scenario())


def test_silent_clients_make_way_and_do_not_delay_a_stop(alice, work, tmp_path):
    work.git("config", "core.compression", "0")
    tip = work.commit(os.urandom(8 << 20))
    settings = {"max_git_processes": 4, "client_idle_seconds": 600}
    with Server(tmp_path / "data", "--no-sync", **settings) as server, ExitStack() as crowd:
        server.host_repository(alice, "demo", work)
        path, new = server.path(alice, "demo"), work.commit(os.urandom(4000))
        start = pack(work, new, f"^{tip}")[:1000]
        clone = pkt(f"want {tip}\n") + b"0000" + pkt("done\n")

        def fill_the_slots(first):
            for n in range(first, first + 6):
                push = commands((f"refs/nostr/{n:064x}", new)) + start
                request = ("receive", push, 9999) if n % 3 else ("upload", clone, 0)
                url = f"{path}/git-{request[0]}-pack"
                crowd.enter_context(post(server, f"127.0.0.{n}", url, *request[1:]))
            wait_for(lambda: b"git_processes 4" in server.get("/metrics").data)

        fill_the_slots(10)
        git(tmp_path, "clone", "--bare", server.clone_url(alice, "demo"), "copy")
        assert server.serves(server.push(alice, "demo", work))
        fill_the_slots(20)
        crowd.enter_context(server.connect())
        crowd.enter_context(connect(server, "127.0.0.9")).sendall(b"GET / HT")
        assert server.stop() == 0
        assert "did not end" not in server.log


def test_idle_connections_leave_descriptors_for_others(alice, work, tmp_path):
    scarce = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"
    with (
        Server(tmp_path / "data", "--no-sync", command=after(scarce)) as server,
        ExitStack() as crowd,
    ):
        for number in range(400):
            crowd.enter_context(connect(server, f"127.0.0.{10 + number % 8}"))
        server.host_repository(alice, "demo", work)
        url, path = server.clone_url(alice, "demo"), server.path(alice, "demo")
        git(tmp_path, "clone", "--bare", url, "copy")
        assert "out of file descriptors" not in server.log

        # Now there is none at all, for those who are connected or for the next.
        client = crowd.enter_context(server.connect())
        pages = {page: connect(server, "127.0.0.1") for page in (path, "/", "/metrics")}
        fetch = crowd.enter_context(connect(server, "127.0.0.1"))
        server.get("/healthz")
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, 256))
        for page, connection in pages.items():
            crowd.enter_context(connection).sendall(f"GET {page} HTTP/1.0\r\n\r\n".encode())
            assert connection.recv(12)[-3:] in (b"200", b"503")
        fetch.sendall(f"GET {path}/info/refs?service=git-receive-pack HTTP/1.0\r\n\r\n".encode())
        assert b"Too many open files" in b"".join(iter(lambda: fetch.recv(4096), b""))
        client.publish(alice.state("demo", work.commit("second")))
        crowd.enter_context(connect(server, "127.0.0.1"))
        wait_for(lambda: "out of file descriptors" in server.log)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (256, 256))
        assert server.serves(server.push(alice, "demo", work))


def test_a_stop_does_not_wait_for_work_that_never_ends(tmp_path):
    stuck = "import threading; threading.Thread(target=threading.Event().wait).start()"
    with Server(tmp_path / "data", "--no-sync", command=after(stuck)) as server:
        assert server.stop() == 0
        assert "did not end" in server.log
