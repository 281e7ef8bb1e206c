from purgatorio import Directory, Dropped, Settings, start
from purgatorio.admin import purge as purging
from purgatorio.git.directory import DataDirectory
from purgatorio.git.salvage import set_aside
from purgatorio.nostr.nip34.address import RepoAddress
from tests.admin.conftest import problems, run
from tests.admin.controls.conftest import Hosted, holders, refusal
from tests.support.events import Author
from tests.support.git import Work, refs_of, try_git
from tests.support.server import wait_for
from tests.test_released_directory import ALICE, COMMITS, EVENTS, data, serve  # noqa: F401


def test_a_purge_leaves_no_byte_in_an_upgraded_directory(data, tmp_path):  # noqa: F811
    old = [event.sig for event in EVENTS.values() if event.pubkey == ALICE.pubkey]
    with serve(data) as server, Directory(data).subscribe(Dropped) as reader:
        hosted = Hosted(server, Work(tmp_path / "work"), "doomed")
        server.publish(deleted := hosted.guest.issue(hosted.owner, "doomed", "long gone " * 2000))
        server.publish(hosted.guest.delete(deleted))
        set_aside(DataDirectory(data), RepoAddress(hosted.owner.pubkey, "doomed"))
        contents = (*old, *(e.sig for e in hosted.events), hosted.tip, hosted.proposal, "long gone")
        assert holders(data, hosted.issue.sig) and holders(data, *old)

        shown = hosted.run("purge", hosted.target, status=2).out
        assert f"5 events of {hosted.target}" in shown and hosted.served() == hosted.events
        hosted.run("purge", ALICE.npub, "--yes")
        assert "Backups" in hosted.run("purge", hosted.target, "--yes").out

        assert holders(data, *contents) == []
        assert {event.id for event in hosted.events} <= {n.event.id for n in reader.drain()}
        server.publish(hosted.guest.event(5, ("e", hosted.reply.id)))  # This would relate it.
        for event in hosted.events:
            assert refusal(server, event).startswith("blocked: ")
    assert not problems(data)


def test_a_purged_pull_request_leaves_its_target_whole(hosted, server):
    hosted.run("purge", hosted.request.id, "--yes")
    assert not holders(hosted.path, hosted.proposal)
    assert hosted.served() == hosted.events - {hosted.request}
    assert hosted.refs() == {"refs/heads/main": hosted.tip}
    assert try_git(hosted.path, "fsck", "--full").returncode == 0


def test_a_purge_that_is_cut_short_is_finished_at_the_next_start(data):  # noqa: F811
    # Only a folder can be deleted in that place.
    places = DataDirectory(data)
    obstacle = places.aside(min(repo for repo in places.everywhere() if repo.owner == ALICE.pubkey))
    obstacle.parent.mkdir(parents=True, exist_ok=True)
    obstacle.touch()
    assert "not finished" in run(data, "purge", ALICE.npub, "--yes", status=2).err
    obstacle.unlink()
    assert list(data.glob(f"*/{ALICE.npub}/*"))
    with start(Settings(data=data)) as system:
        purging.finish_purges(system)
    assert not [*data.glob(f"*/{ALICE.npub}/*"), *data.glob("purge-*")]
    assert not holders(data, *(e.sig for e in EVENTS.values() if e.pubkey == ALICE.pubkey))


def test_discussion_is_purged_although_what_linked_it_was_deleted(hosted, server):
    owner = hosted.owner
    server.publish(
        hosted.guest.delete(hosted.issue), owner.delete(hosted.announcement, hosted.state)
    )
    assert not hosted.served() and holders(server.data, hosted.reply.sig)
    hosted.run("purge", owner.npub, "--yes")
    assert holders(server.data, *(event.sig for event in hosted.events)) == []


def test_a_follower_loses_the_secret_too_and_goes_with_its_original(hosted, server):
    work, name, follower = hosted.work, hosted.name, Author()
    server.publish(server.announcement(hosted.owner, name, maintainers=[Author()]))
    secret = work.commit("a secret", "KEY")
    server.push(hosted.owner, name, work)
    work.git("reset", "--quiet", "--hard", hosted.tip)
    server.push(hosted.owner, name, work)
    server.publish(server.announcement(follower, name, maintainers=[hosted.owner]))
    wait_for(lambda: refs_of(server.repository(follower, name)))
    assert holders(server.repository(follower, name), secret)

    hosted.run("purge", hosted.target, "--unreachable", "--yes")
    assert holders(server.data, secret) == []
    for flags, status in (((), 2), (("--yes",), 0)):
        said = hosted.run("purge", hosted.target, *flags, status=status).out
        assert f"the repository {follower.npub}/{name}\n" in said
    assert holders(server.data, hosted.tip) == []
