import sys
from functools import partial

import pytest

from tests.crash.project import BUSY, Project
from tests.soak.soak import Usage, run, still_growing
from tests.soak.traffic import EPHEMERAL
from tests.support.server import Server, wait_for


@pytest.mark.timeout(300)
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_short_soak_leaks_no_descriptors(tmp_path):
    """Too short for pools and caches to fill, so threads and memory are left to the long run."""
    samples, tally = run(tmp_path, seconds=6, connections=100, git_pause=0.3)
    assert tally["query"] and tally["push"]
    assert 100 < min(usage.descriptors for usage in samples[-30:]) < 100 + 60


def test_a_slow_leak_is_told_from_warming_up():
    warming = [Usage(30 + min(n, 20), 1040, 80 + min(n, 20)) for n in range(120)]
    leaking = [Usage(30 + n // 10, 1040 + n, 80 + n / 4) for n in range(120)]
    assert still_growing(warming) == []
    assert still_growing(leaking) == ["threads", "descriptors", "mebibytes"]


def test_an_ephemeral_event_does_not_echo_between_peers(tmp_path):
    with (
        Server(tmp_path / "here", **BUSY) as here,
        Server(tmp_path / "there", host="127.0.0.3", **BUSY) as there,
    ):
        project = Project(here, tmp_path / "shared", peer=there)
        owner = project.owner
        project.advance()
        there.publish(project.announcement)
        wait_for(lambda: there.serves(project.announcement), 60)

        def there_and_back():
            for sender, receiver in ((here, there), (there, here)):
                sender.publish(issue := owner.issue(owner, project.name))
                wait_for(partial(receiver.serves, issue), 60)

        there_and_back()
        with here.connect() as client:
            client.subscribe("live", {"kinds": [EPHEMERAL]})
            here.publish(owner.event(EPHEMERAL, ("a", owner.coordinate(project.name))))
            there_and_back()  # An echo would have come by the same road, and sooner.
            client.query({"ids": []})
            assert [frame[0] for frame in client.skipped] == ["EVENT"]
