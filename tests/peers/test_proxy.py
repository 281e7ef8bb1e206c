"""Relays are reached through the proxy too."""

import asyncio
import socket

import pytest

from purgatorio import Settings
from purgatorio.peers.dial import ConnectionFailed, Guard, read_document
from purgatorio.urls import WEBSOCKET, parse_url
from tests.git.fetch.proxy import Proxy
from tests.git.fetch.test_proxy import LOGIN
from tests.peers.relay import OddRelay
from tests.support.cli import purgatorio


def resolver(host, port):
    if host == "proxy.example":
        return ["127.0.0.4"]
    if host == "inside.example":
        return ["127.0.0.1"]
    raise socket.gaierror


@pytest.fixture
def proxy(monkeypatch, alice):
    monkeypatch.setenv("no_proxy", "nothing.example")
    with OddRelay([alice.announce("repo")]) as relay, Proxy(("127.0.0.1", relay.port)) as proxy:
        yield proxy


def test_mirror_reads_a_relay_that_only_the_proxy_reaches(proxy, monkeypatch, tmp_path):
    monkeypatch.setenv("http_proxy", proxy.url)
    done = purgatorio("mirror", "ws://127.0.0.9:1", cwd=tmp_path)
    assert (done.returncode, "1 released" in done.stdout) == (0, True)


def test_the_guard_judges_the_relay_and_not_the_proxy(proxy, monkeypatch):
    def read(url):
        guard = Guard(Settings(use_proxy=True), resolver=resolver)
        return asyncio.run(read_document(guard, parse_url(url, WEBSOCKET)))

    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, proxy.url.replace("127.0.0.4", "me:p%40/%E2%82%AC@proxy.example"))
    for url in ("ws://inside.example", "ws://127.0.0.1", "ws://intranet"):
        with pytest.raises(ConnectionFailed, match="private"):
            read(url)
    assert proxy.requests == []

    read("ws://relay.example")
    proxy.target = None
    with pytest.raises(ConnectionFailed, match=r"^the proxy refused to connect to it$"):
        read("wss://relay.example")
    assert [LOGIN in request for request in proxy.requests] == [True, True]
    with pytest.raises(ConnectionFailed, match="the proxy asks for another password"):
        read("ws://relay.example")
    with Proxy(None) as closed:
        monkeypatch.setenv("http_proxy", closed.url)
    with pytest.raises(ConnectionFailed, match="the proxy: connection refused"):
        read("ws://relay.example")
