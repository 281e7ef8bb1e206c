import pytest

from tests.server.wire import post
from tests.support.git import git, refs_of, try_git


def ref(event):
    return f"refs/nostr/{event.id}"


def is_refused(work, url, refspec):
    return "authorisation failed: " in try_git(work.path, "push", "--force", url, refspec).stderr


@pytest.fixture
def fork(server, bob):
    return f"{server.url}/prs{server.path(bob, 'demo')}"


@pytest.mark.parametrize("kind", [1618, 1619])
@pytest.mark.parametrize("event_first", [True, False])
@pytest.mark.parametrize("through_fork", [True, False])
def test_event_and_push_in_either_order(
    server, alice, bob, work, url, fork, kind, event_first, through_fork
):
    tip, place = work.commit("proposal"), fork if through_fork else url
    request = bob.pull_request(alice, "demo", tip, place, kind=kind)
    if event_first:
        assert server.publish(request).startswith("purgatory: ")
        assert not server.serves(request)
    work.git("push", place, f"HEAD:{ref(request)}")
    if not event_first:
        assert server.publish(request) == ""
    assert server.serves(request)
    assert work.git("ls-remote", url, ref(request)).startswith(tip)


def test_a_known_pull_request_fixes_its_ref_until_it_is_deleted(server, alice, bob, work, url):
    request = bob.pull_request(alice, "demo", work.commit("proposal"))
    server.publish(request)
    work.git("push", url, f"HEAD:{ref(request)}")
    work.commit("another")
    assert is_refused(work, url, f"HEAD:{ref(request)}")
    assert is_refused(work, url, f":{ref(request)}")
    server.publish(bob.delete(request))
    assert ref(request) not in work.git("ls-remote", url)


def test_a_placeholder_can_be_replaced_and_goes_if_it_is_wrong(server, alice, bob, work, url):
    request = bob.pull_request(alice, "demo", "1" * 40)
    for message in ("One", "Two"):
        unrelated = work.git("commit-tree", "-m", message, "HEAD^{tree}")
        work.git("push", "--force", url, f"{unrelated}:{ref(request)}")
        assert refs_of(server.repository(alice, "demo"))[ref(request)] == unrelated
    assert server.publish(request).startswith("purgatory: ")
    assert ref(request) not in work.git("ls-remote", url)


def test_reading_a_contributor_repository_creates_nothing(server, bob, work, fork, tmp_path):
    git(tmp_path, "clone", fork, "empty")
    assert post(server, fork.removeprefix(server.url), "receive-pack", b"0000") == b""
    assert is_refused(work, fork, "main")
    assert not (server.data / "git/prs" / bob.pubkey).exists()


def test_a_contributor_needs_no_hosted_target_but_their_own_url(server, alice, bob, work, fork):
    request = bob.pull_request(alice, "demo", work.git("rev-parse", "HEAD"), fork)
    server.publish(request)
    assert is_refused(work, f"{server.url}/prs{server.path(alice, 'demo')}", f"HEAD:{ref(request)}")
    assert is_refused(work, f"{server.url}/prs{server.path(bob, 'other')}", f"HEAD:{ref(request)}")
    assert not server.serves(request)
    work.git("push", fork, f"HEAD:{ref(request)}")
    assert server.serves(request)
    server.publish(bob.delete(request))
    assert not (server.data / "git/prs" / bob.pubkey / "demo.git").exists()
