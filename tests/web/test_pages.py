import html
import re
import shutil
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import pytest

from purgatorio.web.questions import MAX_HELD_SHOWN
from purgatorio.web.site import PAGE_SIZE
from tests.support.cli import purgatorio, write_events
from tests.support.events import Author
from tests.support.git import ENV, git
from tests.support.netns import loopback_only
from tests.support.server import UNHURRIED, Server, wait_for
from tests.web.conftest import (
    ABSENT,
    MARKUP,
    ODD_IDENTIFIER,
    SPELLED_OUT,
    landing_after_a_fetch,
    page_with,
    text_of,
)


def commands_on(response):
    found = re.findall(r"<code>((?:git|ngit) .*?)</code>", response.data.decode())
    return [html.unescape(command) for command in found]


def repositories_on(response):
    return re.findall(r'<a href="(/npub[^"]+)"', response.data.decode())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """For the tests that add to it."""
    data = tmp_path_factory.mktemp("pages") / "data"
    with Server(data, sync=False, **UNHURRIED) as server:
        yield server


def test_the_landing_page_lists_what_is_served_and_only_counts_what_is_held(site):
    response = site.server.get("/")
    assert response.status == 200
    assert response.getheader("Content-Type") == "text/html; charset=utf-8"
    sibling = site.server.path(site.partner, "stars")
    assert repositories_on(response) == [site.paths.odd, site.paths.served, sibling]
    for words in ("Test <Git>", "Astrolabe Star charts.", "Held events 4", site.server.ws):
        assert words in text_of(response)


def test_the_landing_page_shows_each_domains_use_against_its_own_limits(site):
    gauges = r"127\.0\.0\.2 .*In flight [0-3]/3 Last minute [1-9][0-9]*/500"
    assert re.search(gauges, landing_after_a_fetch(site))


def test_a_repository_page_has_maintainers_and_signed_refs(site):
    response = site.server.get(site.paths.served)
    text, tip = text_of(response), site.tip[:12]
    assert f"Branches main default {tip} a-topic {tip} Tags v1.10 {tip} v1.9 {tip}" in text
    assert f"Maintainers {site.owner.npub} Owner {site.partner.npub}" in text
    path = f"{site.owner.npub}/ws%3A%2F%2F127.0.0.1%3A{site.server.port}/stars"
    assert f"git clone nostr://{path}" in commands_on(response)
    assert f'href="https://gitworkshop.dev/{path}"' in response.data.decode()


def test_a_repository_page_says_why_its_events_are_held(site):
    text = text_of(site.server.get(site.paths.served))
    assert f"State {site.held_state.id[:12]}" in text
    assert "It waits for 1 git object" in text
    assert f"{site.source} failed, " in text
    assert "expires in" in text
    assert f"Push the commit to refs/nostr/{site.request.id}" in text


def test_a_held_repository_has_a_page_that_names_only_its_owner(site):
    response = site.server.get(site.paths.held)
    assert response.status == 200
    assert "It waits for its state" in text_of(response)
    assert "A clone URL is skipped: ssh is not supported; list" in text_of(response)
    assert site.owner.npub in text_of(response)
    assert site.partner.npub not in response.data.decode()


def test_nothing_public_shows_held_content_remote_errors_or_client_addresses(site):
    why = purgatorio("why", "waiting", "--json", "--data", site.server.data)
    assert "secret-remote-error" in why.stdout, "the server should have something to hide"
    for path in ("/", "/metrics", *vars(site.paths).values()):
        with closing(HTTPConnection(site.server.address, source_address=("127.0.0.77", 0))) as http:
            http.request("GET", path)
            body = http.getresponse().read().decode()
        for hidden in ("secret", ABSENT[:12], "127.0.0.77"):
            assert hidden not in body, path


def test_markup_and_control_characters_show_as_text(site):
    for path in ("/", site.paths.odd):
        response = site.server.get(path)
        assert MARKUP + SPELLED_OUT in text_of(response)
        assert SPELLED_OUT + MARKUP in text_of(response)
        assert not re.search("[\x1b\x07\u202e]|<b>|<i>|W{500}", response.data.decode())


def test_the_clone_command_works_in_a_shell_whatever_the_identifier(site, tmp_path):
    _, plain = commands_on(site.server.get(site.paths.odd))
    subprocess.run(f"{plain} copy", shell=True, cwd=tmp_path, env=ENV, check=True)
    assert git(tmp_path / "copy", "rev-parse", "HEAD") == site.tip


@pytest.mark.skipif(not shutil.which("git-remote-nostr"), reason="ngit is not on the PATH")
@loopback_only
def test_ngit_understands_the_nostr_clone_command(tmp_path, work):
    owner, identifier = Author(), ODD_IDENTIFIER
    with Server(tmp_path / "data", sync=False) as server:
        server.host_repository(owner, identifier, work)
        nostr, _ = commands_on(server.get(server.path(owner, identifier)))
        environment = ENV | {"HOME": str(tmp_path)}
        subprocess.run(f"{nostr} copy", shell=True, cwd=tmp_path, env=environment, check=True)
    assert git(tmp_path / "copy", "rev-parse", "HEAD") == work.git("rev-parse", "HEAD")


def test_unknown_addresses_get_a_page_that_says_so(site):
    stranger, owner = site.stranger.npub, site.owner.npub
    for path in ("/nothing", f"/{stranger}/stars.git", f"/{owner}/no.git", "/npub1bad/stars.git"):
        response = site.server.get(path)
        assert response.status == 404, path
        assert "Nothing is hosted at this address" in text_of(response)


@pytest.mark.parametrize("page", ["0", "2", "-1", "x", "", "%D9%A1", "9" * 5000], ids=range(7))
def test_a_page_number_out_of_range_is_not_found(site, page):
    response = site.server.get(f"/?page={page}")
    assert response.status == 404
    assert "ends at page 1" in text_of(response)


def test_the_list_is_paged_with_the_latest_change_first(tmp_path, work):
    owner, names = Author(), [f"r{number}" for number in range(PAGE_SIZE + 2)]
    events = write_events(tmp_path / "events", [owner.announce(name) for name in names])
    assert purgatorio("mirror", events, "--data", tmp_path / "data").returncode == 0
    with Server(tmp_path / "data", sync=False) as server:
        server.push(owner, "r0", work)
        first = server.get("/")
        second = server.get(re.search(r'rel="next" href="(.*?)"', first.data.decode())[1])
    assert len(repositories_on(first)) == PAGE_SIZE
    listed = repositories_on(first) + repositories_on(second)
    assert listed == [server.path(owner, name) for name in ("r0", *names[:0:-1])]
    assert b'rel="prev"' in second.data and b'rel="next"' not in second.data


def test_the_page_follows_a_repository_from_held_to_served_to_withdrawn(server, work):
    owner = Author()
    path = server.path(owner, "life")
    announcement = server.announcement(owner, "life", tags=[("name", "Vita Nuova")])
    server.publish(announcement)
    assert "Vita Nuova" not in text_of(page_with(server, path, "In purgatory"))
    server.push(owner, "life", work)
    assert "In purgatory" not in text_of(page_with(server, path, "Vita Nuova"))
    page_with(server, "/", "Vita Nuova")
    server.publish(owner.delete(announcement))
    wait_for(lambda: server.get(path).status == 404)
    wait_for(lambda: "Vita Nuova" not in text_of(server.get("/")))


def test_held_events_are_capped_and_a_namesakes_do_not_crowd_out_ours(server):
    owner, namesake = Author(), Author()
    many = [namesake.state("same", f"{n + 1:040x}") for n in range(MAX_HELD_SHOWN + 5)]
    server.publish(server.announcement(namesake, "same"), *many)
    own = owner.state("same", ABSENT)
    server.publish(server.announcement(owner, "same"), own)
    crowded = text_of(server.get(server.path(namesake, "same")))
    assert crowded.count("What to do") == MAX_HELD_SHOWN
    assert "More are held" in crowded
    ours = text_of(server.get(server.path(owner, "same")))
    assert ours.count("What to do") == 2
    assert own.id[:12] in ours


def test_a_repository_that_is_denied_later_leaves_the_list(tmp_path, work):
    owner = Author()
    with Server(tmp_path / "data", sync=False) as server:
        server.host_repository(owner, "unwanted", work)
        assert repositories_on(server.get("/")) == [server.path(owner, "unwanted")]
        server.settings["deny_repos"] = "unwanted"
        assert "No repositories yet" in text_of(server.restart().get("/"))
