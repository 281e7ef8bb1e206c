"""What a server does by itself to keep its disk in order."""

import os
import random
import shutil
import subprocess

from tests.admin.conftest import clone, meanwhile, packs, problems, run, serving
from tests.support.events import Author
from tests.support.git import Work, git, try_git
from tests.support.server import wait_for


def noise(seed, kib=60):
    return random.Random(seed).randbytes(kib << 10)


def has(repository, oid):
    return try_git(repository, "cat-file", "-e", oid).returncode == 0


def refusal(server, owner, identifier, work):
    server.publish(owner.state(identifier, work.refs()))
    done = try_git(work.path, "push", server.clone_url(owner, identifier), "main")
    assert done.returncode != 0
    return done.stderr


def test_repacking_during_clones_and_pushes_breaks_none(tmp_path, alice, work):
    with serving(tmp_path / "data", max_packs=3) as server:
        server.host_repository(alice, "tool", work)
        url, repository = server.clone_url(alice, "tool"), server.repository(alice, "tool")
        guest, bitmaps = Work(tmp_path / "guest"), set()

        def push(number):
            work.commit(noise(number, 20))
            server.push(alice, "tool", work)
            bitmaps.update(repository.glob("objects/pack/*.bitmap"))

        def propose(number):
            ref = f"refs/nostr/{number:064x}"
            guest.git("push", url, f"{guest.commit(str(number))}:{ref}")
            guest.git("push", url, f":{ref}")

        def fetch(_):
            git(tmp_path, "clone", "--quiet", "--bare", url, "clone")
            shutil.rmtree(tmp_path / "clone")

        with meanwhile(push, propose, fetch) as counts:
            wait_for(lambda: min(counts) >= 8 and (len(bitmaps) >= 4 or counts[0] > 99), 80)
        assert len(bitmaps) >= 4
        assert clone(url, tmp_path / "last") == work.refs()
        assert problems(server.data) == set()


def test_upkeep_drops_what_nothing_needs_and_keeps_replaced_states(tmp_path, alice, work):
    with serving(tmp_path / "data", max_packs=5) as server:
        server.host_repository(alice, "tool", work)
        url, repository = server.clone_url(alice, "tool"), server.repository(alice, "tool")
        replaced = work.commit("replaced")
        server.push(alice, "tool", work)
        abandoned, ref = work.commit("abandoned"), f"refs/nostr/{'a' * 64}"
        work.git("push", url, f"HEAD:{ref}")
        work.git("push", url, f":{ref}")
        work.git("reset", "--hard", "HEAD~2")
        awaited = work.commit("awaits its pull request")
        work.git("push", url, f"HEAD:refs/nostr/{'b' * 64}")
        assert has(repository, abandoned)

        work.git("reset", "--hard", "HEAD~")
        work.commit("rewritten")
        server.push(alice, "tool", work)
        wait_for(lambda: len(packs(repository)) == 2)  # The maintainers', and the guests'.
        assert has(repository, replaced) and has(repository, awaited)
        assert not has(repository, abandoned)
        assert problems(server.data) == set()


def test_quotas_refuse_pushes_and_fetches_by_name(tmp_path, alice, work, host):
    with serving(tmp_path / "data", max_repo_bytes="100KiB", max_owner_bytes="150KiB") as server:
        work.commit(noise(1))
        signed = work.refs()
        server.host_repository(alice, "first", work)
        server.host_repository(alice, "second", work)
        server.publish(server.announcement(alice, "third"))
        assert "150 KiB (max-owner-bytes)" in refusal(server, alice, "third", work)

        bob = Author()
        server.host_repository(bob, "first", work)
        work.commit(noise(2))
        assert "100 KiB (max-repo-bytes)" in refusal(server, bob, "first", work)
        assert clone(server.clone_url(bob, "first"), tmp_path / "clone") == signed
        assert problems(server.data) == set()

        state = alice.state("fetched", work.refs())
        announcement = server.announcement(alice, "fetched", host.add("tool", work.git_dir))
        server.publish(announcement, state)
        run(server.data, "retry", state.id)
        wait_for(lambda: "max-owner-bytes" in run(server.data, "why", state.id).out)
        assert "operator for more room" in run(server.data, "why", state.id).out
        assert packs(server.repository(alice, "fetched")) == []


def test_below_the_floor_on_free_disk_it_serves_but_takes_nothing(server, alice, work, tmp_path):
    server.host_repository(alice, "tool", work)
    signed = work.refs()
    server.publish(alice.state("tool", work.commit("two")))
    server.settings["min_free_bytes"] = "100000TiB"
    server.restart()
    url = server.clone_url(alice, "tool")
    assert "min-free-bytes" in try_git(work.path, "push", url, "main").stderr
    with server.connect() as client:
        accepted, message = client.publish(alice.issue(alice, "tool"))
    assert not accepted and "min-free-bytes" in message
    assert clone(url, tmp_path / "clone") == signed


def test_a_clone_that_meets_damage_has_it_named_until_a_push_mends_it(
    server, alice, work, tmp_path
):
    server.host_repository(alice, "tool", work)
    url, (pack,) = server.clone_url(alice, "tool"), packs(server.repository(alice, "tool"))
    pack.chmod(0o644)
    os.truncate(pack, 40)
    assert subprocess.run(["git", "clone", "-q", url, tmp_path / "failed"]).returncode != 0
    named = f'repository_damaged{{repository="{alice.npub}/tool"}} 1'.encode()
    wait_for(lambda: named in server.get("/metrics").data and not packs(pack.parents[2]))
    assert f"{alice.npub}/tool" in run(server.data, "status").out.replace("\n", "")
    page = server.path(alice, "tool")
    wait_for(lambda: b">Damaged<" in server.get(page).data)
    work.git("push", url, "main")
    wait_for(lambda: b">Served<" in server.get(page).data)
    assert clone(url, tmp_path / "clone") == work.refs()
    wait_for(lambda: named not in server.get("/metrics").data)  # An answer is shared for a while.
