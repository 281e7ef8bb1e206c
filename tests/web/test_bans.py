import asyncio
import time
from types import SimpleNamespace

from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from purgatorio import Origin, Settings, SubmitEvent, start
from purgatorio.admin.bans import ban
from purgatorio.testing import FrozenSystem, ScriptedFetcher
from purgatorio.web.clients import SETTINGS
from purgatorio.web.site import Site
from tests.admin.conftest import run
from tests.support.events import Author


def test_a_ban_clears_the_landing_pages_list_at_once(tmp_path):
    owner, fetcher, url = Author(), ScriptedFetcher(), "https://a.example/x.git"
    fetcher.offer(url, tip := fetcher.commit("Hello"))
    app = web.Application()
    app[SETTINGS] = settings = Settings(data=tmp_path / "data", domain="git.example")
    with FrozenSystem(settings, fetcher) as kit:
        for event in (owner.announce("astrolabe", url), owner.state("astrolabe", tip)):
            kit.ask(SubmitEvent(event, Origin.FILE))
        kit.advance(1)

    async def main(system):
        request = make_mocked_request("GET", "/", app=app)
        clock = SimpleNamespace(ahead=0)
        asyncio.get_running_loop().time = lambda: time.monotonic() + clock.ahead

        class Large:
            """Its list of projects seems to take long, so that the answer is reused for long."""

            def reading(self):
                clock.ahead += 0.5
                return system.reading()

            def __getattr__(self, name):
                return getattr(system, name)

        async with Site(Large(), list) as site:
            assert b"astrolabe" in (await site.landing(request)).body
            await asyncio.to_thread(ban, system, f"{owner.npub}/astrolabe", "", "command", "me")
            response = await site.landing(request)
            assert response.status == 200 and b"astrolabe" not in response.body

    with start(settings, fetcher=fetcher) as system:
        asyncio.run(main(system))


def test_a_purged_commit_is_not_found_even_if_it_was_viewed_before(server, alice, work):
    first = work.git("rev-parse", "HEAD")
    secret = work.commit("hunter2", "KEY")
    server.host_repository(alice, "leaky", work)
    pages = (f"commit/{secret}", f"tree/{secret}", f"raw/{secret}/KEY", f"log/{secret}")

    def statuses():
        return {server.get(f"{server.path(alice, 'leaky')}/{page}").status for page in pages}

    assert statuses() == {200}
    work.git("reset", "--quiet", "--hard", first)
    server.push(alice, "leaky", work)
    run(server.data, "purge", f"{alice.npub}/leaky", "--unreachable", "--yes")
    assert statuses() == {404}
    assert "could not read" not in server.log
