"""An outsider learns nothing. Routes and verbs are read off the source, so new ones are walked."""

import ast
import asyncio
import json
import os
import re
from types import SimpleNamespace

import msgspec
import pytest

from purgatorio.admin.tokens import Tokens
from purgatorio.errors import Refused, Stopped
from purgatorio.git.directory import DataDirectory
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.server.gate import AUTH_REQUIRED, OPEN_PATHS, Door
from purgatorio.server.members import Members
from purgatorio.settings import Settings
from purgatorio.web.clients import Traffic
from purgatorio.web.monitoring import Monitoring
from tests.server.private.conftest import answer_to, authenticate, credential, encoded
from tests.server.private.test_tokens import basic
from tests.support.cli import ROOT
from tests.support.events import Author
from tests.support.git import Work, try_git
from tests.support.server import wait_for

METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE")
LISTING = "/info/refs?service=git-upload-pack"


def texts_in(*packages, like):
    files = [path for name in packages for path in (ROOT / "purgatorio" / name).rglob("*.py")]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_text()))]
    texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
    return sorted(text for text in texts if isinstance(text, str) and re.fullmatch(like, text))


def seen(response):
    headers = {name: value for name, value in response.getheaders() if name != "Date"}
    return response.status, headers, response.data


def test_every_route_gives_the_same_empty_refusal(team):
    words = texts_in("server", "web", like=r"[a-z./][a-z0-9./-]*")
    assert {"info/refs", "git-upload-pack", "/metrics"} <= set(words)
    real = team.path(team.member, "secret")
    status, headers, body = refusal = seen(team.get(real))
    assert (status, body) == (401, b"")
    realm = f'realm="{team.domain}"'
    challenges = team.get(real).headers.get_all("WWW-Authenticate")
    assert challenges == [f'Nostr {realm}, method="GET"', f"Basic {realm}"]
    assert headers["Access-Control-Allow-Origin"] == "*"

    for word in words:
        for path in {f"{base}/{word.lstrip('/')}" for base in ("", real)}:
            if path not in OPEN_PATHS:
                assert seen(team.get(path)) == refusal, path
    absent = (team.path(team.member, "absent"), team.path(Author(), "secret"))
    for base in (real, real.removesuffix(".git"), f"/prs{real}", f"/healthz/..{real}", *absent):
        for rest in ("", LISTING, "/git-upload-pack", "/git-receive-pack"):
            for method in METHODS:
                found = seen(team.request(method, base + rest))
                assert found == refusal or (method == "HEAD" and found[::2] == (401, b""))


def test_the_open_routes_do_not_depend_on_what_is_stored(team):
    def everything():
        asked = [(method, path) for method in (*METHODS, "OPTIONS") for path in sorted(OPEN_PATHS)]
        asked += [("GET", "/?page=2"), ("GET", "/?q=another"), ("OPTIONS", real)]
        accepts = ({}, {"Accept": "application/nostr+json"})
        return [seen(team.request(*one, headers=accept)) for one in asked for accept in accepts]

    real = team.path(team.colleague, "another")
    before = everything()
    team.host_repository(team.colleague, "another", team.work)
    assert everything() == before
    names = [text for key in (team.member, team.colleague) for text in (key.npub, key.pubkey)]
    assert not [name for name in (*names, "secret") if name in str(before)]
    assert re.search(b'(?s)This server is private.*href="/login"', team.get("/").data)
    document = json.loads(team.get("/", {"Accept": "application/nostr+json"}).data)
    assert "GRASP-08" in document["supported_grasps"] and 98 in document["supported_nips"]
    assert document["limitation"]["auth_required"] is True


def test_a_browser_gets_one_page_that_leads_on_whatever_it_asks_for(team):
    real, absent = (team.path(team.member, name) for name in ("secret", "absent"))
    status, _, body = refusal = seen(team.get(real, {"Accept": "text/html"}))
    assert status == 401 and b'href="">Sign in' in body
    for path in (absent, f"{real}/tree/main", "/login", "/metrics"):
        assert seen(team.get(path, {"Accept": "text/html"})) == refusal


def test_metrics_count_a_damaged_repository_without_naming_it(team, tmp_path):
    owner, work = team.member, Work(tmp_path / "work")
    work.commit("lost")
    team.host_repository(owner, "broken", work)
    (pack,) = team.repository(owner, "broken").glob("objects/pack/*.pack")
    pack.chmod(0o644)
    os.truncate(pack, 40)
    try_git(tmp_path, *team.signed(owner, "broken"), "clone", team.clone_url(owner, "broken"))
    token = basic(Tokens(DataDirectory(team.data)).add("Prometheus"))
    metrics = wait_for(
        lambda: b"damaged_repositories 1" in (text := team.get("/metrics", token).data) and text
    )
    assert b"broken" not in metrics and b"npub" not in metrics


def test_a_failing_health_check_gives_no_details():
    def vitals():
        raise Stopped("cannot align secret")

    dead = SimpleNamespace(settings=Settings(private=True), vitals=vitals)
    response = asyncio.run(Monitoring(dead, list, list, Traffic()).healthz(None))
    assert response.status == 503 and "secret" not in response.text


def test_a_credential_must_be_right_in_every_part(team):
    key, path = team.colleague, team.path(team.member, "secret")
    url = team.url + path
    forged = msgspec.structs.replace(
        Author().sign(27235, [("u", url), ("method", "GET")]), pubkey=key.pubkey
    )
    wrong = [
        credential(Author(), url),
        encoded(forged.to_json()),
        *(credential(key, url + end) for end in ("/info/refs", "?x", "x")),
        credential(key, team.clone_url(team.member, "other")),
        credential(key, f"http://other.example{path}"),
        credential(key, team.ws + path),
        credential(key, url, method="POST"),
        credential(key, url, kind=1),
        *(credential(key, url, age=age) for age in (90, -90)),
        *(credential(key, url, more=[tag]) for tag in (("u", url), ("method", "GET"))),
        credential(key, url).replace("Nostr", "Basic"),
        *("Nostr", "Nostr ***", "Nostr \xe9", encoded(b"[]"), encoded(b"\xff")),
    ]
    refusal = seen(team.get(path + LISTING))
    for header in wrong:
        found = team.get(path + LISTING, {"Authorization": header, "Host": "other.example"})
        assert seen(found) == refusal, header

    right = credential(key, url.replace("secret", "%73ecret"), more=[("payload", "0")], age=30)
    for rest in ("", LISTING, LISTING):
        assert team.get(path + rest, {"Authorization": right}).status == 200
    absent = credential(key, team.clone_url(key, "absent"))
    assert team.get(team.path(key, "absent") + LISTING, {"Authorization": absent}).status == 404


def test_membership_lets_one_clone_but_not_push(team, tmp_path):
    url, signed = team.clone_url(team.member, "secret"), team.signed(team.member, "secret")
    assert try_git(tmp_path, "clone", url, "copy").returncode
    assert try_git(tmp_path, *signed, "clone", url, "copy").returncode == 0
    pushed = try_git(tmp_path / "copy", *signed, "push", "origin", "main:unsigned")
    assert "authorisation failed" in pushed.stderr


def test_every_verb_is_refused_until_a_member_has_authenticated(team):
    verbs = texts_in("server/relay", like=r"[A-Z][A-Z-]+")
    assert {"REQ", "COUNT", "NEG-OPEN", "NEG-MSG", "CLOSE"} <= set(verbs)
    issue, why = Author().issue(team.member, "secret"), AUTH_REQUIRED
    answers = {"REQ": "CLOSED", "COUNT": "CLOSED", "NEG-OPEN": "NEG-ERR"}
    with team.knock() as client:
        verb, challenge = client.receive()
        assert verb == "AUTH"
        for verb in {*verbs, "UNKNOWN"} - {"AUTH", "EVENT"}:
            for rest in ([], [{}], [{}, "6100000200"]):
                client.send(verb, "s", *rest)
                expected = [answers[verb], "s", why] if verb in answers else ["NOTICE", why]
                assert client.receive() == expected
        for event in (issue, *team.events):
            assert client.publish(event) == (False, why)
        client.send_raw("{")
        assert client.receive() == ["NOTICE", why]
        assert not team.serves(issue)
        team.publish(issue)  # No subscription was left open to hear of it.

        client.send("AUTH", event := answer_to(challenge, team.colleague, team))
        assert client.receive() == ["OK", event.id, True, ""]
        assert client.ids({"ids": [issue.id]}) == [issue.id]
        accepted, message = client.publish(team.announcement(Author(), "theirs"))
        assert not accepted and message.startswith("blocked: only members")


def test_an_outsiders_key_or_a_third_failure_ends_the_connection(team):
    with team.knock() as client:
        accepted, message = authenticate(client, Author(), team)
        assert not accepted and message.startswith("restricted:")
        with pytest.raises(ConnectionError, match="1008"):
            client.receive()
    with team.knock() as client:
        client.receive()
        for _ in range(3):
            client.send("AUTH", answer_to("another challenge", team.member, team))
            _, _, accepted, message = client.receive()
            assert not accepted and message.startswith("auth-required:")
        with pytest.raises(ConnectionError, match="1008"):
            client.receive()


def test_a_connection_without_a_member_is_ended_in_time():
    member = Author()

    async def wait():
        policy = Policy(Settings(private=True, members=(member.npub,)))
        members, ended = Members(policy), asyncio.Queue()
        Door(members, lambda _: ended.put_nowait("member"), patience=0).knock(lambda: member.pubkey)
        late = Door(members, lambda _: ended.put_nowait("nobody"), patience=0)
        assert await ended.get() == "nobody"
        with pytest.raises(Refused):
            late.knock(lambda: member.pubkey)

    asyncio.run(wait())
