import asyncio
import shutil
import ssl
import subprocess

import pytest
from aiohttp import web

from purgatorio import PurgatorioError, Settings
from purgatorio.admin.targets import Target
from purgatorio.mirror import nip05
from purgatorio.mirror.sources import parse_sources
from tests.peers.relay import OddRelay
from tests.peers.test_mirror import naddr
from tests.support.events import Author

ALICE = Author()
NPUB, A, B = ALICE.npub, "wss://a.example", "wss://b.example"


@pytest.mark.parametrize(
    ("rest", "relays"),
    [
        ("{npub}/my%20repo?relay=a.example", [A]),
        ("{npub}/my%20repo/?relay=wss%3A%2F%2Fa.example%2F&relay1=b.example", [A, B]),
        ("{npub}/a.example/my%20repo?protocol=ssh&ssh_key_file=id&relay=b.example", [A, B]),
        ("{npub}/a.example/b.example/my%20repo", [A, B]),
        ("{npub}/wss%3A%2F%2Fa.example/ws%3A%2F%2Fb%3A81/my%20repo", [A, "ws://b:81"]),
        ("{npub}/a.example%2Finbox.v2/my%20repo", [f"{A}/inbox.v2"]),
        ("{npub}/wss://a.example/inbox/b.example/my%20repo", [f"{A}/inbox", B]),
        *((f"{way}/{{npub}}/a.example/my%20repo", [A]) for way in ("ssh", "https", "http", "git")),
        ("git@ssh/{npub}/a.example/my%20repo", [A]),
        ("id_ed25519@{npub}/a.example/my%20repo", [A]),
        ("{hex}/a.example/my%20repo", [A]),
        ("ssh/{naddr}?relay=b.example", [A, B]),
    ],
)
def test_mirror_and_the_operators_commands_read_every_form(rest, relays):
    spellings = {"npub": NPUB, "hex": ALICE.pubkey, "naddr": naddr(ALICE, "my repo", A)}
    text = "nostr://" + rest.format(**spellings)
    (target,) = parse_sources([text], []).targets
    assert (target.owner, target.identifier) == (ALICE.pubkey, "my repo")
    assert list(map(str, target.relays)) == relays
    assert Target.parse(text) == Target("my repo", ALICE.pubkey)


def test_a_protocol_is_told_from_a_name_and_an_identifier():
    texts = ["nostr://key@ssh/git@ssh.example/x", f"nostr://{NPUB}/git", f"{NPUB}/what?"]
    found = [(str(t.owner), t.identifier) for t in parse_sources(texts, [A]).targets]
    assert found == [("git@ssh.example", "x"), (ALICE.pubkey, "git"), (ALICE.pubkey, "what?")]


def test_the_operators_commands_take_an_naddr_but_look_no_name_up():
    assert Target.parse(naddr(ALICE, "x")) == Target("x", ALICE.pubkey)
    assert Target.parse("naddr1") == Target("naddr1")
    with pytest.raises(PurgatorioError, match="the owner's npub"):
        Target.parse("nostr://alice@a.example/x")


@pytest.fixture
def look_up(tmp_path):
    """Resolves `nostr://SITE/PATH` at an https site that has this `nostr.json`."""
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")

    def look_up(path, *answers):
        left = iter(answers)
        site.pages["/.well-known/nostr.json"] = lambda: next(left)
        (target,) = parse_sources([f"nostr://127.0.0.1:{site.port}{path}"], []).targets
        settings = Settings(ca_file=str(tmp_path / "ca.pem"))
        owner, identifier, relays = asyncio.run(nip05.look_up(target, settings))
        return owner, identifier, list(map(str, relays))

    with OddRelay([], tls=tls) as site:
        yield look_up


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_web_address_means_what_its_site_says_or_else_the_sites_own_repository(look_up):
    def mapping(kind):
        wanted = {"kinds": [kind], "authors": [ALICE.pubkey], "#d": ["tool"]}
        return web.json_response({"/code/my tool": {"filter": wanted, "relays": [A]}})

    path = "/code/my%20tool?relay=b.example"
    assert look_up(path, mapping(30617)) == (ALICE.pubkey, "tool", [B, A])
    with pytest.raises(PurgatorioError, match="no single repository"):
        look_up(path, mapping(30023))
    for no_mapping in (mapping(30617), web.Response(status=400)):
        names = web.json_response({"names": {"_": ALICE.pubkey}})
        assert look_up("/a.example/x", no_mapping, names) == (ALICE.pubkey, "x", [A])
