"""Real servers, each in its own process, that know of each other only through announcements."""

import json
from contextlib import ExitStack

import pytest

from tests.admin.conftest import run
from tests.support.cli import purgatorio
from tests.support.events import Author
from tests.support.git import Work, git, try_git
from tests.support.server import UNHURRIED, Server, wait_for


def server(directory, number, *flags, **settings):
    flags = ("--allow-private-hosts", *flags)
    host = f"127.0.0.{number}"
    return Server(directory / f"s{number}", *flags, host=host, **UNHURRIED, **settings)


@pytest.fixture(scope="module")
def trio(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trio")
    with ExitStack() as stack:
        yield [stack.enter_context(server(directory, number)) for number in (2, 3, 4)]


def announce(owner, name, servers, **more):
    clone = [one.clone_url(owner, name) for one in servers]
    return owner.announce(name, *clone, relays=[one.ws for one in servers], **more)


def shared(servers, tmp_path, name):
    """Announce on all, and push to the first."""
    owner, work = Author(), Work(tmp_path / "work")
    work.commit(name)
    announcement = announce(owner, name, servers)
    for one in servers:
        one.publish(announcement)
    state = servers[0].push(owner, name, work)
    wait_for(lambda: all(one.serves(state) for one in servers))
    return owner, work


def test_a_push_to_one_is_cloneable_from_all_and_discussion_follows(trio, tmp_path):
    first, second, third = trio
    owner, work = shared(trio, tmp_path, "everywhere")
    commit = work.commit("more")
    state = second.push(owner, "everywhere", work)
    for number, one in enumerate(trio):
        wait_for(lambda one=one: one.serves(state))
        git(tmp_path, "clone", one.clone_url(owner, "everywhere"), f"clone{number}")
        assert git(tmp_path / f"clone{number}", "rev-parse", "HEAD") == commit

    visitor = Author()
    issue = visitor.issue(owner, "everywhere")
    third.publish(issue)
    wait_for(lambda: first.serves(issue))
    reply = owner.reply(issue)
    first.publish(reply)
    tip = work.commit("proposal")
    request = visitor.pull_request(owner, "everywhere", tip)
    work.git("push", first.clone_url(owner, "everywhere"), f"{tip}:refs/nostr/{request.id}")
    first.publish(request)
    wait_for(lambda: all(one.serves(e) for one in trio for e in (issue, reply, request)))
    assert (
        git(third.repository(owner, "everywhere"), "rev-parse", f"refs/nostr/{request.id}") == tip
    )


def test_a_state_that_waits_for_a_push_is_hunted_once_a_peer_serves_it(trio, tmp_path):
    """Clients send their events to every server, which would then wait three minutes."""
    first, second, _ = trio
    owner, work = Author(), Work(tmp_path / "work")
    for text in ("a new repository", "a known one"):
        state = owner.state("eager", work.commit(text))
        for one in (first, second):
            one.publish(announce(owner, "eager", [first, second], at=1000), state)
        work.git("push", first.clone_url(owner, "eager"), "main")
        wait_for(lambda state=state: second.serves(state))


def test_a_killed_server_catches_up_and_finds_new_repositories(trio, tmp_path):
    owner, work = Author(), Work(tmp_path / "work")
    work.commit("before")
    with server(tmp_path, 5) as victim:
        both = [trio[0], victim]
        for one in both:
            one.publish(announce(owner, "old", both, at=1000))
        state = trio[0].push(owner, "old", work)
        early = owner.issue(owner, "old")
        trio[0].publish(early)
        wait_for(lambda: victim.serves(state) and victim.serves(early))
        victim.kill()

        commit = work.commit("meanwhile")
        late = owner.issue(owner, "old")
        discussion = [late, owner.reply(late), owner.reply(early)]
        trio[0].publish(*discussion, announce(owner, "new", both))
        states = [trio[0].push(owner, name, work) for name in ("old", "new")]
        victim.start()
        wait_for(lambda: all(map(victim.serves, [*states, *discussion])))
        for name in ("old", "new"):
            assert git(victim.repository(owner, name), "rev-parse", "main") == commit


def test_what_comes_before_its_authority_ends_up_served(trio, tmp_path):
    first, second, _ = trio
    owner, work = shared([first, second], tmp_path, "early")
    helper = Author()
    commit = work.commit("by the helper")
    announcement, state = first.host_repository(helper, "early", work, maintainers=[Author()])

    def refused():
        return "not authorized" in purgatorio("why", state.id, "--data", second.data).stdout

    wait_for(refused)
    assert not second.serves(announcement)
    second.publish(announce(owner, "early", [first, second], maintainers=[helper]))
    wait_for(lambda: second.serves(state) and second.serves(announcement))
    assert git(second.repository(owner, "early"), "rev-parse", "main") == commit


def test_a_relay_that_nothing_names_any_more_is_dropped(trio, tmp_path):
    def peers():
        return purgatorio("status", "--json", "--data", lone.data).stdout

    with server(tmp_path, 6) as lone:
        owner = Author()
        lone.publish(announce(owner, "fickle", [lone, trio[2]]))
        wait_for(lambda: trio[2].ws in peers())
        lone.publish(announce(owner, "fickle", [lone]))
        wait_for(lambda: trio[2].ws not in peers())
        assert json.loads(peers())["peers"] == []


@pytest.mark.parametrize("selector", ["all", "list"])
def test_an_archive_keeps_what_does_not_list_it_and_is_read_only(trio, tmp_path, selector):
    origin, kept, other = trio[2], Author(), Author()
    work = Work(tmp_path / "work")
    work.commit("worth keeping")
    _, other_state = origin.host_repository(other, selector, work)
    _, state = origin.host_repository(kept, selector, work)
    issue = other.issue(kept, selector)
    origin.publish(issue)
    flags = ["--archive-all"] if selector == "all" else ["--archive-repos", kept.npub]
    with server(tmp_path, 7, *flags, "--bootstrap-relay", origin.ws) as archive:
        wait_for(lambda: archive.serves(state) and archive.serves(issue))
        commit = work.commit("later")
        later = origin.push(kept, selector, work)
        wait_for(lambda: archive.serves(later))
        git(tmp_path, "clone", archive.clone_url(kept, selector), "clone")
        assert git(tmp_path / "clone", "rev-parse", "HEAD") == commit

        archive.publish(kept.state(selector, work.commit("not here")))
        pushed = try_git(work.path, "push", archive.clone_url(kept, selector), "main")
        assert pushed.returncode != 0 and "read-only" in pushed.stderr
        if selector == "all":
            wait_for(lambda: archive.serves(other_state))
        else:
            assert not archive.repository(other, selector).exists()
            with archive.connect() as client:
                accepted, message = client.publish(archive.announcement(other, "lists it"))
            assert not accepted and "read-only archive" in message


def test_sync_brings_back_nothing_that_is_purged_until_it_is_unbanned(trio, tmp_path):
    first, second, _ = trio
    owner, _ = shared(trio[:2], tmp_path, "takedown")
    visitor = Author()
    first.publish(before := visitor.issue(owner, "takedown"))
    wait_for(lambda: second.serves(before))
    run(second.data, "purge", visitor.npub, "--yes")
    second.restart()
    first.publish(after := visitor.issue(owner, "takedown"), last := owner.issue(owner, "takedown"))
    wait_for(lambda: second.serves(last))
    assert not (second.serves(before) or second.serves(after))
    run(second.data, "unban", visitor.npub)
    wait_for(lambda: second.serves(before) and second.serves(after))
