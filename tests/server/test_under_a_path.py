"""A domain with a path. tests/web/test_deployment.py puts nginx and ngit in front of one."""

import hashlib
import json
import re

import pytest

from purgatorio.nostr.nip34.address import RepoAddress
from purgatorio.nostr.nip34.git_event import parse_git_event
from purgatorio.peers.catalogue import Catalogue
from purgatorio.settings import Settings, SettingsError
from tests.server.private.conftest import PrivateServer, credential
from tests.support.cli import purgatorio
from tests.support.events import Author
from tests.support.git import Work, git
from tests.support.relay import Rejected, RelayClient
from tests.support.server import BUSY, UNHURRIED, Server, wait_for

DOMAIN = "example.test/code/Git"
ROOT = "/code/Git"
ELSEWHERE = ("", "/code", "/code/git", "/code/Gitea", "/other")
ADMIN, OWNER = Author(), Author()
REFS = "/info/refs?service=git-upload-pack"


@pytest.fixture(scope="module")
def mounted(tmp_path_factory):
    home = tmp_path_factory.mktemp("mounted")
    settings = {"domain": DOMAIN, "aliases": "old.test/was", "admins": ADMIN.npub, **UNHURRIED}
    with Server(home / "data", "--contributor-repos", "--no-sync", **settings) as server:
        server.work = Work(home / "work")
        server.work.commit("[a link](README.md)", "README.md")
        server.host_repository(OWNER, "stars", server.work)
        yield server


def test_a_domain_keeps_the_case_of_its_path_and_loses_a_trailing_slash():
    settings = Settings(domain="Example.ORG:8/Git/", aliases=("[::1]/a/b.c",))
    assert settings.domains == ("example.org:8/Git", "[::1]/a/b.c")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((f"x.test{path}", "empty") for path in ("//git", "/a//b", "/.", "/a/../b", "/git//")),
        *((f"x.test/a{odd}b", "letters") for odd in ("?", "#", " ", "%20", "é", "\\", '"')),
        ("x.test/my-npub1s", "ngit"),
        ("https://x.test/git", "scheme"),
        ("/git", "HOST"),
    ],
)
def test_a_bad_path_is_explained(text, cause):
    with pytest.raises(SettingsError, match=f"domain: .*{cause}"):
        Settings(domain=text)


def test_every_route_moves_below_the_path(mounted):
    repo = mounted.path(OWNER, "stars")
    for route in ("", "/", "/healthz", "/metrics", "/robots.txt", repo, repo + REFS):
        assert mounted.get(ROOT + route).status == mounted.get(f"/was{route}").status == 200
        assert {mounted.get(root + route or "/").status for root in ELSEWHERE} == {404}
    for path in (ROOT, f"{ROOT}/"):
        document = json.loads(mounted.get(path, {"Accept": "application/nostr+json"}).data)
        assert document["name"] == "Purgatorio"
        with RelayClient(f"ws://{mounted.address}{path}") as client:
            assert client.count({"#d": ["stars"]}) == 2
    with pytest.raises(Rejected, match="404"):
        RelayClient(f"ws://{mounted.address}")


def test_every_link_carries_the_path_and_leads_somewhere(mounted):
    found, seen = {ROOT}, set()
    while found - seen:
        seen.add(path := min(found - seen))
        response = mounted.get(path)
        assert response.status == 200, path
        links = re.findall(r'(?:href|src|action)="(/[^"#]*)', response.data.decode("latin-1"))
        found |= {link.replace("&amp;", "&") for link in links}
    assert any("/commit/" in path for path in seen)
    page = mounted.get(ROOT + mounted.path(OWNER, "stars")).data.decode()
    assert f"git clone https://{DOMAIN}{mounted.path(OWNER, 'stars')}" in page


@pytest.mark.parametrize(
    ("clone", "relay", "lists_us"),
    [
        (f"{DOMAIN}/x.git", f"{DOMAIN}/", True),
        ("old.test:443/was/x.git", "old.test/was", True),
        ("old.test/code/Git/x.git", DOMAIN, False),
        (DOMAIN, DOMAIN, False),
        (f"{DOMAIN}/x.git", f"{DOMAIN}/relay", False),
        *((f"example.test{root}/x.git", DOMAIN, False) for root in ELSEWHERE),
        *((f"{DOMAIN}/x.git", f"example.test{root}", False) for root in ELSEWHERE),
    ],
)
def test_another_path_on_our_host_is_another_server(mounted, clone, relay, lists_us):
    with mounted.connect() as client:
        event = Author().announce("x", f"https://{clone}", relays=[f"wss://{relay}"])
        accepted, message = client.publish(event)
    assert accepted == lists_us and (accepted or DOMAIN in message)


def test_sync_follows_another_path_on_our_host_but_not_ours():
    def follows(relay):
        return bool(Catalogue(Settings(domain=DOMAIN, bootstrap_relay=f"wss://{relay}")).bootstrap)

    assert follows("example.test") and follows("example.test/other") and not follows(DOMAIN)


def test_authentication_and_vanishing_need_the_path(mounted):
    author = Author()
    issue = author.issue(OWNER, "stars")
    mounted.publish(issue)
    with mounted.connect() as client:
        client.send("EVENT", author.event(1, ("-",)))
        challenge = client.expect("AUTH")[1]
        for root in (*ELSEWHERE, ROOT):
            relay = ("relay", f"wss://example.test{root}")
            client.send("AUTH", proof := author.sign(22242, [relay, ("challenge", challenge)]))
            assert client.expect("OK", proof.id)[2] == (root == ROOT)
            client.publish(author.event(62, relay))
            assert mounted.serves(issue) == (root != ROOT)


def test_an_admin_signs_for_the_path(mounted):
    body = json.dumps({"method": "supportedmethods", "params": []}).encode()
    payload = [("payload", hashlib.sha256(body).hexdigest())]
    for root in (*ELSEWHERE, f"{ROOT}/x", ROOT, f"{ROOT}/"):
        headers = {
            "Authorization": credential(ADMIN, f"https://example.test{root}", "POST", more=payload),
            "Content-Type": "application/nostr+json+rpc",
        }
        status = mounted.request("POST", ROOT, body, headers).status
        assert status == (200 if root.rstrip("/") == ROOT else 401)


def test_a_pull_request_lives_in_prs_below_the_path(mounted):
    guest, tip = Author(), mounted.work.git("rev-parse", "HEAD")
    home = RepoAddress(guest.pubkey, "moon", contributor=True)

    def request(root, **more):
        url = f"https://example.test{root}{home.url_path}"
        return guest.pull_request(OWNER, more.pop("to", "moon"), tip, url, **more)

    with mounted.connect() as client:
        assert not any(client.publish(request(root))[0] for root in (*ELSEWHERE, f"{ROOT}/x"))
    mounted.publish(event := request(ROOT))
    mounted.work.git("push", mounted.url + home.url_path, f"{tip}:refs/nostr/{event.id}")
    assert mounted.serves(event)
    to_both = request(ROOT, to="stars", tags=[("a", OWNER.coordinate("moon"))])
    assert parse_git_event(to_both).homes_elsewhere == [home]


def test_the_private_gate_stands_below_the_path(tmp_path):
    with PrivateServer(tmp_path / "data", OWNER, domain=DOMAIN, sync=False) as server:
        repo = server.path(OWNER, "secret")
        assert server.get(ROOT).status == server.get(f"{ROOT}/healthz").status == 200
        assert server.get(f"{ROOT}/metrics", {"X-Forwarded-For": "127.0.0.7"}).status == 401
        assert server.get(ROOT + repo).status == 401
        # The gate lets a member through, to find that nothing is hosted yet.
        for root in (*ELSEWHERE, ROOT):
            signed = {"Authorization": credential(OWNER, f"https://example.test{root}{repo}")}
            assert server.get(ROOT + repo + REFS, signed).status == (404 if root == ROOT else 401)


def test_a_move_to_another_path_is_noticed_and_an_alias_mends_it(tmp_path):
    (work := Work(tmp_path / "work")).commit("Hello")
    with Server(tmp_path / "data", domain=DOMAIN, sync=False) as server:
        server.host_repository(OWNER, "stars", work)
        old = server.clone_url(OWNER, "stars")
        server.stop()
        # A stopped server's commands take the domain from its data.
        assert purgatorio("status", "--data", server.data).returncode == 0
        server.settings["domain"] = "example.test/new"
        assert f"add --aliases {DOMAIN}\n" in server.start().log
        server.settings["aliases"] = DOMAIN
        assert server.restart().log.count("add --aliases") == 1
        assert "refs/heads/main" in git(tmp_path, "ls-remote", old)


def test_a_peer_follows_a_server_under_a_path(tmp_path):
    (work := Work(tmp_path / "work")).commit("Hello")
    with Server(tmp_path / "first", host="127.0.0.2", sync=False) as first:
        first.settings["domain"] = f"{first.address}/git"
        first.restart().host_repository(OWNER, "stars", work)
        first.publish(issue := Author().issue(OWNER, "stars"))
        settings = {"bootstrap_relay": first.ws, "domain": f"{first.address}/copy", **BUSY}
        with Server(tmp_path / "second", "--archive-all", **settings) as second:
            wait_for(lambda: second.serves(issue))
            assert "refs/heads/main" in git(tmp_path, "ls-remote", second.clone_url(OWNER, "stars"))
