"""The default limits, against what large projects and their clients send."""

import json

import pytest

from purgatorio.errors import Refused
from purgatorio.server.relay.rates import Bucket
from tests.server.wire import commands, pack, post
from tests.support.cli import purgatorio
from tests.support.git import refs_of
from tests.support.server import Server, wait_for


def test_a_sender_waits_for_its_turn_unless_that_is_too_far_off():
    bucket = Bucket("events", lambda: 60, now=0, patience=5)
    assert {bucket.take(0) for _ in range(60)} == {0}
    assert [bucket.take(now) for now in (0, 1, 2.5)] == [1, 1, 0.5]
    assert bucket.take(3) == 1
    bucket.charge(3, 7)
    with pytest.raises(Refused, match="events-per-minute"):
        bucket.take(6)
    assert bucket.take(7) == 5


def test_a_series_longer_than_the_burst_is_paced_and_all_accepted(tmp_path, alice, work):
    with Server(tmp_path / "data") as server, server.connect() as client:
        server.host_repository(alice, "demo", work)
        patches = [alice.event(1617, ("a", alice.coordinate("demo"))) for _ in range(305)]
        for patch in patches:
            client.send("EVENT", patch)
        assert {tuple(client.expect("OK", patch.id)[2:]) for patch in patches} == {(True, "")}


@pytest.mark.parametrize("together", [True, False])
def test_filters_that_name_twenty_thousand_issues_are_answered_and_stay_live(
    server, client, alice, url, together
):
    issue = alice.issue(alice, "demo")
    ids = [issue.id, *(f"{number:064x}" for number in range(19_999))]
    shapes = [("e", 1630), ("E", 1631), ("E", 1111), ("e", 1985), ("e", 1624)]
    filters = [{f"#{name}": ids, "kinds": [kind]} for name, kind in shapes]
    stored, live = ([alice.event(kind, (n, issue.id)) for n, kind in shapes] for _ in range(2))
    server.publish(issue, *stored)
    requests = [filters] if together else [[one] for one in filters]
    found = [e for n, request in enumerate(requests) for e in client.subscribe(str(n), *request)]
    assert {event["id"] for event in found} == {event.id for event in stored}
    assert client.count(*filters) == 5
    server.publish(alice.issue(alice, "demo"), *live)
    assert [client.expect("EVENT")[2]["id"] for _ in live] == [event.id for event in live]


def test_crowded_filters_share_what_the_others_leave(tmp_path, alice, work):
    with (
        Server(tmp_path / "data", max_results=10, max_request_results=15) as server,
        server.connect() as client,
    ):
        server.host_repository(alice, "demo", work)
        counts = {1617: 4, 1621: 12, 1111: 12}
        about = ("a", alice.coordinate("demo"))
        server.publish(*(alice.event(k, about) for k, n in counts.items() for _ in range(n)))

        def answered(*kinds):
            found = [event["kind"] for event in client.query(*({"kinds": [k]} for k in kinds))]
            return [found.count(kind) for kind in kinds]

        assert answered(1621) == [10]
        assert answered(1621, 30618) == [10, 1]
        assert answered(1111, 1621, 30618) == [7, 7, 1]
        assert answered(1111, 1621, 1617, 30618) == [5, 5, 4, 1]


def test_a_state_with_five_thousand_tags_goes_everywhere(tmp_path, alice, work):
    tip = work.git("rev-parse", "HEAD")
    names = [f"@example/plugin-transform-runtime@7.{n // 50}.{n % 50}-beta.1" for n in range(4999)]
    work.git("tag", "lightweight")
    stream = "".join(f"tag {n}\nfrom {tip}\ntagger A <a@b> 1 +0000\ndata 0\n" for n in names)
    work.git("fast-import", "--quiet", stdin=stream)
    refs = refs_of(work.git_dir)
    state = alice.state("demo", refs, tags=[(f"refs/tags/{name}^{{}}", tip) for name in names])
    private = "--allow-private-hosts"
    with (
        Server(tmp_path / "first", host="127.0.0.2") as first,
        Server(tmp_path / "second", private, host="127.0.0.3") as second,
    ):
        stated = json.loads(first.get("/", {"Accept": "application/nostr+json"}).data)["limitation"]
        assert stated["max_event_tags"] > len(state.tags) > 10_000
        assert stated["max_content_length"] > len(state.to_json()) > 1_000_000
        announcement = first.announcement(
            alice, "demo", second.clone_url(alice, "demo"), relays=[second.ws]
        )
        first.publish(announcement, state)
        # What `git push --tags` sends, after many seconds of matching so many names.
        push = commands(*refs.items()) + pack(work, *refs.values())
        assert b"unpack ok" in post(first, first.path(alice, "demo"), "receive-pack", push)
        second.publish(announcement)
        (file := tmp_path / "events").write_bytes(announcement.to_json() + state.to_json())
        copies = [first.data, second.data]
        for source in (file, first.ws):
            copies.append(tmp_path / f"copy{len(copies)}")
            assert purgatorio("mirror", source, private, "--data", copies[-1]).returncode == 0
        wait_for(lambda: second.serves(state))
        for copy in copies:
            assert refs_of(copy / "git" / alice.npub / "demo.git") == refs


def test_a_request_of_too_many_values_is_refused_by_name(client):
    client.send("REQ", "long", *({"#e": list(map(str, range(80_000)))} for _ in range(2)))
    assert "at most 150000 values" in client.expect("CLOSED", "long")[2]
    client.send_raw('["REQ","tiny",{"ids":[[]' + ",[]" * 800_000 + "]}]")
    assert "over 200000 values" in client.expect("CLOSED", "tiny")[2]
