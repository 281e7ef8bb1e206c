"""A real `purgatorio serve` process on loopback."""

import http.client
import os
import subprocess
import time
from pathlib import Path
from urllib.parse import quote

from purgatorio.urls import path_of
from tests.support.cli import purgatorio
from tests.support.forked import Forked
from tests.support.relay import RelayClient

UNHURRIED = {
    "events_per_minute": 10**6,
    "queries_per_minute": 10**6,
    "messages_per_minute": 10**6,
}
BUSY = UNHURRIED | {
    "allow_private_hosts": True,
    "log_level": "warning",
    "sync_delay": 0,
    "max_per_minute": 10**6,
    "max_packs": 4,
}
"""Settings under which a server fetches at once, repacks often and turns nobody away."""


def wait_for(condition, seconds=30):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition was not met in time"
        time.sleep(0.02)
    return value


class Server:
    """`with Server(tmp_path / "data", "--contributor-repos", sync_delay=1) as server: ...`

    Keywords are settings. The port is a free one, and stays the same over restarts. `command`
    starts it afresh, in place of a fork.
    """

    def __init__(self, data, *flags, host="127.0.0.1", port=0, command=None, **settings):
        self.data = Path(data)
        self.flags = list(map(str, flags))
        self.settings = settings
        self.host, self.port = host, port
        self.process, self._command = None, command
        self._log = self.data.with_name(f"{self.data.name}.log")

    def __enter__(self):
        return self.start()

    def __exit__(self, failure, *_):
        status = self.stop() if self.process.poll() is None else 0
        print(self.log)
        assert failure or (status == 0 and "Traceback" not in self.log), self.log

    @property
    def address(self):
        return f"{self.host}:{self.port}"

    @property
    def domain(self):
        return self.settings.get("domain", self.address)

    @property
    def root(self):
        return path_of(self.domain)

    @property
    def url(self):
        return f"http://{self.address}{self.root}"

    @property
    def ws(self):
        return f"ws://{self.address}{self.root}"

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PURGATORIO_")}
        environment |= {f"PURGATORIO_{k.upper()}": str(v) for k, v in self.settings.items()}
        arguments = ["serve", "--data", self.data, "--listen", self.address, *self.flags]
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("a") as log:
            if self._command:
                streams = {"stdout": subprocess.PIPE, "stderr": log, "text": True}
                self.process = subprocess.Popen(
                    [*self._command, *arguments], env=environment, **streams
                )
            else:
                self.process = Forked(arguments, environment, self._log)
        try:
            self.output = self.process.stdout.readline()
            assert self.output.startswith("Listening on "), self.log
        except BaseException:
            self.kill()
            raise
        self.port = int(self.output.rpartition(":")[2])
        return self

    def stop(self):
        """Send SIGTERM, and return the exit status. `output` then has all that was printed."""
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
        if not self.process.stdout.closed:
            self.output = getattr(self, "output", "") + self.process.stdout.read()
            self.process.stdout.close()

    def restart(self):
        self.stop()
        return self.start()

    def connect(self, **options):
        return RelayClient(self.ws, **options)

    def publish(self, *events):
        """Each must be accepted. Return the last one's message."""
        with self.connect() as client:
            for event in events:
                accepted, message = client.publish(event)
                assert accepted, message
        return message

    def serves(self, event):
        with self.connect() as client:
            return client.ids({"ids": [event.id]}) == [event.id]

    def assert_verifies(self):
        done = purgatorio("verify", "--data", self.data)
        assert done.returncode == 0, done.stdout + done.stderr

    def request(self, method, path, body=None, headers=()):
        """The path is sent as given. The response has its whole body as `data`."""
        connection = http.client.HTTPConnection(self.host, self.port, timeout=30)
        try:
            connection.request(method, path, body, dict(headers))
            response = connection.getresponse()
            response.data = response.read()
            return response
        finally:
            connection.close()

    def get(self, path, headers=()):
        return self.request("GET", path, headers=headers)

    def path(self, owner, identifier):
        return f"/{owner.npub}/{quote(identifier, safe='')}.git"

    def clone_url(self, owner, identifier):
        return self.url + self.path(owner, identifier)

    def repository(self, owner, identifier):
        return self.data / "git" / owner.npub / f"{identifier}.git"

    def announcement(self, owner, identifier, *clone, relays=(), **more):
        """An announcement that lists this server, and any further URLs. It is not sent."""
        own = f"http://{self.domain}{self.path(owner, identifier)}"
        relays = [f"ws://{self.domain}", *relays]
        return owner.announce(identifier, own, *clone, relays=relays, **more)

    def host_repository(self, owner, identifier, work, *clone, **more):
        """Announce, sign and push the branches and tags of `work`. Return the two events."""
        announcement = self.announcement(owner, identifier, *clone, **more)
        self.publish(announcement)
        return announcement, self.push(owner, identifier, work)

    def push(self, owner, identifier, work):
        """Sign the branches and tags of `work`, and push them. Return the state."""
        own = ("refs/heads/", "refs/tags/")
        refs = {name: oid for name, oid in work.refs().items() if name.startswith(own)}
        state = owner.state(identifier, refs)
        self.publish(state)
        work.git(
            "push", "--prune", self.clone_url(owner, identifier), *(f"+{p}*:{p}*" for p in own)
        )
        return state
