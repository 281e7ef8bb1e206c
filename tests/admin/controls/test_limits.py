"""Quotas on events, the allow list, and `repos`."""

import os

from purgatorio import Settings, start
from tests.admin.conftest import run, sql
from tests.admin.controls.conftest import Hosted, refusal
from tests.admin.controls.test_settings import Configured
from tests.support.events import Author
from tests.support.git import Work, try_git
from tests.test_released_directory import data  # noqa: F401


def listed(hosted):
    repos = hosted.run("repos", "--json").json["repos"]
    assert repos == sorted(repos, key=lambda one: -one["bytes"])
    return next(one for one in repos if one["owner"] == hosted.owner.npub)


def test_repos_counts_git_data_and_discussion(hosted, server):
    before = listed(hosted)
    assert (before["status"], before["events"]) == ("served", 3) and before["last_push"]
    hosted.run("ban", hosted.target)
    assert listed(hosted) == before | {"status": "banned"}
    hosted.run("unban", hosted.target)
    before["last_push"] = listed(hosted)["last_push"]  # The pull request's ref was set again.
    assert listed(hosted) == before
    server.publish(hosted.guest.delete(hosted.issue), hosted.owner.delete(hosted.announcement))
    less = {
        "status": "withdrawn",
        "events": 2,
        "bytes": before["bytes"] - len(hosted.issue.to_json()),
    }
    assert listed(hosted) == before | less
    assert hosted.target in hosted.run("repos").out


def test_an_upgrade_counts_the_discussion_that_is_there(data):  # noqa: F811
    start(Settings(data=data)).stop()
    ((discussion,),) = sql(data, "SELECT count(*) FROM served WHERE kind IN (1111, 1618, 1621)")
    counted = sum(one["events"] for one in run(data, "repos", "--json").json["repos"])
    assert 0 < counted == discussion


def test_quotas_and_an_allow_list_bound_what_strangers_store(tmp_path):
    with Configured(tmp_path, contributor_repos=True) as server:
        hosted = Hosted(server, Work(tmp_path / "work"), "demo")
        owner, guest, work = hosted.owner, hosted.guest, hosted.work
        server.publish(large := guest.reply(hosted.reply, "x" * 30_000))
        for setting in ("max-repo-bytes", "max-owner-bytes"):
            server.reload(contributor_repos=True, **{setting: 50_000})
            message = refusal(server, guest.reply(large, "x" * 20_000))
            assert message.startswith("blocked: ") and setting in message
        work.commit(os.urandom(25_000))
        assert (
            setting in try_git(work.path, "push", hosted.url, f"HEAD:refs/nostr/{'a' * 64}").stderr
        )
        server.push(owner, "demo", work)
        server.publish(guest.delete(large), guest.reply(hosted.issue, "x" * 20_000))

        server.reload(contributor_repos=True, allow_repos=[hosted.target])
        stranger, note, asset = Author(), Author().event(1), Author().event(3063)
        naming = guest.event(
            30063, ("a", owner.coordinate("demo")), ("e", note.id), ("e", asset.id)
        )
        server.publish(naming, asset, deletion := guest.event(5, ("e", "b" * 64)))
        home = f"{server.url}/prs/{stranger.npub}/other.git"
        for event in (
            note,
            stranger.event(5, ("e", "b" * 64)),
            stranger.event(0, ("a", owner.coordinate("demo"))),
            stranger.reply(deletion),
            stranger.pull_request(stranger, "other", hosted.tip, home),
        ):
            assert refusal(server, event).startswith("blocked: ")
        ref = f"{hosted.tip}:refs/nostr/{'c' * 64}"
        assert "does not host" in try_git(work.path, "push", home, ref).stderr
        work.git("push", home.replace("other", "demo"), ref)
