"""The list of projects, which is read from the database without the engine."""

from purgatorio import Origin, Settings, SubmitEvent, start
from purgatorio.testing import FrozenSystem, ScriptedFetcher
from purgatorio.web.projects import list_projects
from tests.support.events import Author


def test_each_team_is_listed_once_and_the_engine_is_asked_nothing(tmp_path):
    owner, partner, namesake, waiting = (Author() for _ in range(4))
    fetcher, url = ScriptedFetcher(), "https://a.example/x.git"
    fetcher.offer(url, tip := fetcher.commit("Hello"))
    with FrozenSystem(settings := Settings(data=tmp_path / "data"), fetcher) as kit:
        events = (
            owner.announce("x", url, maintainers=[partner]),
            partner.announce("x", url, maintainers=[owner]),
            namesake.announce("x", url),
            waiting.announce("x", url),
            theirs := namesake.state("x", tip),
            ours := partner.state("x", tip),
            owner.state("x", "5" * 40),
        )
        for event in events:
            kit.ask(SubmitEvent(event, Origin.FILE))
        kit.advance(1)

    with start(settings, fetcher=fetcher) as system, system.trace() as messages:
        listed = list_projects(system).by_change
        system.stop()
        assert "GetRepositories" not in [one.name for one in messages]
    assert [(project.owners, project.changed_at) for project in listed] == [
        ({owner.pubkey, owner.npub, partner.pubkey, partner.npub}, ours.created_at),
        ({namesake.pubkey, namesake.npub}, theirs.created_at),
    ]
