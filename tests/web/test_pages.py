import re
import shutil
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest

from purgatorio import Origin, Settings, SubmitEvent
from purgatorio.git.directory import DataDirectory
from purgatorio.messages.requests import Explain, GetRepositories
from purgatorio.nostr.bech32 import encode_naddr
from purgatorio.store.database import reading
from purgatorio.testing import FrozenSystem, ScriptedFetcher
from purgatorio.web.builder import Order
from purgatorio.web.links import PublicUrls
from purgatorio.web.projects import PAGE_SIZE
from purgatorio.web.questions import MAX_HELD_SHOWN, MAX_OWN_SHOWN, Hosted
from purgatorio.web.render import Renderer
from purgatorio.web.repository.browsing import overview
from purgatorio.web.repository.visit import PageVisit
from tests.peers.relay import OddRelay
from tests.server.test_ngit import User
from tests.support.cli import purgatorio, write_events
from tests.support.events import Author
from tests.support.git import ENV, git
from tests.support.netns import loopback_only
from tests.support.server import Server, wait_for
from tests.web.conftest import (
    ABSENT,
    MARKUP,
    ODD_IDENTIFIER,
    SPELLED_OUT,
    commands_on,
    landing_after_a_fetch,
    links_on,
    page_with,
    text_of,
)


def repositories_on(response):
    return re.findall(r'<a href="(/npub[^"]+)"', response.data.decode())


def test_the_landing_page_lists_what_is_served_and_only_counts_what_is_held(site):
    response = site.server.get("/")
    assert response.status == 200
    assert response.getheader("Content-Type") == "text/html; charset=utf-8"
    # The partner's copy of `stars` is the same project.
    assert repositories_on(response) == [site.paths.odd, site.paths.served]
    for words in ("Test <Git>", "Astrolabe Star charts.", "Held events 4", site.server.ws):
        assert words in text_of(response)


def test_the_landing_page_shows_each_domains_use_against_its_own_limits(site):
    gauges = r"127\.0\.0\.2 .*In flight [0-3]/3 Last minute [1-9][0-9]*/500"
    assert re.search(gauges, landing_after_a_fetch(site))


def test_the_search_takes_names_identifiers_descriptions_and_owners(site):
    for words, found in {
        "ASTRO": [site.paths.served],
        "stars": [site.paths.served],
        "ada+%3Cb": [site.paths.served],
        "stars+charts": [site.paths.served],
        site.partner.npub[:20]: [site.paths.served],
        "secret": [],
        "%00%ff(": [],
    }.items():
        assert repositories_on(site.server.get(f"/?q={words}")) == found, words


def test_a_search_finds_what_people_type_or_paste_and_exact_names_first(server, work):
    owner, book = Author(), "کتاب\u200cخوب"
    server.publish(owner.event(0, content='{"name": "Zelda"}'))
    server.host_repository(owner, "quoin", work)
    for identifier, name in (("quoins", "Many"), ("odd one", f"Crème {book}")):
        about = [("name", name), ("description", "Like quoin")]
        server.host_repository(owner, identifier, work, tags=about)
    page_with(server, "/", book)
    exact, longer, odd = (server.path(owner, name) for name in ("quoin", "quoins", "odd one"))

    def found(text):
        return repositories_on(server.get(f"/?{urlencode({'q': text})}"))

    pasted = (server.url + exact, f"{server.url}{exact}/tree/main", *commands_on(server.get(exact)))
    naddr = encode_naddr(30617, owner.pubkey, "quoin")
    for text in ("quoin", " QUOIN ", "zelda/quoin", "quoin.git", f"nostr://{naddr}", *pasted):
        assert found(text) == [exact, longer, odd], text
    for text in ("creme", "Cre\u0300me", "کتابخوب", "كتاب خوب", server.url + odd):
        assert found(text) == [odd], text


def test_a_repository_page_has_its_maintainers_and_clone_commands(site):
    response = site.server.get(site.paths.served)
    assert f"Maintainers Ada <b> Owner {site.owner.npub} {site.partner.npub}" in text_of(response)
    path = f"{site.owner.npub}/ws%3A%2F%2F127.0.0.1%3A{site.server.port}/stars"
    assert f"git clone nostr://{path}" in commands_on(response)
    assert f'href="https://gitworkshop.dev/{path}"' in response.data.decode()


def test_a_held_state_comes_first_with_what_it_lacks_and_strangers_events_last(site):
    text = text_of(site.server.get(site.paths.served))
    assert "Behind what was signed" in text and "Served" not in text
    in_order = (
        f"State {site.held_state.id[:12]}",
        "Missing lost What to do",
        f"{site.source} failed, ",
        "expires in",
        "README.md",
        f"Push the commit to refs/nostr/{site.request.id}",
    )
    assert re.search(".*".join(map(re.escape, in_order)), text)


def test_the_push_command_of_a_held_state_mends_it(server, work):
    owner = Author()
    work.git("branch", "dropped")
    server.host_repository(owner, "mend", work)
    older = owner.state("mend", ABSENT)
    refs = {"refs/heads/main": work.commit("More"), "refs/heads/it's$(odd)": work.commit("Most")}
    state = owner.state("mend", refs)
    server.publish(older, state)
    response = page_with(server, server.path(owner, "mend"), "Missing it's$(odd) , main")
    assert re.search(f"{older.id[:12]} .* overtaken it. What to do Nothing", text_of(response))
    (push,) = (command for command in commands_on(response) if command.startswith("git push"))
    subprocess.run(push, shell=True, cwd=work.path, env=ENV, check=True)
    assert server.serves(state)
    page_with(server, server.path(owner, "mend"), "Served")


def test_an_expired_state_is_told_of_until_a_newer_one_is_served(tmp_path):
    owner, fetcher, url = Author(), ScriptedFetcher(), "https://a.example/x.git"
    fetcher.offer(url, tip := fetcher.commit("Hello"))
    with FrozenSystem(settings := Settings(data=tmp_path / "data"), fetcher) as kit:
        first, lost = owner.state("x", tip), owner.state("x", {"refs/heads/lost": ABSENT})
        for event in (owner.announce("x", url), first, lost):
            kit.ask(SubmitEvent(event, Origin.FILE))
        kit.advance(settings.hold_seconds + 1)
    with Server(settings.data, sync=False, domain="git.example.org") as server:
        response = server.get(path := server.path(owner, "x"))
        assert "its git data never came. Left behind lost" in text_of(response)
        # A public name stands behind TLS, even if the proxy does not say so.
        assert f"git clone https://git.example.org{path}" in commands_on(response)
        assert purgatorio("ban", lost.id, "--data", server.data).returncode == 0
        assert "lost" not in text_of(server.get(path))
        assert purgatorio("unban", lost.id, "--data", server.data).returncode == 0
        assert "lost" in text_of(server.get(path))
        server.publish(owner.state("x", tip))
        assert "never came" not in text_of(page_with(server, path, "Served"))


def test_an_old_answer_does_not_show_what_is_no_longer_held(tmp_path):
    owner, fetcher, url = Author(), ScriptedFetcher(), "https://a.example/x.git"
    with FrozenSystem(settings := Settings(data=tmp_path / "data"), fetcher) as kit:
        kit.ask(SubmitEvent(owner.announce("x", url), Origin.FILE))
        old = kit.ask(Explain("x"))
        fetcher.offer(url, tip := fetcher.commit("Hello"))
        kit.ask(SubmitEvent(owner.state("x", tip), Origin.FILE))
        kit.advance(600)
        (info,) = kit.ask(GetRepositories())
    order = Order(Hosted(info, frozenset(), frozenset()), old, PublicUrls("", ""), "", "", {})
    with reading((data := DataDirectory(settings.data)).database) as database:
        page = overview(PageVisit(order, Renderer(settings), data, database)).body
    assert old and b"Served" in page and b"In purgatory" not in page


def test_a_held_repository_has_a_page_that_names_only_its_owner(site):
    response = site.server.get(site.paths.held)
    assert response.status == 200
    assert "It waits for its state" in text_of(response)
    assert "A clone URL is skipped: ssh is not supported; list" in text_of(response)
    assert site.owner.npub in text_of(response)
    assert site.partner.npub not in response.data.decode()
    assert "git clone" not in text_of(response)
    assert site.server.get(f"{site.paths.held}/issues").status == 404


def test_nothing_public_shows_held_content_remote_errors_or_client_addresses(site):
    why = purgatorio("why", "waiting", "--json", "--data", site.server.data)
    assert "secret-remote-error" in why.stdout, "the server should have something to hide"
    for path in ("/", "/metrics", *vars(site.paths).values()):
        with closing(HTTPConnection(site.server.address, source_address=("127.0.0.77", 0))) as http:
            http.request("GET", path)
            body = http.getresponse().read().decode()
        for hidden in ("secret", "127.0.0.77"):
            assert hidden not in body, path


def test_markup_and_control_characters_show_as_text(site):
    for path in ("/", site.paths.odd):
        response = site.server.get(path)
        assert MARKUP + SPELLED_OUT in text_of(response)
        assert SPELLED_OUT + MARKUP in text_of(response)
        assert not re.search("[\x1b\x07\u202e]|<b>|<i>|W{500}", response.data.decode())


def test_the_clone_command_works_in_a_shell_whatever_the_identifier(server, work, tmp_path):
    owner, long = Author(), "کتاب\u200cخوب" * 14
    for identifier, directory in ((ODD_IDENTIFIER, "it-s-odd-i-41"), (long, long[:60])):
        server.host_repository(owner, identifier, work)
        plain, _ = commands_on(page_with(server, server.path(owner, identifier), "Served"))
        subprocess.run(plain, shell=True, cwd=tmp_path, env=ENV, check=True)
        assert (tmp_path / directory / "README").read_text() == "Hello"


@pytest.mark.skipif(not shutil.which("ngit"), reason="ngit is not on the PATH")
@loopback_only
def test_the_landing_pages_commands_publish_a_newcomers_repository(tmp_path):
    public = OddRelay(quirk=lambda f: [["OK", f[1]["id"], True, ""]] if f[0] == "EVENT" else None)
    with public, Server(tmp_path / "data", sync=False) as server:
        newcomer = User(tmp_path / "Newcomer", public)
        newcomer.ngit("account", "logout")
        newcomer.git("init", "--initial-branch=main")
        newcomer.commit("README")
        for command in commands_on(server.get("/")):
            if command.startswith("ngit "):
                newcomer.run("sh", "-c", command)
        page_with(server, "/", "/ demo")


@pytest.mark.skipif(not shutil.which("git-remote-nostr"), reason="ngit is not on the PATH")
@loopback_only
def test_ngit_understands_the_nostr_clone_command(tmp_path, work):
    owner, identifier = Author(), ODD_IDENTIFIER
    with Server(tmp_path / "data", sync=False) as server:
        server.host_repository(owner, identifier, work)
        _, nostr = commands_on(server.get(server.path(owner, identifier)))
        environment = ENV | {"HOME": str(tmp_path)}
        subprocess.run(nostr, shell=True, cwd=tmp_path, env=environment, check=True)
    assert git(tmp_path / "it-s-odd-i-41", "rev-parse", "HEAD") == work.git("rev-parse", "HEAD")


def test_unknown_addresses_get_a_page_that_says_so(site):
    stranger, owner = site.stranger.npub, site.owner.npub
    for path in ("/nothing", f"/{stranger}/stars.git", f"/{owner}/no.git", "/npub1bad/stars.git"):
        response = site.server.get(path)
        assert response.status == 404, path
        assert f"{path} Nothing is hosted at this address" in text_of(response)
    assert b'name="q" value="stars"' in response.data


def test_crawlers_are_kept_out_of_history(site):
    assert b"Disallow: /*/*/commit/\n" in site.server.get("/robots.txt").data


@pytest.mark.parametrize("page", ["0", "2", "-1", "x", "", "%D9%A1", "9" * 5000], ids=range(7))
def test_a_page_number_out_of_range_is_not_found(site, page):
    response = site.server.get(f"/?page={page}")
    assert response.status == 404
    assert re.search("ends at page 1|numbered from 1", text_of(response))


def test_the_list_is_paged_by_change_or_stably_by_name(tmp_path, work):
    owner, names = Author(), [f"r{number}" for number in range(PAGE_SIZE + 2)]
    events = write_events(tmp_path / "events", [owner.announce(name) for name in names])
    assert purgatorio("mirror", events, "--data", tmp_path / "data").returncode == 0
    with Server(tmp_path / "data", sync=False) as server:
        server.push(owner, "r0", work)
        first = server.get("/")
        second = server.get(re.search(r'rel="next" href="(.*?)"', first.data.decode())[1])
        by_name = server.get("/?order=name")
        server.host_repository(owner, "ahead", work)
        page_with(server, "/", "ahead")
        rest = server.get(next(link for link in links_on(by_name) if "start=" in link))
    listed = repositories_on(by_name) + repositories_on(rest)
    assert listed == [server.path(owner, name) for name in sorted(names)]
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
    many = [namesake.state("same", f"{n + 1:040x}") for n in range(MAX_OWN_SHOWN + MAX_HELD_SHOWN)]
    server.publish(server.announcement(namesake, "same"), *many)
    own = owner.state("same", ABSENT)
    server.publish(server.announcement(owner, "same"), own)
    crowded = text_of(server.get(server.path(namesake, "same")))
    assert crowded.count("What to do") == MAX_OWN_SHOWN
    assert many[-1].id[:12] in crowded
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


def test_a_strangers_words_cannot_break_or_inflate_a_page(server, work):
    owner, stranger, long = Author(), Author(), "a" * 5000
    server.host_repository(owner, "talk", work)
    here = ("a", owner.coordinate("talk"))
    patch = stranger.event(1617, here, ("t", "root"), content="Subject: =?é?q?a?=\n\nHello")
    comments = (
        "<http://xn--ib9b.example>",  # Decodes to half a character.
        f'<p><b title="{long}">' + "<p>x" * 300,
        f"[a]: http://{long}\n\n" + "[a] " * 300,
        "Still **readable**",
    )
    server.publish(patch, *(stranger.reply(patch, text) for text in comments))
    path = f"{server.path(owner, 'talk')}/pulls"
    assert "=?é?q?a?=" in text_of(server.get(path))
    thread = server.get(f"{path}/{patch.id}")
    assert "Still readable" in text_of(thread) and len(thread.data) < 100_000


def test_a_ban_takes_a_strangers_pull_request_and_its_commit_off_the_pages(server, work):
    owner, stranger = Author(), Author()
    server.host_repository(owner, "ban", work)
    request = stranger.pull_request(owner, "ban", tip := work.commit("Spam"))
    server.publish(request)
    work.git("push", server.clone_url(owner, "ban"), f"{tip}:refs/nostr/{request.id}")
    below = (f"pulls/{request.id}", f"commit/{tip}", f"raw/{tip[:10]}/README", f"archive/{tip}.zip")
    paths = [f"{server.path(owner, 'ban')}/{rest}" for rest in below]
    assert {server.get(path).status for path in paths} == {200}
    assert purgatorio("ban", stranger.npub, "--data", server.data).returncode == 0
    assert {server.get(path).status for path in paths} == {404}
