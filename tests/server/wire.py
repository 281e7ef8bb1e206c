"""Git requests that the `git` program would not send."""

import subprocess

from tests.support.git import ENV

ZERO = "0" * 40


def pkt(text):
    return b"%04x%b" % (len(text.encode()) + 4, text.encode())


def commands(*updates, capabilities="report-status side-band-64k"):
    first, *rest = (f"{'1' * 40 if new == ZERO else ZERO} {new} {name}" for name, new in updates)
    return b"".join(map(pkt, [f"{first}\0{capabilities}", *rest])) + b"0000"


def pack(work, *objects, history=True):
    command = ["git", "pack-objects", "--stdout", *(["--revs"] if history else [])]
    listing = "".join(f"{name}\n" for name in objects).encode()
    done = subprocess.run(command, cwd=work.path, env=ENV, input=listing, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def post(server, path, service, body, headers=()):
    response = server.request("POST", f"{path}/git-{service}", body, headers)
    assert response.status == 200
    assert response.headers["Content-Type"] == f"application/x-git-{service}-result"
    assert response.headers["Cache-Control"] == "no-cache"
    return response.data
