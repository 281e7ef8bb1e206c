"""Hosts that are down, slow or supplied by strangers."""

import logging
from itertools import pairwise

import pytest

from purgatorio import (
    EnqueueSync,
    Explain,
    FetchEnded,
    FetchOutcome,
    FetchResult,
    GetDomain,
    Origin,
    RepoAddress,
    Settings,
    SubmitEvent,
)
from purgatorio.actors.between import Want
from purgatorio.actors.fetching.hunt import Life, Source
from purgatorio.actors.fetching.watchdog import Watchdog
from purgatorio.actors.flows import Flows
from purgatorio.messages.purgatory import FetchProgressed
from purgatorio.messages.requests import HuntNow
from purgatorio.testing import ScriptedFetcher
from purgatorio.urls import parse_url
from tests.actors.conftest import Engine
from tests.support.events import Author

A, B, C = (f"https://{name}.example/repo.git" for name in "abc")
DOWN = FetchOutcome(FetchResult.UNREACHABLE, "connection refused")


def results(engine):
    return [(ended.url, ended.outcome.result) for ended in engine.told(FetchEnded)]


def dead_urls(engine, prefix, count=16):
    urls = [f"https://{prefix}{n}.example/x" for n in range(count)]
    for url in urls:
        engine.fetcher.block(url)
    return urls


def test_a_host_that_failed_is_tried_last_but_not_banned(engine, alice):
    engine.fetcher.script(A, FetchOutcome(FetchResult.FAILED, "openssl: connection refused"))
    engine.want(alice, "repo", A, B)
    engine.advance(20.5)
    assert engine.urls() == [A, B, B, A]
    assert engine.ask(GetDomain("a.example")).down == ()


def test_an_unreachable_host_is_backed_off_with_one_log_line_each_way(engine, alice, caplog):
    caplog.set_level(logging.INFO, "purgatorio")
    engine.fetcher.script(A, *[DOWN] * 6)
    engine.want(alice, "repo", A)
    for _ in range(46):
        engine.ask(EnqueueSync("repo", 0))
        engine.advance(20)
    engine.ask(EnqueueSync("repo", 0))
    assert [b - a for a, b in pairwise(engine.times())][:6] == [20, 40, 80, 160, 300, 300]
    assert caplog.messages == ["a.example:443 is down: connection refused", "a.example:443 is back"]


def test_back_off_covers_a_whole_port_and_no_other(engine, alice):
    engine.fetcher.script(A, DOWN)
    other_port = "https://a.example:8443/repo"
    engine.want(alice, "repo", A, "https://a.example/another", other_port)
    engine.advance(1)
    assert engine.urls() == [A, other_port]
    assert engine.ask(GetDomain("a.example")).down == ("a.example:443",)


def test_the_operator_can_cut_back_off_short(engine, alice):
    engine.fetcher.script(A, DOWN)
    state, _ = engine.want(alice, "repo", A, offered=True)
    engine.advance(1)
    engine.ask(HuntNow("repo"))
    assert engine.is_served(state)


def test_a_silent_fetch_is_hedged_from_another_domain_and_then_cancelled(engine, alice):
    engine.fetcher.block(A)
    state, _ = engine.want(alice, "repo", A, "https://a.example/same-domain", B, offered=True)
    engine.advance(5.4)
    assert engine.urls() == [A]
    engine.advance(0.1)
    assert results(engine) == [(B, FetchResult.FETCHED), (A, FetchResult.CANCELLED)]
    assert engine.is_served(state)


def test_there_is_only_one_hedge(engine, alice):
    engine.want(alice, "repo", *dead_urls(engine, "dead", 3))
    engine.advance(30.4)
    assert engine.times() == [0.5, 5.5]
    engine.advance(0.1)
    assert engine.times() == [0.5, 5.5, 30.5]
    assert results(engine)[0][1] is FetchResult.TIMED_OUT


def test_a_fetch_that_delivers_is_not_hedged_but_a_trickle_is_given_up(engine, alice):
    engine.fetcher.block(A)
    engine.want(alice, "repo", A)
    engine.submit(alice.announce("repo", A, B))
    engine.advance(0.5)
    for _ in range(29):
        engine.advance(4)
        engine.fetcher.trickle(A, 10)
    assert engine.urls() == [A]
    engine.advance(4)
    engine.fetcher.trickle(A, 10)
    engine.settle()
    assert results(engine) == [(A, FetchResult.TIMED_OUT), (B, FetchResult.MISSING)]
    assert "less than 1 KiB a second" in engine.told(FetchEnded)[0].outcome.detail


def test_only_sixteen_urls_of_an_event_count(engine, alice):
    urls = [f"https://h{n}.example/x" for n in range(20)]
    engine.want(alice, "repo", *urls)
    engine.advance(1)
    assert engine.urls() == urls[:16]


def test_a_strangers_announcement_and_state_do_not_delay_the_owners(engine, alice, bob):
    engine.want(bob, "repo", *dead_urls(engine, "dead"))
    engine.advance(10)
    commit = engine.fetcher.commit("the real one")
    engine.fetcher.offer(A, commit)
    engine.submit(alice.announce("repo", A), alice.state("repo", commit))
    engine.advance(0.5)
    assert engine.refs(alice, "repo") == {"refs/heads/main": commit}
    assert not engine.repository(bob, "repo").present([commit])


def test_a_strangers_pull_request_does_not_delay_a_state(engine, alice, bob):
    _, first = engine.want(alice, "repo", A, offered=True)
    engine.advance(1)
    engine.submit(bob.pull_request(alice, "repo", "9" * 40, *dead_urls(engine, "dead")))
    engine.advance(10)
    second = engine.fetcher.commit("second", first)
    engine.submit(alice.state("repo", second))
    engine.advance(0.5)
    assert engine.urls()[-1] == A

    # The commit turns up while the stranger's URLs are still being waited on.
    engine.fetcher.offer(A, second)
    engine.advance(60)
    assert engine.refs(alice, "repo") == {"refs/heads/main": second}


def test_no_host_takes_every_worker(start, alice):
    engine = start(fetch_workers=4, max_concurrent=10)
    for n in range(6):
        engine.fetcher.block(f"{A}{n}")
        engine.want(alice, f"slow{n}", f"{A}{n}")
    engine.advance(1)
    state, _ = engine.want(alice, "repo", B, offered=True)
    engine.advance(0.5)
    assert engine.is_served(state)


def test_strangers_urls_do_not_take_every_worker(start, alice, bob):
    engine = start(fetch_workers=4)
    for n in range(4):
        engine.want(alice, f"r{n}", C, offered=True)
        engine.submit(bob.pull_request(alice, f"r{n}", "9" * 40, *dead_urls(engine, f"r{n}-", 4)))
    engine.advance(10)
    state, _ = engine.want(alice, "repo", B, offered=True)
    engine.advance(0.5)
    assert engine.is_served(state)


def test_long_fetches_under_many_names_make_way(start, alice, bob):
    engine = start(fetch_workers=4)
    slow = dead_urls(engine, "slow", 4)
    for n, url in enumerate(slow):
        engine.want(bob, f"slow{n}", url)
    engine.advance(1)
    state, _ = engine.want(alice, "repo", A, offered=True)
    for _ in range(4):
        assert not engine.is_served(state)
        for n, url in enumerate(slow):
            engine.fetcher.trickle(url, 100_000 * (n + 1))
        engine.advance(20)
    assert engine.is_served(state)
    assert results(engine) == [(slow[0], FetchResult.ANOTHER_TURN), (A, FetchResult.FETCHED)]
    assert engine.urls()[-1] == slow[0]


def test_strangers_urls_do_not_take_every_throttle(start, alice, bob):
    engine = start(max_throttles=4, fetch_workers=4)
    for n in range(6):
        engine.want(alice, f"r{n}", C, offered=True)
        engine.advance(1)
    for n in range(6):
        engine.submit(bob.pull_request(alice, f"r{n}", "9" * 40, *dead_urls(engine, f"r{n}-", 1)))
    engine.advance(3)
    state, _ = engine.want(alice, "repo", B, offered=True)
    engine.advance(2)
    assert engine.is_served(state)


def test_sources_do_not_multiply_with_owners_who_share_an_identifier(engine):
    for n in range(40):
        owner = Author()
        urls = [f"https://h{n}.example/{m}" for m in range(16)]
        engine.system.tell(SubmitEvent(owner.announce("repo", *urls), Origin.FILE))
        engine.system.tell(SubmitEvent(owner.state("repo", "1" * 40), Origin.FILE))
    engine.settle()
    assert max(len(why.sources) for why in engine.ask(Explain("repo"))) <= 16 + 1024 // 40


def test_a_fetch_offers_what_is_here(tmp_path, alice):
    class Watching(ScriptedFetcher):
        def fetch(self, request, transfer):
            haves.append(transfer.haves())
            return super().fetch(request, transfer)

    haves, fetcher = [], Watching()
    first = fetcher.commit("first")
    second = fetcher.commit("second", first)
    fetcher.offer(A, second)
    with Engine(Settings(data=tmp_path), fetcher) as engine:
        engine.submit(alice.announce("repo", A), alice.state("repo", second))
        engine.advance(1)
        engine.submit(alice.state("repo", "1" * 40))
        engine.advance(1)
    assert haves == [[], [second, first]]


def test_git_gets_half_an_hour_to_check_a_pack_without_a_hedge():
    flows, url = Flows(lambda _: None), parse_url("https://a.example/repo.git")
    want = Want(RepoAddress("1" * 64, "repo"), (), (), (url,), ())
    watchdog = Watchdog(flows, Settings(), pytest.fail)
    fetch = watchdog.watch(Source(url, url, want, True, Life.IN_FLIGHT, False), pytest.fail)
    watchdog.progressed(FetchProgressed(fetch.job.id, 10, checking=True))
    assert (flows.next_alarm(), fetch.is_silent(1799), fetch.given_up) == (1800, False, None)
    flows.now = 1800
    flows.run(with_alarms=True)
    assert fetch.given_up.detail == "git took too long to check its pack"
