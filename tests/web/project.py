"""The files and discussions of the repository `stars`."""

import os
from types import SimpleNamespace

PERSIAN = "نمی\u200cشود\u200f 👩\u200d💻 \U0001fae9"
OUTSIDE = "http://127.0.0.3:9"
ODD_NAMES = ["-a b?#%41&.txt", ":(glob)*", "new\nline", os.fsdecode(b"latin-\xe9"), "info"]

FILES = {
    "README.md": "# Use\n![A chart](docs/chart.svg) of [the sky](src/sky.py#L2). [Up](#use)\n",
    "src/sky.py": "# <b>\u202e\ndef brightest():\n    return 'Sirius'\n",
    "docs/chart.svg": '<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7">'
    '<script>document.documentElement.setAttribute("width", 8)</script></svg>',
    "docs/dark.svg": '<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"/>',
    "docs/picture.md": '<picture><source media="(prefers-color-scheme: dark)" srcset="dark.svg">'
    '<img alt="Square" src="chart.svg" width="900" height="900"></picture>',
    "hostile.md": f"""<script>document.title = 1</script><style>* {{ color: red }}</style>
<img src="{OUTSIDE}/a" srcset="{OUTSIDE}/b" onerror="document.title = 1">
<iframe src="{OUTSIDE}/c"></iframe><link rel="stylesheet" href="{OUTSIDE}/d">
<meta http-equiv="refresh" content="0;url={OUTSIDE}/e"><form action="/"><input name="q"></form>
<p style="position: fixed" class="pill good" id="clone"><a href="javascript:alert(1)">run</a></p>

![badge](//127.0.0.3:9/f) [out](../../../../metrics) ![in](/../../../metrics)
""",
    "page.html": "<script>document.title = 1</script>",
    "empty": "",
    "binary": "\0\1\2",
    "huge.txt": "line\n" * 300_000,
    **{f"odd/{name}": f"Odd file {number}" for number, name in enumerate(ODD_NAMES)},
}


def commit_the_project(work):
    for name, text in FILES.items():
        (work.path / name).parent.mkdir(exist_ok=True)
        (work.path / name).write_text(text)
    (work.path / "shortcut").symlink_to("../elsewhere")
    work.git("add", ".")
    work.git("update-index", "--add", "--cacheinfo", f"160000,{'4' * 40},vendored")
    work.git("commit", "--quiet", "--message", "Begin")
    return work.commit(FILES["src/sky.py"].replace("Sirius", "Vega"), "src/sky.py")


def discuss_the_project(server, work, owner, stranger):
    here, url = ("a", owner.coordinate("stars")), server.clone_url(owner, "stars")
    issue = stranger.event(1621, here, ("subject", PERSIAN), ("t", "באג"), content="It **breaks**")
    reply = owner.reply(issue, "Does it?\n\nאת `run()`")
    nested = stranger.event(1111, ("e", reply.id), content="It does.")
    fixed = owner.issue(owner, "stars", "Too dim")
    statuses = (
        owner.event(1631, ("e", fixed.id, "", "root"), here),
        stranger.event(1630, ("e", fixed.id, "", "root"), here),
    )
    server.publish(issue, reply, nested, fixed, *statuses)
    server.publish(owner.event(0, content='{"name": "Ada <b>"}'), stranger.event(0, content="["))

    work.git("switch", "--quiet", "--detach")
    proposed = work.commit("Polaris\n", "north")
    patch = stranger.event(
        1617, here, ("t", "root"), content=work.git("format-patch", "-1", "--stdout")
    )
    unclaimed = work.commit("Nobody answers for this\n", "north")
    work.git("switch", "--quiet", "main")
    request = stranger.pull_request(owner, "stars", proposed, tags=[("subject", "Add north")])
    server.publish(patch, request)
    work.git("push", url, f"{proposed}:refs/nostr/{request.id}")
    work.git("push", url, f"{unclaimed}:refs/nostr/{'a' * 64}")

    asset = owner.event(3063, here, ("url", f"{OUTSIDE}/stars.tar"), ("size", "2048"))
    release = owner.event(30063, ("d", "stars@1.10"), here, ("e", asset.id), content="Brighter")
    server.publish(asset, release, stranger.event(30063, ("d", "stars@6.6"), here))
    return SimpleNamespace(
        issue=issue, patch=patch, request=request, proposed=proposed, unclaimed=unclaimed
    )
