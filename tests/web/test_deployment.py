"""Runs the configuration files of docs/deployment.md, with only names, ports and paths changed."""

import random
import re
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import quote

import pytest
import requests

from purgatorio.nostr.nip34.address import RepoAddress
from tests.server.test_ngit import User
from tests.support.cli import ROOT
from tests.support.events import Author
from tests.support.git import git, refs_of
from tests.support.netns import loopback_only
from tests.support.relay import Rejected, RelayClient
from tests.support.server import Server, wait_for
from tests.web.conftest import ODD_IDENTIFIER

PAGE = (ROOT / "docs" / "deployment.md").read_text()
HOST = "127.0.0.9"


def block(language, replacements):
    text = re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not on the PATH")


@contextmanager
def nginx_before(upstream, root, folder, listen):
    moves = dict(re.findall(r"\| `(location .*)` \| `(.*)` \|", PAGE)) if root else {}
    site = block(
        "nginx",
        {
            "    listen [::]:443 ssl;\n": "",
            "listen 443 ssl": f"listen {listen}",
            "/etc/letsencrypt/live/git.example.org": folder,
            "127.0.0.1:7334": upstream,
            **moves,
        },
    )
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}}"
        f" http {{ access_log off; {scratch}\n{site} }}"
    )
    make_certificate = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=t"
        f" -addext subjectAltName=IP:{HOST} -keyout privkey.pem -out fullchain.pem"
    )
    subprocess.run(make_certificate.split(), cwd=folder, check=True, capture_output=True)
    with subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            wait_for(lambda: nginx.poll() is not None or (folder / "nginx.pid").exists())
            assert nginx.poll() is None
            yield
        finally:
            nginx.terminate()


@pytest.fixture(scope="module", params=["", "/git"], ids=["at the root", "under a path"])
def public(tmp_path_factory, request):
    require("nginx", "openssl")
    folder = tmp_path_factory.mktemp("deployment")
    # Bound but not listening, this keeps the port for nginx, which also sets SO_REUSEADDR.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind((HOST, 0))
        address = f"{HOST}:{reserved.getsockname()[1]}"
        config, domain = folder / "purgatorio.toml", address + request.param
        config.write_text(block("toml", {"git.example.org": domain}))
        settings = {"sync": False, "min_free_bytes": 0, "max_connections_per_address": 2}
        with (
            Server(folder / "data", "--config", config, **settings) as server,
            nginx_before(server.address, request.param, folder, f"{address} ssl"),
        ):
            certificate = str(folder / "fullchain.pem")
            yield SimpleNamespace(address=address, domain=domain, certificate=certificate)


def get(public, path, **headers):
    with requests.Session() as session:
        session.trust_env = False
        url = f"https://{public.domain}{path}"
        return session.get(url, headers=headers, verify=public.certificate)


def connect(public, source, headers=()):
    """A relay client that comes from the address `source`, over TLS."""
    host, port = public.address.split(":")
    plain = socket.create_connection((host, port), 30, (source, 0))
    context = ssl.create_default_context(cafile=public.certificate)
    secured = context.wrap_socket(plain, server_hostname=host)
    with patch("socket.create_connection", return_value=secured):
        return RelayClient(f"wss://{public.domain}", headers)


def test_publish_push_subscribe_and_clone_through_tls(public, work, tmp_path):
    owner = Author()
    path = RepoAddress(owner.pubkey, ODD_IDENTIFIER).url_path
    url, relay = f"https://{public.domain}{path}", f"wss://{public.domain}"
    trust = ("-c", f"http.sslCAInfo={public.certificate}")
    # More than nginx takes by default, and enough for git to send it chunked.
    tip = work.commit(random.Random(0).randbytes(3 << 20), "large")
    state = owner.state(ODD_IDENTIFIER, tip)
    with connect(public, "127.0.0.20") as client:
        for event in (owner.announce(ODD_IDENTIFIER, url, relays=[relay]), state):
            accepted, message = client.publish(event)
            assert accepted and message.startswith("purgatory:")
        assert client.subscribe("live", {"ids": [state.id]}) == []
        work.git(*trust, "push", url, "main")
        assert client.expect("EVENT", "live")[2]["id"] == state.id
    git(tmp_path, *trust, "clone", url, "copy")
    assert git(tmp_path / "copy", "rev-parse", "HEAD") == tip
    page = get(public, path).text
    assert f"git clone {url}" in page
    assert f"nostr://{owner.npub}/{quote(public.domain, safe='')}/" in page


def test_connection_limits_count_each_client_and_not_the_proxy(public):
    with connect(public, "127.0.0.21"), connect(public, "127.0.0.21"):
        with pytest.raises(Rejected, match="max-connections-per-address"):
            connect(public, "127.0.0.21", {"X-Forwarded-For": "127.0.0.99"})
        with connect(public, "127.0.0.22") as other:
            assert other.ids({"kinds": [1]}) == []


def test_health_and_relay_information_are_public_but_metrics_are_not(public):
    assert get(public, "/healthz").text == "ok\n"
    information = get(public, "/", Accept="application/nostr+json")
    assert information.json()["name"] == "Example Git"
    assert information.headers["Access-Control-Allow-Origin"] == "*"
    assert get(public, "/metrics").status_code == 404


@pytest.mark.skipif(
    not all(map(shutil.which, ("ngit", "nginx", "openssl"))), reason="needs ngit, nginx and openssl"
)
@loopback_only
def test_ngit_works_through_nginx_under_a_path(tmp_path):
    front = SimpleNamespace(ws=f"ws://{HOST}:8080/git")
    with (
        Server(tmp_path / "data", domain=f"{HOST}:8080/git") as server,
        nginx_before(server.address, server.root, tmp_path, f"{HOST}:8080"),
    ):
        alice, bob = (User(tmp_path / name, front) for name in ("alice", "bob"))
        first, _ = alice.start_repository(front)
        page = server.get(f"/git{server.path(alice, 'demo')}").data.decode()
        bob.git("clone", re.search(r"git clone (nostr://[^<]*)", page)[1], ".")
        assert bob.git("rev-parse", "HEAD") == first
        bob.git("switch", "--create", "pr/mend")
        proposed = bob.commit("mend")
        bob.git("push", "--set-upstream", "origin", "pr/mend")
        assert set(refs_of(server.repository(alice, "demo")).values()) == {first, proposed}


def test_the_containers_health_check_finds_the_server_by_its_settings(tmp_path):
    def check(domain):
        settings = {"PURGATORIO_LISTEN": f"0.0.0.0:{server.port}", "PURGATORIO_DOMAIN": domain}
        command = [sys.executable, ROOT / "container/health.py"]
        done = subprocess.run(command, env=settings, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done.returncode

    with Server(tmp_path / "data", domain="example.org/git", sync=False) as server:
        assert (check(server.domain), check("example.org")) == (0, 1)
    assert check(server.domain) == 1


def test_systemd_finds_nothing_wrong_with_the_unit(tmp_path):
    require("systemd-analyze")
    unit = tmp_path / "purgatorio.service"
    unit.write_text(block("ini", {"/opt/purgatorio/bin/purgatorio": sys.executable}))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    # An unknown key or a bad value is only a warning, which names the unit.
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr
