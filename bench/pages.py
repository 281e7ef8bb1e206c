"""The web pages of a large repository, and what a crawler costs those who push."""

import http.client
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from urllib.parse import urlsplit

from bench.events import Project
from bench.git import MAIN, git, large_repository, linear_history
from bench.harness import Bench, alternate, require, timed
from bench.report import Figure, at_most, measured, ratio
from bench.servers import Ours

_CRAWLERS = 8
_PUSHES_AT_A_TIME = 5


def pages(bench: Bench) -> Iterator[Figure]:
    """Pages of a repository of 50,000 objects, and pushes while it is crawled"""
    repository = large_repository(bench, bench.scaled(50_000))
    read, pushed = Project("read"), Project("pushed")
    small, commits = linear_history(bench, 1 + 2 * _PUSHES_AT_A_TIME * bench.runs(7))
    remaining = iter(commits)
    with Ours(bench.scratch()) as server:
        server.host(read, repository)
        server.host(pushed, small, next(remaining))
        server.await_quiet()
        get = partial(_get, read.url_at(server.domain))
        get("branches")  # Starts the process that makes pages.
        file = git(repository, "ls-tree", "-r", "--name-only", MAIN).split()[0]
        for label, path in {"tree": "tree/main", "file": f"tree/main/{file}"}.items():
            yield measured(f"a {label}, the first time", [get(path)], "ms")
            warm = [get(path) for _ in range(bench.runs(51))]
            yield measured(f"a {label}, warm", warm, "ms", at_most(50))

        def push() -> float:
            commit = next(remaining)
            with server.connect() as author, timed() as watch:
                author.publish([pushed.state(commit)])
                server.push(pushed, small, commit)
            return watch.seconds * 1000

        def pushes(crawlers: int) -> list[float]:
            done = threading.Event()

            def crawl() -> None:
                while not done.is_set():
                    get(f"commit/{next(unseen)}")

            with ThreadPoolExecutor(_CRAWLERS) as pool:
                crawling = [pool.submit(crawl) for _ in range(crawlers)]
                try:
                    samples = [push() for _ in range(_PUSHES_AT_A_TIME)]
                finally:
                    done.set()
            for crawler in crawling:
                crawler.result()
            return samples

        unseen = cycle(git(repository, "rev-list", MAIN).split())
        sides = alternate(bench.runs(7), partial(pushes, 0), partial(pushes, _CRAWLERS))
        alone, crawled = ([one for turn in side for one in turn] for side in sides)
        yield measured("a push, alone", alone, "ms")
        yield measured(f"a push, beside {_CRAWLERS} crawlers", crawled, "ms")
        yield ratio("crawled / alone", crawled, alone, at_most(1.25))


def _get(repository_url: str, path: str) -> float:
    """Milliseconds."""
    url = urlsplit(f"{repository_url}/{path}")
    connection = http.client.HTTPConnection(url.netloc, timeout=60)
    with timed(sync=False) as watch:
        connection.request("GET", url.path)
        response = connection.getresponse()
        response.read()
    connection.close()
    require(response.status == 200, f"{path} was answered with {response.status}")
    return watch.seconds * 1000
