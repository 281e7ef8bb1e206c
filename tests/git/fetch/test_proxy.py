"""Fetching through the proxy that the environment names."""

import base64
import shutil
import socket
import ssl

import pytest

from purgatorio import FetchResult, guard
from purgatorio.cli.demo.host import GitHost
from tests.git.fetch.proxy import Proxy
from tests.git.fetch.test_fetcher import UNKNOWN
from tests.git.fetch.test_tls import make_certificate

LOGIN = f"Proxy-Authorization: Basic {base64.b64encode('me:p@/€'.encode()).decode()}"
ADDRESSES = {"inside.example": "127.0.0.2"}


def resolver(host, port):
    if host.startswith("127."):
        return [host]
    if host not in ADDRESSES:
        raise socket.gaierror
    return [ADDRESSES[host]]


@pytest.fixture(autouse=True)
def no_ambient_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def proxy(stack, serve, monkeypatch):
    proxy = stack.enter_context(Proxy(serve().server_address))
    monkeypatch.setenv("all_proxy", proxy.url.replace("://", "://me:p%40/%E2%82%AC@"))
    return proxy


@pytest.fixture
def client(connect):
    return connect(resolver, allow_private_hosts=False, use_proxy=True)


def test_a_name_that_only_the_proxy_resolves_is_fetched(client, proxy, work):
    commit = work.commit("one")
    client.turn("http://git.example/repo.git", commit)
    assert client.has(commit)
    assert proxy.requests[0].startswith("POST http://git.example/repo.git/git-upload-pack ")
    assert LOGIN in proxy.requests[0]


@pytest.mark.parametrize("host", ["inside.example", "127.0.0.2", "intranet", "db.internal"])
def test_the_address_guard_holds_behind_a_proxy(client, proxy, host):
    outcome = client.turn(f"http://{host}/repo.git", UNKNOWN)
    assert (outcome.result, proxy.requests) == (FetchResult.FORBIDDEN, [])


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_https_is_tunnelled_and_its_certificate_checked(connect, proxy, work, stack, tmp_path):
    certificate, commit = make_certificate(tmp_path, "git.example"), work.commit("one")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certificate)
    host = GitHost("127.0.0.2")
    host.socket = tls.wrap_socket(host.socket, server_side=True)
    stack.enter_context(host).add("x", work.git_dir)
    proxy.target = host.server_address
    client = connect(resolver, use_proxy=True, ca_file=certificate[0])

    assert client.turn("https://other.example/x", commit).detail.startswith("TLS failed")
    logins = []
    host.quirk = lambda exchange: logins.append(exchange.headers["Proxy-Authorization"])
    client.turn("https://git.example/x", commit)
    assert client.has(commit) and set(logins) == {None} and LOGIN in proxy.requests[-1]
    assert proxy.requests[-1].startswith("CONNECT git.example:443 ")


def test_a_proxy_at_fault_is_named_and_never_gone_around(client, proxy, monkeypatch):
    def answer():
        outcome = client.turn("https://git.example/x", UNKNOWN)
        assert outcome.result is FetchResult.UNREACHABLE
        return outcome.detail

    proxy.target = None
    assert answer() == "the proxy refused to connect to it"
    with Proxy(None) as closed:
        monkeypatch.setenv("https_proxy", closed.url)
    assert answer() == "the proxy: Connection refused"
    monkeypatch.setenv("https_proxy", "socks5h://me:secret@127.0.0.4:1")
    assert answer().startswith("https_proxy is not an http") and "secret" not in answer()


@pytest.mark.parametrize(
    ("variables", "url", "chosen"),
    [
        ({"http_proxy": "p:1", "all_proxy": "q:1"}, "http://a.example", "http://p:1"),
        ({"HTTP_PROXY": "p:1"}, "http://a.example", None),
        ({"http_proxy": "p:1"}, "https://a.example", None),
        ({"HTTPS_PROXY": "HTTP://p:1/ ", "https_proxy": ""}, "wss://a.example", "http://p:1"),
        ({"ALL_PROXY": "p:1", "no_proxy": "b.example, .a.example"}, "ws://x.a.example", None),
        ({"ALL_PROXY": "p:1", "NO_PROXY": "10.0.0.0/8"}, "http://10.1.2.3:81", None),
        ({"ALL_PROXY": "p:1", "no_proxy": "*"}, "http://a.example", None),
    ],
)
def test_the_variables_are_read_as_git_reads_them(monkeypatch, variables, url, chosen):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert guard.proxy_for(url) == (chosen and guard.Proxy(chosen))
