"""A source that cannot be used is named in the report, with the cause."""

import json

import pytest

from purgatorio.cli.demo.host import GitHost
from tests.support.cli import purgatorio, write_events
from tests.support.git import Work
from tests.support.odd_history import OddHistory


@pytest.fixture
def work(tmp_path):
    work = Work(tmp_path / "work")
    work.commit("one")
    return work


def test_shallow_dumb_and_malformed_sources(tmp_path, work, alice):
    odd = OddHistory(work)
    tip = odd.commit(odd.malformed_trees()["treeNotSorted"])
    sound = odd.commit()
    work.git("clone", "--bare", "--no-local", "--depth=1", ".", tmp_path / "shallow")

    def dumb(exchange):
        listing = f"{tip}\trefs/heads/main\n".encode()
        return exchange.path.startswith("/dumb/") and exchange.reply(200, listing)

    with GitHost("127.0.0.2", dumb) as host:
        urls = [host.add("shallow", tmp_path / "shallow"), host.add("odd", work.git_dir)]
        events = [alice.announce("r", *urls, f"{host.url}/dumb"), alice.state("r", sound)]
        file = write_events(tmp_path / "events", events)
        done = purgatorio("mirror", file, "--data", tmp_path / "data", "--allow-private-hosts")
    told = " ".join(purgatorio("why", "r", "--data", tmp_path / "data").stdout.split())

    for output in (" ".join(done.stdout.split()), told):
        for cause in ("git fetch --unshallow", "--allow-malformed-trees", "dumb HTTP"):
            assert cause in output
    assert "List a host that speaks smart HTTP" in told


def test_a_skipped_url_is_named_with_what_to_do(tmp_path, alice):
    url, data = "git@127.0.0.2:r.git", ("--data", tmp_path / "data")
    file = write_events(tmp_path / "events", [alice.announce("r", url), alice.state("r", "1" * 40)])
    outcome = "is skipped: ssh is not supported; list the repository's public https:// URL too"

    report = json.loads(purgatorio("mirror", file, "--json", *data).stdout)
    assert [held["attempts"] for held in report["held"]] == [[{"url": url, "outcome": outcome}]] * 2
    for command in (("mirror", file), ("why", "r")):
        assert f"{url} {outcome}" in " ".join(purgatorio(*command, *data).stdout.split())
