import json
from base64 import b64encode
from hashlib import sha256

import pytest

from purgatorio import PurgatorioError, Settings
from purgatorio.admin.management import MEDIA_TYPE
from purgatorio.git.directory import DataDirectory
from purgatorio.nostr.bech32 import encode
from purgatorio.server.identity import introduce, operator_key, relay_information
from purgatorio.settings import SettingsError
from purgatorio.store.database import reading
from purgatorio.store.lookups import served_at
from tests.actors.conftest import Engine
from tests.support.cli import purgatorio
from tests.support.events import Author
from tests.support.server import Server

KEY = Author()
NSEC = encode("nsec", KEY.secret)


def test_a_server_has_a_profile_a_name_and_a_contact(tmp_path):
    config, data = tmp_path / "settings.toml", tmp_path / "data"
    config.write_text('icon = "https://example.org/i.png?v=2"')
    data.mkdir()
    (data / "operator.key").write_text(NSEC)

    def information():
        return json.loads(server.get("/", {"Accept": "application/nostr+json"}).data)

    with Server(data, "--config", config, domain="git.example", allow_repos="x") as server:
        with server.connect() as client:
            assert len(client.ids({"authors": [KEY.pubkey], "kinds": [0, 10002]})) == 2
        names = server.get("/.well-known/nostr.json?name=bob", {"Accept": "text/html"})
        assert json.loads(names.data) == {"names": {"_": KEY.pubkey}}
        assert names.headers["Content-Type"] == "application/json"
        assert names.headers["Access-Control-Allow-Origin"] == "*"
        server.publish(KEY.event(1, content="Down on Sunday"))

        assert information()["icon"] == "https://example.org/i.png?v=2"
        assert "contact" not in information()
        config.write_text('contact = "mailto:me@example.org"')
        assert purgatorio("reload", "--data", data).returncode == 0
        assert information()["contact"] == "mailto:me@example.org"
        assert "icon" not in information()


def test_under_a_path_it_claims_no_name(tmp_path):
    with Server(tmp_path / "data", domain="example.org/git") as server:
        for root in ("", "/git"):
            assert server.get(f"{root}/.well-known/nostr.json").status == 404
        document = json.loads(server.get("/git", {"Accept": "application/nostr+json"}).data)
        assert 5 not in document["supported_nips"]
    profile, relays = introduced(tmp_path / "other", "example.org/git")
    assert json.loads(profile.content) == {"name": "example.org/git", "bot": True}
    assert relays.tags == (("r", "wss://example.org/git"),)


def introduced(data, domain, *published):
    with Engine(Settings(data=data, domain=domain)) as engine:
        introduce(engine.system, KEY)
        assert all(engine.publish(event).accepted for event in published)
        with reading(engine.data.database) as database:
            return [served_at(database, f"{kind}:{KEY.pubkey}:") for kind in (0, 10002)]


def test_its_profile_follows_the_domain_but_never_replaces_a_real_one(tmp_path):
    profile, relays = introduced(tmp_path, "a.example")
    assert json.loads(profile.content) == {"name": "a.example", "nip05": "_@a.example", "bot": True}
    assert relays.tags == (("r", "wss://a.example"),)
    assert introduced(tmp_path, "a.example") == [profile, relays]
    real = KEY.event(0, content='{"name": "Alice"}')
    introduced(tmp_path, "a.example", real)
    profile, relays = introduced(tmp_path, "b.example")
    assert (profile, relays.tags) == (real, (("r", "wss://b.example"),))


@pytest.mark.parametrize(
    "text", [NSEC, NSEC.upper(), KEY.secret.hex(), KEY.secret.hex().upper()], ids=range(4)
)
@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_the_key_is_read_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "operator.key").write_bytes(f" {text}\r\n\n".encode(encoding))
    assert operator_key(DataDirectory(tmp_path)).pubkey == KEY.pubkey


@pytest.mark.parametrize(
    "text", ["", KEY.npub, NSEC[:-1], "0" * 64, "f" * 64, "ab" * 31, "é"], ids=range(7)
)
def test_anything_else_is_refused_without_being_quoted(tmp_path, text):
    (tmp_path / "operator.key").write_text(text)
    with pytest.raises(PurgatorioError, match=r"must hold a secret key: nsec1… or 64 hex digits$"):
        operator_key(DataDirectory(tmp_path))


def test_an_icon_is_a_url():
    with pytest.raises(SettingsError, match=r"icon: 'logo\.png': expected an http"):
        Settings(icon="logo.png")
    assert "icon" not in relay_information(Settings(), KEY.pubkey)


def test_the_information_document_follows_the_nip():
    document = relay_information(Settings(domain="git.example"), KEY.pubkey)
    assert document["self"] == KEY.pubkey and "software" not in document
    assert document["limitation"]["restricted_writes"] is True
    assert document["limitation"]["created_at_upper_limit"] == 900


def test_calls_are_read_as_other_clients_write_them(tmp_path):
    def call(content, method, *params):
        body = json.dumps({"method": method, "params": params}).encode()
        tags = [("u", server.url), ("method", "POST"), ("payload", sha256(body).hexdigest())]
        unpadded = b64encode(KEY.sign(27235, tags, content).to_json()).decode().rstrip("=")
        headers = {"Authorization": f"Nostr {unpadded}", "Content-Type": MEDIA_TYPE}
        return json.loads(server.request("POST", "/", body, headers).data)

    with Server(tmp_path / "data", admins=KEY.npub) as server:
        for content in ("a", "ab", "abc"):
            assert call(content, "listbannedevents") == {"result": []}
        assert call("", "allowkind", 1) == {"error": "there is no method allowkind"}
        assert "64 hex digits" in call("", "banpubkey", 1)["error"]
