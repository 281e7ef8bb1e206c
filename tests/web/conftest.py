"""One server with something of everything, for the tests that only look at it."""

import html
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from bs4 import BeautifulSoup

from tests.support.cli import purgatorio
from tests.support.events import Author
from tests.support.git import Work
from tests.support.server import UNHURRIED, Server, wait_for
from tests.web.project import commit_the_project, discuss_the_project

ABSENT = "5" * 40
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
CONTROLS, SPELLED_OUT = "\x1b[31m\u202egpj\x07", r"\x1b[31m\u202egpj\x07"
ODD_IDENTIFIER = "it's $(odd) <i>&%41"
REMOTE_ERROR = "secret-remote-error <b>\x1b[2J"


def text_of(response):
    """What a reader sees, roughly."""
    body = response.data.decode().partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def commands_on(response):
    return [one.text for one in BeautifulSoup(response.data, "html.parser").select(".command code")]


def links_on(response):
    return [html.unescape(url) for url in re.findall(r'href="(/.*?)"', response.data.decode())]


def page_with(server, path, words):
    """Answers are reused for a moment, so a change may take that long to show."""
    return wait_for(lambda: words in text_of(response := server.get(path)) and response)


def landing_after_a_fetch(site):
    """The fetches of the set-up may have left the throttle's window by now."""
    assert purgatorio("retry", "stars", "--data", site.server.data).returncode == 0
    used = re.compile(r"Last minute [1-9]")
    return wait_for(lambda: used.search(text := text_of(site.server.get("/"))) and text)


class FailingHost(BaseHTTPRequestHandler):
    """A git host that answers everything with an error of its own wording."""

    def do_GET(self):
        line = f"ERR {REMOTE_ERROR}\n".encode()
        body = b"%04x%s" % (len(line) + 4, line)
        service = "advertisement" if self.command == "GET" else "result"
        if self.command == "GET":
            body = b"001e# service=git-upload-pack\n0000" + body
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Type", f"application/x-git-upload-pack-{service}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def failing_host():
    with ThreadingHTTPServer(("127.0.0.2", 0), FailingHost) as host:
        threading.Thread(target=host.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.2:{host.server_port}"
        host.shutdown()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """For the tests that add to it, each under a key of its own."""
    with Server(tmp_path_factory.mktemp("pages") / "data", sync=False, **UNHURRIED) as server:
        yield server


@pytest.fixture
def work(tmp_path):
    work = Work(tmp_path / "work")
    work.commit("Hello")
    return work


@pytest.fixture(scope="session")
def site(tmp_path_factory, failing_host):
    folder = tmp_path_factory.mktemp("site")
    owner, partner, stranger = Author(), Author(), Author()
    work = Work(folder / "work")
    tip = commit_the_project(work)
    for ref in ("heads/a/topic", "tags/v1.9", "tags/v1.10", "tags/v1.10-rc1"):
        work.git("update-ref", f"refs/{ref}", tip)
    settings = {"sync_delay": 0, "sync": False, "domain_limits": "127.0.0.2=3/500", **UNHURRIED}
    with Server(folder / "data", "--allow-private-hosts", name="Test <Git>", **settings) as server:
        about = [("name", "Astrolabe"), ("description", "Star charts.")]
        server.host_repository(owner, "stars", work, tags=about, maintainers=[partner])
        server.publish(server.announcement(partner, "stars", maintainers=[owner]))
        source = f"{failing_host}/published.git"
        server.publish(
            server.announcement(owner, "stars", source, tags=about, maintainers=[partner])
        )
        talk = discuss_the_project(server, work, owner, stranger)
        refs = {f"refs/heads/{name}": tip for name in ("main", "نسخه/یک")}
        held_state = owner.state("stars", refs | {"refs/heads/lost": ABSENT})
        subject = [("subject", "secret-subject")]
        request = stranger.pull_request(
            owner, "stars", ABSENT, f"{failing_host}/secret-path.git", tags=subject
        )
        server.publish(request, held_state)

        secrets = [("name", "secret-name"), ("description", "secret-description")]
        url, ssh = f"{failing_host}/secret-path.git", "git@127.0.0.2:secret-path.git"
        server.publish(
            server.announcement(owner, "waiting", url, ssh, tags=secrets, maintainers=[partner]),
            owner.state("waiting", ABSENT),
        )

        work.git("update-ref", f"refs/heads/<b>{'wide' * 40}\u202e", tip)
        odd = [("name", MARKUP + CONTROLS), ("description", CONTROLS + MARKUP + "W" * 5000)]
        server.host_repository(stranger, ODD_IDENTIFIER, work, tags=odd)

        paths = SimpleNamespace(
            served=server.path(owner, "stars"),
            held=server.path(owner, "waiting"),
            odd=server.path(stranger, ODD_IDENTIFIER),
        )
        page_with(server, paths.served, "published.git failed")
        page_with(server, paths.held, "127.0.0.2 failed")
        page_with(server, "/", "Repositories 2")
        yield SimpleNamespace(
            server=server,
            paths=paths,
            owner=owner,
            partner=partner,
            stranger=stranger,
            tip=tip,
            source=source,
            held_state=held_state,
            request=request,
            talk=talk,
        )
