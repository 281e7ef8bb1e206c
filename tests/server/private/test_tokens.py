"""A token reads a private server, and does nothing else."""

import base64
import json
import os
from http.client import HTTPConnection, IncompleteRead

import pytest

from purgatorio.admin.tokens import Tokens
from purgatorio.git.directory import DataDirectory
from tests.support.cli import purgatorio
from tests.support.git import Work, try_git
from tests.support.relay import RelayClient


def basic(secret, user="anybody"):
    return {"Authorization": f"Basic {base64.b64encode(f'{user}:{secret}'.encode()).decode()}"}


def token(server, *arguments):
    return purgatorio("token", *arguments, "--data", server.data)


@pytest.fixture
def secret(team, request):
    return Tokens(DataDirectory(team.data)).add(request.node.name[:60])


def test_a_token_is_added_listed_and_revoked_beside_a_running_server(team):
    added = token(team, "add", "Carol at home")
    (secret,) = added.stdout.splitlines()
    assert team.get("/metrics", basic(secret)).status == 200
    assert "UTC  Carol at home\n" in token(team, "list").stdout
    listed = json.loads(token(team, "list", "--json").stdout)["tokens"]
    assert "Carol at home" in [one["name"] for one in listed] and secret not in str(listed)
    stored = (file for file in team.data.rglob("*") if file.is_file())
    assert not any(secret.encode() in bytes(file) + file.read_bytes() for file in stored)
    assert "already" in token(team, "add", "Carol at home").stderr

    assert token(team, "revoke", "Carol at home").returncode == 0
    assert team.get("/metrics", basic(secret)).status == 401
    for arguments in (("revoke", "Carol at home"), ("add", "../x"), ("add", ""), ("add", "a\x1b")):
        refused = token(team, *arguments)
        assert (refused.returncode, refused.stdout) == (2, "") and "name" in refused.stderr


def test_it_reads_pages_archives_and_metrics(team, secret):
    path = team.path(team.member, "secret")
    for asked in (path, f"{path}/tree/main/README", f"{path}/archive/main.zip", "/metrics"):
        assert team.get(asked, basic(secret)).status == 200
        assert team.get(asked, basic(f" {secret}\r\n", user="")).status == 200
        assert team.get(asked, basic(secret[:-1])).status == 401
    assert team.get("/login", basic(secret)).getheader("Location") == "/"
    landing = team.get("/", basic(secret)).data.decode()
    assert path in landing and "ngit init --private" in landing
    assert path not in team.get("/", basic("wrong")).data.decode()
    page = team.get(path, basic(secret)).data
    assert b"a token as the password" in page and b"gitworkshop" not in page


def test_it_clones_but_cannot_push_even_what_is_signed(team, secret, tmp_path):
    owner, work = team.member, Work(tmp_path / "work")
    work.commit("one")
    team.host_repository(owner, "read", work)
    url = team.clone_url(owner, "read").replace("://", f"://ci:{secret}@")
    assert try_git(tmp_path, "clone", url, "copy").returncode == 0
    team.publish(owner.state("read", work.commit("two")))
    for ref in ("main", f"main:refs/nostr/{'a' * 64}"):
        assert "A token only reads" in try_git(work.path, "push", url, ref).stderr
    for identifier in ("read", "absent"):
        push = f"{team.path(owner, identifier)}/git-receive-pack"
        assert team.request("POST", push, b"0000", basic(secret)).status == 403


def test_it_neither_opens_the_relay_nor_administers(team, secret):
    call = json.dumps({"method": "listbannedpubkeys", "params": []})
    headers = basic(secret) | {"Content-Type": "application/nostr+json+rpc"}
    assert team.request("POST", "/", call, headers).status in (401, 404)
    with RelayClient(team.ws, basic(secret)) as client:
        client.expect("AUTH")
        accepted, message = client.publish(team.member.issue(team.member, "secret"))
        assert not accepted and message.startswith("auth-required:")


def test_revoking_it_ends_a_download(team, tmp_path):
    work, tokens = Work(tmp_path / "work"), Tokens(DataDirectory(team.data))
    work.git("config", "core.compression", "0")
    block = os.urandom(1 << 20)
    for number in range(24):  # More than the sockets hold, in one small object.
        (work.path / str(number)).write_bytes(block)
    work.git("add", ".")
    work.commit("large")
    team.host_repository(team.member, "large", work)
    connection = HTTPConnection(team.address)
    path = f"{team.path(team.member, 'large')}/archive/main.zip"
    connection.request("GET", path, headers=basic(tokens.add("slow")))
    with connection.getresponse() as response:
        assert response.read(2) == b"PK"
        tokens.revoke("slow")
        with pytest.raises((IncompleteRead, ConnectionError)):
            response.read()
    connection.close()


def test_a_backup_keeps_tokens_and_follows_revocations(team, tmp_path):
    tokens, copy = Tokens(DataDirectory(team.data)), Tokens(DataDirectory(tmp_path / "copy"))
    kept, revoked = tokens.add("kept"), tokens.add("revoked")
    purgatorio("backup", tmp_path / "copy", "--data", team.data)
    assert copy.file_of(kept).exists() and copy.file_of(revoked).exists()
    tokens.revoke("revoked")
    purgatorio("backup", tmp_path / "copy", "--data", team.data)
    assert copy.file_of(kept).exists() and not copy.file_of(revoked).exists()


def test_a_damaged_token_can_still_be_revoked(tmp_path):
    tokens = Tokens(DataDirectory(tmp_path))
    file = tokens.file_of(tokens.add("ci"))
    file.write_bytes(b"\xff")
    (damaged,) = tokens.listed()
    tokens.revoke(damaged.name)
    assert not file.exists()
