from functools import partial

from tests.support.project import Project
from tests.support.server import BUSY, Server, wait_for

EPHEMERAL = 20001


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
