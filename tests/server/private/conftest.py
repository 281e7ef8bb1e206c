import base64
import time

import pytest

from tests.support.events import Author
from tests.support.git import Work
from tests.support.server import UNHURRIED, Server


def credential(key, url, method="GET", kind=27235, content="", more=(), age=0):
    tags = [("u", url), ("method", method), *more]
    return encoded(key.sign(kind, tags, content, int(time.time()) - age).to_json())


def encoded(json):
    return f"Nostr {base64.b64encode(json).decode()}"


def answer_to(challenge, key, server):
    return key.sign(22242, [("relay", server.ws), ("challenge", challenge)])


def authenticate(client, key, server):
    """Return whether the key was let in, and the message."""
    event = answer_to(client.expect("AUTH")[1], key, server)
    client.send("AUTH", event)
    return tuple(client.expect("OK", event.id)[2:])


class PrivateServer(Server):
    """What it inherits is done as the first member."""

    def __init__(self, data, *members, **settings):
        self.member = members[0]
        settings = UNHURRIED | {"allow_private_hosts": True} | settings
        super().__init__(data, "--private", members=",".join(m.npub for m in members), **settings)

    def knock(self):
        return super().connect()

    def connect(self):
        client = self.knock()
        assert authenticate(client, self.member, self) == (True, "")
        return client

    def signed(self, owner, identifier, key=None):
        """Options for git."""
        header = credential(key or self.member, self.clone_url(owner, identifier))
        return "-c", f"http.extraHeader=Authorization: {header}"

    def announcement(self, *arguments, **more):
        return super().announcement(*arguments, tags=[("private", "true")], **more)

    def push(self, owner, identifier, work):
        state = owner.state(identifier, work.git("rev-parse", "HEAD"))
        self.publish(state)
        url = self.clone_url(owner, identifier)
        work.git(*self.signed(owner, identifier), "push", url, "main")
        return state


@pytest.fixture(scope="session")
def team(tmp_path_factory):
    """A private server with the members `member` and `colleague`, and the repository `secret`."""
    home, colleague = tmp_path_factory.mktemp("private"), Author()
    (config := home / "settings.toml").touch()
    with PrivateServer(home / "data", Author(), colleague, sync_delay=0, config=config) as server:
        server.colleague, server.work = colleague, Work(home / "work")
        server.commit = server.work.commit("the plans")
        server.events = server.host_repository(server.member, "secret", server.work)
        yield server
