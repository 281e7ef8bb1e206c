"""Proposals that other clients write, and that the project recorded from ngit lacks."""

import time

import pytest

from purgatorio.web.served import MAX_BYTES
from tests.support.cli import purgatorio
from tests.support.events import Author
from tests.web.reader import diffs_on, soup_of, texts


class Project:
    def __init__(self, server, work):
        self.server, self.work, self.owner, self.guest = server, work, Author(), Author()
        self.here, self.path = ("a", self.owner.coordinate("x")), server.path(self.owner, "x")
        server.host_repository(self.owner, "x", work)

    def commit(self, branch, *names, start="main"):
        if branch not in self.work.git("branch").split():
            self.work.git("branch", branch, start)
        self.work.git("switch", "--quiet", branch)
        return [self.work.commit(name, name) for name in names][-1]

    def push(self):
        self.server.publish(self.owner.state("x", self.work.git("rev-parse", "main")))
        self.work.git("push", self.server.url + self.path, "main")

    def propose(self, tip, *tags):
        request = self.guest.pull_request(self.owner, "x", tip, tags=tags)
        self.server.publish(request)
        self.work.git("push", self.server.url + self.path, f"{tip}:refs/nostr/{request.id}")
        return request

    def page(self, event, query=""):
        return soup_of(self.server.get(f"{self.path}/pulls/{event.id}{query}"))

    def changes(self, event):
        page = self.page(event)
        return len(page.select("#changes .lines li")), sorted(diffs_on(page))


@pytest.fixture
def project(server, work):
    return Project(server, work)


@pytest.mark.parametrize("how", ["--no-ff", "--ff-only"])
def test_a_merged_one_without_a_merge_base_keeps_what_it_had(project, how):
    request = project.propose(project.commit("topic", "a", "b"))
    assert project.changes(request) == (2, ["a", "b"])
    project.work.git("switch", "--quiet", "main")
    project.work.git("merge", how, "--no-edit", "topic")
    for name in ("later", "latest"):
        project.commit("main", name)
        project.push()
        assert project.changes(request) == (2, ["a", "b"])


def test_a_merge_base_hides_nothing_that_nobody_answers_for(project):
    hidden = project.commit("topic", "backdoor")
    request = project.propose(project.commit("topic", "typo"), ("merge-base", hidden))
    assert project.changes(request) == (2, ["backdoor", "typo"])


def test_a_stacked_one_that_merges_its_target_shows_only_its_own(project):
    project.propose(parent := project.commit("parent", "a"))
    project.commit("main", "theirs")
    project.push()
    project.commit("child", "b", start="parent")
    project.work.git("merge", "--no-edit", "main")
    child = project.propose(project.work.git("rev-parse", "HEAD"), ("merge-base", parent))
    assert project.changes(child) == (2, ["b"])


def test_commits_that_are_left_out_are_said_to_be(project):
    start = "reset refs/heads/long\nfrom refs/heads/main\n"
    commit = "commit refs/heads/long\ncommitter A <a@example.invalid> 2000000000 +0000\ndata 1\nx\n"
    project.work.git("fast-import", "--quiet", stdin=start + commit * 105)
    page = project.page(project.propose(project.work.git("rev-parse", "long")))
    assert "105 commits" in page.text and "The first 5 are left out" in page.text


def test_a_long_series_is_ordered_by_its_links_and_a_strangers_version_is_none(project):
    guest, now, series = project.guest, int(time.time()), []
    for number in range(20):
        link = ("e", series[-1].id, "", "reply") if series else ("t", "root")
        content = f"Subject: [PATCH {number}/20] Step\n {number}\n\n"
        series.append(guest.event(1617, project.here, link, content=content, at=now))
    marks = ("t", "root"), ("t", "root-revision"), ("e", series[0].id, "", "reply")
    other = Author().event(1617, project.here, *marks, content="Subject: Mine\n\n", at=now + 1)
    project.server.publish(series[0], *reversed(series[1:]), other)
    page = project.page(series[7])
    assert texts(page, "#changes h3") == [f"Step {number}" for number in range(20)]
    assert "suggested a patch" in page.find(id=other.id).text


def test_a_reply_leads_to_what_it_answers_on_another_page(project):
    request = project.propose(project.commit("topic", "a"))
    comments = [project.guest.reply(request, f"Number {number}") for number in range(50)]
    reply = project.owner.event(1111, ("E", request.id), ("e", comments[3].id), content="Yes")
    project.server.publish(*comments, reply)
    link = project.page(request, "?page=2").select(".answers a")[-1]
    assert link.text == "Number 3" and link["href"].endswith(f"?page=1#{comments[3].id}")


def test_a_run_shows_while_it_goes_on_and_counts_as_asked_for_until_a_stop(project):
    request, runner, now = project.propose(project.commit("topic", "a")), Author(), int(time.time())

    def report(kind, workflow, started, *tags):
        about = ("E", request.id), ("w", workflow, "0" * 64), ("started_at", str(started))
        return runner.event(kind, project.here, *about, *tags, at=now)

    def order(kind, at, *tags):
        return project.owner.event(kind, project.here, ("p", runner.pubkey), *tags, at=at)

    trigger = order(9840, now - 2, ("E", request.id), ("w", "c", "0" * 64))
    running = ("d", "1"), ("status", "in_progress"), ("expiration", str(now + 600))
    project.server.publish(
        *(order(9843, now - 9), order(9844, now - 5), trigger),
        report(39842, "a", now - 7, *running),
        report(9842, "b", now, ("r", "2"), ("conclusion", "success"), ("q", trigger.id)),
        report(9842, "c", now, ("r", "3"), ("conclusion", "failure"), ("q", trigger.id)),
        report(9842, "d", now, ("r", "4"), ("conclusion", "splendid")),
    )
    rows = project.page(request).select("#checks > li")
    assert [(*texts(row, "strong, .pill"), "a maintainer asked" in row.text) for row in rows] == [
        ("a", "In progress", True),
        ("c", "Failure", True),
        ("b", "Success", False),
    ]


def test_a_strangers_huge_patch_leaves_the_rest_of_the_page_whole(project):
    request = project.propose(project.commit("topic", "a"))
    huge = Author().event(1617, ("e", request.id), content="\ndiff --git a/x b/x" * 50_000)
    project.server.publish(huge)
    assert project.changes(request) == (1, ["a"])
    assert "too long to show here" in project.page(request).text


@pytest.mark.parametrize("fate", ["unclaimed", "banned"])
def test_an_update_that_is_sent_elsewhere_shows_no_commit_that_is_out_of_view_here(project, fate):
    server, guest = project.server, project.guest
    server.host_repository(guest, "y", project.work)
    request, spam = project.propose(project.commit("topic", "a")), project.commit("other", "spam")
    theirs = Author().pull_request(project.owner, "x", spam)
    project.work.git("push", server.url + project.path, f"{spam}:refs/nostr/{theirs.id}")
    if fate == "banned":
        server.publish(theirs)
        assert purgatorio("ban", theirs.id, "--data", server.data).returncode == 0
    update = guest.pull_request(guest, "y", spam, kind=1619, tags=[("E", request.id)])
    server.publish(update)
    project.work.git("push", server.clone_url(guest, "y"), f"{spam}:refs/nostr/{update.id}")
    page = project.page(request).text
    assert "sent version 2" in page and "does not have its commit" in page and "spam" not in page


def test_a_revision_of_another_repositorys_patch_is_a_proposal_of_its_own(project):
    guest = project.guest
    project.server.host_repository(guest, "y", project.work)
    first = guest.event(1617, ("a", guest.coordinate("y")), ("t", "root"))
    marks = ("t", "root"), ("t", "root-revision"), ("e", first.id, "", "reply")
    revision = guest.event(1617, project.here, *marks, content="Subject: Again\n\n")
    project.server.publish(first, revision)
    listed = soup_of(project.server.get(f"{project.path}/pulls"))
    assert texts(listed, ".lines div > a") == texts(project.page(revision), "h2 bdi") == ["Again"]
    assert project.server.get(f"{project.path}/pulls/{first.id}").status == 404


def test_a_strangers_flood_of_statuses_reopens_nothing(project):
    owner, guest, now = project.owner, project.guest, int(time.time())
    done, theirs = owner.issue(owner, "x", "Done"), guest.issue(owner, "x")
    flood = [
        guest.event(1630, ("e", theirs.id), content=f"{n:<{MAX_BYTES // 20}}", at=now)
        for n in range(20)
    ]
    project.server.publish(done, theirs, owner.event(1632, ("e", done.id), at=now - 1), *flood)
    closed = soup_of(project.server.get(f"{project.path}/issues?status=closed"))
    assert texts(closed, ".lines div > a") == ["Done"]
