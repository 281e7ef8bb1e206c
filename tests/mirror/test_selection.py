"""Whose states a mirror takes from relays."""

from threading import Event

import pytest

from tests.peers.relay import OddRelay
from tests.support.git import refs_of


@pytest.mark.parametrize("declines", [False, True])
def test_a_named_key_counts_unless_its_announcement_declines_however_late_that_comes(
    backup, work, host, alice, bob, declines
):
    ours, theirs = work.commit("one"), work.commit("two")
    states, states_are_read = [alice.state("repo", ours), bob.state("repo", theirs)], Event()

    def note(frame):
        if states[0].id in str(frame):  # It asks what refers to that state.
            states_are_read.set()

    def lag(frame):
        assert states_are_read.wait(30)

    late = [bob.announce("repo")] if declines else []
    with OddRelay(states, quirk=note) as quick, OddRelay(late, quirk=lag) as slow:
        quick.publish(alice.announce("repo", host.clone, relays=[slow.ws], maintainers=[bob]))
        done = backup.run(f"nostr://{alice.npub}/repo", "--relay", quick.ws)

    assert done.returncode == 0
    assert refs_of(backup.path(alice)) == {"refs/heads/main": ours if declines else theirs}
