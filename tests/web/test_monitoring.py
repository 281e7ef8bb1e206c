"""Metrics, the health check and logs of a real server, and the page that describes them."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from datetime import datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cli import ROOT
from tests.support.events import Author
from tests.support.server import Server, wait_for
from tests.web.conftest import ABSENT

PAGE = (ROOT / "docs" / "monitoring.md").read_text()


def families_of(server):
    response = server.get("/metrics")
    assert response.status == 200
    assert response.getheader("Content-Type").startswith("text/plain; version=0.0.4")
    families = text_string_to_metric_families(response.data.decode())
    return [family for family in families if family.name.startswith("purgatorio_")]


def scrape(server):
    """Keys are the name without its prefix, then the label values."""
    return {
        " ".join([sample.name.removeprefix("purgatorio_"), *sample.labels.values()]): sample.value
        for family in families_of(server)
        for sample in family.samples
    }


def scrape_until(server, expected):
    return wait_for(lambda: expected.items() <= (found := scrape(server)).items() and found)


def test_metrics_follow_an_event_from_held_to_released(tmp_path, work):
    owner = Author()
    with Server(tmp_path / "data", sync=False) as server, server.connect() as client:
        client.subscribe("all", {})
        client.publish(server.announcement(owner, "one"))
        client.publish(Author().issue(Author(), "unrelated"))
        expected = {
            "held_events announcement": 1,
            "repositories held": 1,
            "client_events_total purgatory": 1,
            "client_events_total blocked": 1,
            "release_seconds_count": 0,
            "connections": 1,
            "subscriptions": 1,
        }
        held = scrape_until(server, expected)
        assert held["oldest_held_seconds"] > 0 and held["held_bytes"] > 0

        server.push(owner, "one", work)
        expected = {
            "held_events announcement": 0,
            "repositories served": 1,
            "oldest_held_seconds": 0,
            "release_seconds_count": 2,
            "served_events_total": 2,
        }
        released = scrape_until(server, expected)
        assert released["release_seconds_sum"] >= held["oldest_held_seconds"]
        assert released["git_requests_total ok receive-pack"] >= 1


def test_metrics_count_fetches_hunts_and_expiries(tmp_path, site):
    owner, source = Author(), site.server.url + site.paths.served
    settings = {"sync": False, "sync_delay": 0, "allow_private_hosts": True}
    with Server(tmp_path / "data", host="127.0.0.3", **settings) as server:
        server.publish(server.announcement(owner, "one", source), owner.state("one", site.tip))
        found = scrape_until(server, {"fetches_total fetched": 1, "served_events_total": 2})
        assert found["fetched_bytes_total"] > 0
        wait_for(lambda: scrape(server)["hunts_total complete"])
        server.publish(owner.state("one", ABSENT))
        wait_for(lambda: scrape(server)["hunts_total incomplete"])
        assert scrape_until(server, {"sync_queue": 1, "domains": 1})["fetches_total missing"] >= 1

        server.settings["hold_seconds"] = 1
        server.restart().publish(server.announcement(owner, "two"))
        wait_for(lambda: scrape(server)["expired_events_total"])


def test_the_page_lists_every_metric_and_every_label_value_in_use(site):
    rows = dict(re.findall(r"^\| `(purgatorio_\w+)` \|(.*)", PAGE, re.MULTILINE))
    families = {f.name + "_total" * (f.type == "counter"): f for f in families_of(site.server)}
    assert rows.keys() == families.keys()
    for name, family in families.items():
        labels = {item for sample in family.samples for item in sample.labels.items()}
        for label, value in labels:
            assert label == "le" or (f"`{label}`" in rows[name] and f"`{value}`" in rows[name])
    used = re.findall(r"purgatorio_\w+", PAGE.partition("```yaml")[2])
    assert used and set(used) <= families.keys()


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on the PATH")
def test_prometheus_accepts_the_metrics_and_the_alert_rules(site, tmp_path):
    metrics = site.server.get("/metrics").data
    subprocess.run(["promtool", "check", "metrics"], input=metrics, check=True)
    config, rules = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "prometheus.yml").write_text(config)
    (tmp_path / "purgatorio.rules.yml").write_text(rules)
    subprocess.run(["promtool", "check", "config", "prometheus.yml"], cwd=tmp_path, check=True)


def test_health_fails_while_an_actor_is_stuck_on_the_disk(tmp_path, work):
    owner = Author()
    with Server(tmp_path / "data", sync=False) as server, server.connect() as client:
        server.host_repository(owner, "one", work)
        healthy = server.get("/healthz")
        assert (healthy.status, healthy.data) == (200, b"ok\n")

        # Reading a pipe blocks like a hung disk, until its writer closes it.
        head = server.repository(owner, "one") / "HEAD"
        contents = head.read_bytes()
        head.unlink()
        os.mkfifo(head)
        tip = work.git("rev-parse", "HEAD")
        client.send("EVENT", owner.state("one", {"refs/heads/main": tip, "refs/tags/v1": tip}))
        with head.open("wb") as pipe:
            failing = wait_for(lambda: (found := server.get("/healthz")).status != 200 and found)
            head.unlink()
            head.write_bytes(contents)
            pipe.write(contents)
        assert (failing.status, failing.data) == (503, b"the RepositoryActor does not answer\n")
        wait_for(lambda: server.get("/healthz").status == 200)


def log_of_a_host_that_is_down(tmp_path, **settings):
    owner = Author()
    settings |= {"sync": False, "sync_delay": 0, "allow_private_hosts": True}
    with socket.socket() as deaf, Server(tmp_path / "data", **settings) as server:
        deaf.bind(("127.0.0.2", 0))
        endpoint = f"127.0.0.2:{deaf.getsockname()[1]}"
        announcement = server.announcement(owner, "one", f"http://{endpoint}/one.git")
        server.publish(announcement, owner.state("one", ABSENT))
        wait_for(lambda: "is down" in server.log)
    return server.log.splitlines(), f"{endpoint} is down: "


def test_text_logs_have_a_time_and_a_level_on_every_line(tmp_path):
    lines, message = log_of_a_host_that_is_down(tmp_path)
    entries = [line.split(maxsplit=2) for line in lines]
    assert all(datetime.fromisoformat(time).tzname() == "UTC" for time, _, _ in entries)
    assert [level for _, level, text in entries if text.startswith(message)] == ["warning"]


def test_json_logs_are_one_object_a_line_from_the_chosen_level_up(tmp_path):
    lines, message = log_of_a_host_that_is_down(tmp_path, log_format="json", log_level="warning")
    (entry,) = map(json.loads, lines)
    assert entry.keys() == {"time", "level", "logger", "message"}
    assert entry["level"] == "warning" and entry["message"].startswith(message)


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_logged_text_can_neither_forge_a_line_nor_steer_the_terminal(log_format):
    program = f"""
import logging
from purgatorio.settings import Settings
from purgatorio.logs import configure_logging
configure_logging(Settings(log_format="{log_format}"))
logging.getLogger("purgatorio.test").info("%s", "one\\ntwo\\x1b[2J\\u202e")
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert line.isprintable() and r"one\ntwo" in line
