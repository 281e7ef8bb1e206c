"""Every command and every kind of request, on a large directory and on a tenth of it."""

import http.client
import resource
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median

from bench.client import frame
from bench.events import AUTHORS, Project, erasure, signer
from bench.git import git, linear_history
from bench.harness import Bench, require
from bench.processes import ENVIRONMENT, PURGATORIO, own_cpu_seconds, resident_cpu_seconds
from bench.report import Figure, at_most, number
from bench.servers import Ours
from bench.stores import filling
from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.nostr.keys import Signer

_FLAT, _LINEAR = at_most(3), at_most(12)
_ON_EVERYTHING = {
    *("serve: start", "repos", "changes", "export", "verify", "backup", "backup again"),
    *("count of all", "negentropy of all", "landing page", "search page", "metrics"),
    *("purge of a key", "purge of a repository"),
}
"""Their work grows with the directory. That of the others does not."""

_ISSUES, _REQUESTS = 17, 4
"""In each repository. With a reply to each issue, an announcement and a state, 40 events."""
_NOISE_MILLISECONDS = 2
_AFTERMATH_SECONDS = 0.1
_SUBJECT, _DOOMED = Project("scale-0"), Project("scale-1")

Task = Callable[[], object]


def scale(bench: Bench) -> Iterator[Figure]:
    """Processor time of each command and request: 2,500 repositories and 100,000 events, a tenth"""
    tenth = bench.scaled(250)
    fewer, more = (_measure_all(bench, size) for size in (tenth, 10 * tenth))
    for label in fewer:
        target = _LINEAR if label in _ON_EVERYTHING else _FLAT
        growth = more[label] / max(fewer[label], _NOISE_MILLISECONDS)
        text = f"{number(more[label])} ms, {growth:.1f} x {number(fewer[label])} ms"
        verdict = "met" if target.is_met_by(growth) else "MISSED"
        yield Figure(label, text, f"{target.sense} {target.bound:g} x", verdict)


def _measure_all(bench: Bench, size: int) -> dict[str, float]:
    """Milliseconds, of the server and of the command together."""
    original = bench.cached(f"scale-{size}", partial(_fill, bench, size))
    data = shutil.copytree(original, bench.scratch(), dirs_exist_ok=True)
    with Ours(data) as server:
        server.await_quiet()
        spent = {"serve: start": own_cpu_seconds(server.process.pid) * 1000}
        for label, task in _requests(bench, server).items():
            task()  # The first may start a process, or compile a template.
            spent[label] = median(_cost(server, task) for _ in range(bench.runs(3)))
        for label, command in _commands(bench, server).items():
            spent[label] = _cost(server, partial(_run, server, *command), with_children=True)
    return spent


def _fill(bench: Bench, size: int, data: Path) -> None:
    """Each author takes part in one repository, however many there are."""
    repository, (commit,) = linear_history(bench, 1)
    with filling(data, Ours(data).domain) as store:
        for project in (Project(f"scale-{place}") for place in range(size)):
            guest = _guest_of(project)
            requests = [project.pull_request(guest, commit) for _ in range(_REQUESTS)]
            store.host(project, repository, requests)
            issues = [project.issue(guest) for _ in range(_ISSUES)]
            store.serve([*issues, *(project.reply(issue) for issue in issues)])
    with Ours(data) as server:  # This start migrates.
        server.await_quiet()


def _requests(bench: Bench, server: Ours) -> dict[str, Task]:
    repository, (_, *later) = linear_history(bench, 10)
    commits, keys, guest = iter(later), cycle(AUTHORS), _guest_of(_SUBJECT)
    url, page = _SUBJECT.url_at(server.domain), _SUBJECT.address.url_path
    unpublished = partial(_SUBJECT.issue, guest)

    def publish(event: Event) -> Event:
        with server.connect() as client:
            client.publish([event])
        return event

    def ask(*message: object) -> None:
        with server.connect() as client:
            client.send(frame(message[0], "scale", *message[1:]))
            while (answer := client.receive()).startswith(b'["EVENT"'):
                pass
        require(answer.startswith((b'["EOSE"', b'["COUNT"', b'["NEG-MSG"')), f"got {answer!r}")

    issue, get = publish(unpublished()), partial(_get, server)
    return {
        "an issue": lambda: publish(unpublished()),
        "a reply": lambda: publish(_SUBJECT.reply(issue)),
        "a profile": lambda: publish(next(keys).sign(kinds.METADATA, [], "{}")),
        "a deletion": lambda: publish(erasure(guest, [publish(unpublished())])),
        "a deletion of nothing": lambda: publish(erasure(guest, [unpublished()])),
        "a held pull request": lambda: publish(_SUBJECT.pull_request(guest, "1" * 40)),
        "a new repository": lambda: server.host(Project("new", next(keys).pubkey), repository),
        "a push": lambda: server.advance(_SUBJECT, repository, next(commits)),
        "a clone": lambda: git(bench.scratch(), "clone", "--quiet", "--bare", url, "."),
        "query by id": partial(ask, "REQ", {"ids": [issue.id]}),
        "query by author": partial(ask, "REQ", {"authors": [guest.pubkey]}),
        "query by repository": partial(ask, "REQ", {"#a": [_SUBJECT.address.coordinate]}),
        "query by kind": partial(ask, "REQ", {"kinds": [kinds.ISSUE], "limit": 100}),
        "query of the newest": partial(ask, "REQ", {"limit": 100}),
        "count of all": partial(ask, "COUNT", {}),
        "negentropy of all": partial(ask, "NEG-OPEN", {}, "6100000200"),
        "relay information": partial(get, "/", "application/nostr+json"),
        "health": partial(get, "/healthz"),
        "metrics": partial(get, "/metrics"),
        "landing page": partial(get, "/"),
        "search page": partial(get, "/?q=scale-1"),
        "repository page": partial(get, page),
        **{f"{name} page": partial(get, f"{page}/{name}") for name in ("issues", "pulls")},
        "issue page": partial(get, f"{page}/issues/{issue.id}"),
    }


def _commands(bench: Bench, server: Ours) -> dict[str, list[str]]:
    repo, doomed = (f"{one.owner.npub}/{one.address.identifier}" for one in (_SUBJECT, _DOOMED))
    key, copy = _guest_of(_DOOMED).npub, str(bench.scratch())
    return {
        **{name: [name] for name in ("status", "repos", "bans", "reload", "changes", "export")},
        **{f"{name} of a repository": [name, repo] for name in ("why", "retry", "history")},
        "export of a repository": ["export", repo],
        "token add": ["token", "add", "bench"],
        "verify": ["verify"],
        "backup": ["backup", copy],
        "backup again": ["backup", copy],
        **{f"{name} of a key": [name, key] for name in ("ban", "unban")},
        **{f"{name} of a repository": [name, doomed] for name in ("ban", "unban")},
        "purge of a key": ["purge", key, "--yes"],
        "purge of a repository": ["purge", doomed, "--yes"],
    }


def _guest_of(project: Project) -> Signer:
    return signer(f"guest of {project.address.identifier}")


def _cost(server: Ours, task: Task, with_children: bool = False) -> float:
    def seconds() -> float:
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        commands = ended.ru_utime + ended.ru_stime if with_children else 0
        return resident_cpu_seconds(server.process.pid) + commands

    before = seconds()
    task()
    time.sleep(_AFTERMATH_SECONDS)
    return (seconds() - before) * 1000


def _run(server: Ours, *command: str) -> None:
    line = [*PURGATORIO, *command, f"--data={server.data}"]
    done = subprocess.run(line, env=ENVIRONMENT, capture_output=True, text=True)
    require(done.returncode == 0, f"{command[0]} failed: {(done.stdout + done.stderr)[-500:]}")


def _get(server: Ours, path: str, accept: str = "text/html") -> None:
    connection = http.client.HTTPConnection(server.domain, timeout=120)
    connection.request("GET", path, headers={"Accept": accept})
    response = connection.getresponse()
    response.read()
    connection.close()
    require(response.status == 200, f"{path} was answered with {response.status}")
