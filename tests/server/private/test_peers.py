"""What crosses between servers, and what must not."""

import json
import signal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from aiohttp import web

from purgatorio.nostr.bech32 import encode
from tests.peers.conftest import us  # noqa: F401
from tests.peers.relay import OddRelay
from tests.server.private.conftest import PrivateServer
from tests.support.cli import purgatorio
from tests.support.events import Author
from tests.support.git import Work, refs_of
from tests.support.server import wait_for


class Listener(BaseHTTPRequestHandler):
    """Notes each request. It lists the server's `tip`, and has no objects."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.heard.append((self.path, self.headers.get("Authorization"), body))
        status, headers, answer = 404, {}, ""
        if self.path == "/":
            status, answer = 200, json.dumps({"supported_grasps": self.server.grasps})
        elif self.server.moved_to:
            status, headers = 302, {"Location": self.server.moved_to + self.path}
        elif self.command == "GET":
            caps = "side-band-64k allow-reachable-sha1-in-want"
            refs = [f"{self.server.tip} refs/heads/main\0{caps}\n", f"{'b' * 40} refs/heads/b\n"]
            answer = "001e# service=git-upload-pack\n0000"
            answer += "".join(f"{len(ref) + 4:04x}{ref}" for ref in refs) + "0000"
            status, headers = 200, {"Content-Type": "application/x-git-upload-pack-advertisement"}
        self.send_response(status)
        for header in (*headers.items(), ("Content-Length", len(answer))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(answer.encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def host(team):
    servers = []

    def host(*grasps, moved_to=None):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Listener))
        server.heard, server.grasps, server.moved_to, server.tip = [], grasps, moved_to, team.commit
        server.url, server.ws = (f"{s}://127.0.0.1:{server.server_port}" for s in ("http", "ws"))
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield host
    for server in servers:
        server.shutdown()
        server.server_close()


def test_two_private_servers_sync(team, tmp_path):
    owner, work = team.member, Work(tmp_path / "work")
    with PrivateServer(tmp_path / "data", owner) as other:
        work.commit("one")
        elsewhere = other.clone_url(owner, "both")
        announcement, state = team.host_repository(
            owner, "both", work, elsewhere, relays=[other.ws]
        )
        other.publish(announcement)
        wait_for(lambda: other.serves(announcement) and other.serves(state))

        second = work.commit("two")
        state = other.push(owner, "both", work)
        other.publish(issue := team.colleague.issue(owner, "both"))
        wait_for(lambda: team.serves(state) and team.serves(issue))
        assert refs_of(team.repository(owner, "both")) == {"refs/heads/main": second}
        team.publish(reply := owner.reply(issue))
        wait_for(lambda: other.serves(reply))
        assert not any(map(other.serves, team.events))
        other.restart()
        assert other.serves(announcement)


def test_mirror_reads_a_private_server_with_a_members_key(team, tmp_path):
    def mirror(*flags):
        source = f"nostr://{team.member.npub}/ws%3A%2F%2F{team.address}/secret"
        return purgatorio("mirror", source, "--data", data, "--allow-private-hosts", *flags)

    data, key = tmp_path / "data", tmp_path / "key"
    assert "it is private" in mirror().stderr
    key.write_text(encode("nsec", team.colleague.secret) + "\n")
    done = mirror("--auth-key-file", key)
    assert done.returncode == 0, done.stdout + done.stderr
    assert refs_of(data / "git" / team.member.npub / "secret.git")["refs/heads/main"] == team.commit
    assert (data / "private").exists()

    with OddRelay() as public:
        purgatorio("mirror", public.ws, "--data", data)
    assert public.frames and "secret" not in str(public.frames)


def test_a_public_server_does_not_dial_a_private_one(us):  # noqa: F811
    asked = []

    def describe():
        asked.append(None)
        return web.json_response({"supported_grasps": ["GRASP-08"]})

    us.start(relay := us.relay(pages={"/": describe}))
    us.status(relay, "private")
    assert len(asked) == 1


def test_a_public_relay_hears_only_of_the_repository_that_names_it(team):
    owner = team.member
    with OddRelay(negentropy=True) as relay:
        announcement, _ = team.host_repository(owner, "open", team.work, relays=[relay.ws])
        wait_for(lambda: announcement.id in str(relay.requests(live=False)))
    assert {frame[0] for frame in relay.frames} <= {"REQ", "CLOSE"}
    assert not [
        word for word in ("secret", *(e.id for e in team.events)) if word in str(relay.frames)
    ]


def test_git_hosts_hear_only_what_concerns_them(team, host):
    owner, missing, proposed = team.member, "1" * 40, "2" * 40
    target, public, fork, sibling = host(), host("GRASP-01"), host(), host()
    private = host("GRASP-08", moved_to=target.url)
    urls = [f"{one.url}/x.git" for one in (private, public)]
    team.host_repository(owner, "hunted", team.work, *urls, relays=[private.ws, public.ws])
    team.publish(
        team.announcement(team.colleague, "hunted", f"{sibling.url}/x.git"),
        owner.state("hunted", missing),
        Author().pull_request(owner, "hunted", proposed, f"{fork.url}/x.git"),
    )

    def heard(one):
        return [request for request in one.heard if request[0] != "/"]

    def is_hunted():
        why = purgatorio("why", "hunted", "--data", team.data).stdout
        return "the private repository does not name it" in why

    wait_for(lambda: all(len(heard(one)) > 2 for one in (target, public, fork)) and is_hunted())
    assert all(header.startswith("Nostr ") for _, header, _ in heard(private))
    assert {header for one in (target, public, fork) for _, header, _ in one.heard} == {None}
    told = "".join(body for _, _, body in fork.heard)
    assert told.count("want ") == told.count(f"want {proposed}") > 0 and "have" not in told
    assert not sibling.heard


def test_what_only_a_former_member_named_is_left_alone(team, host, tmp_path):
    owner, former, work = team.member, Author(), team.work
    (config := tmp_path / "settings.toml").write_text(f"members = {[owner.npub, former.npub]}")
    server, git_host = PrivateServer(tmp_path / "data", owner, config=config), host()
    del server.settings["members"]

    def peers():
        status = json.loads(purgatorio("status", "--json", "--data", server.data).stdout)
        return {peer["url"] for peer in status["peers"]}

    with server, OddRelay() as theirs, OddRelay() as ours:
        server.host_repository(owner, "kept", work, relays=[ours.ws])
        named = {"relays": [theirs.ws, ours.ws], "maintainers": [owner]}
        server.host_repository(former, "left", work, f"{git_host.url}/x.git", **named)
        wait_for(lambda: peers() == {theirs.ws, ours.ws})
        config.write_text(f"members = {[owner.npub]}")
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: peers() == {ours.ws})

        ours.publish(issue := owner.issue(former, "left"), owner.state("left", "1" * 40))
        wait_for(lambda: server.serves(issue))
        why = ("why", "left", "--data", server.data)
        wait_for(lambda: git_host.heard or "does not name it" in purgatorio(*why).stdout)
        assert not git_host.heard


def test_a_reload_reaches_the_fetcher(team, host):
    owner, alias = team.member, host()
    source = host(moved_to=alias.url)
    team.settings["config"].write_text(f'aliases = ["127.0.0.1:{alias.server_port}"]')
    team.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "Applied aliases" in team.log)
    team.publish(
        team.announcement(owner, "moved", f"{source.url}/x.git"), owner.state("moved", "1" * 40)
    )
    why = ("why", "moved", "--data", team.data)
    wait_for(lambda: alias.heard or "redirect" in purgatorio(*why).stdout)
    assert source.heard and not alias.heard
