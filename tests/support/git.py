"""The real `git` program, as a user would run it."""

import os
import subprocess

ENV = {
    "PATH": os.environ["PATH"],
    "LC_ALL": "C.UTF-8",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_AUTHOR_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@example.invalid",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@example.invalid",
}


def try_git(cwd, *arguments, stdin=None):
    command = ["git", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=ENV, input=stdin, capture_output=True, text=True)


def git(cwd, *arguments, stdin=None):
    done = try_git(cwd, *arguments, stdin=stdin)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def refs_of(path):
    listing = git(path, "for-each-ref", "--format=%(refname) %(objectname)")
    return dict(line.split(" ") for line in listing.splitlines())


class Work:
    """A working copy on the branch `main`."""

    def __init__(self, path):
        self.path = path
        self.git_dir = path / ".git"
        path.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main", "--template=")

    def git(self, *arguments, stdin=None):
        return git(self.path, *arguments, stdin=stdin)

    def commit(self, text, name="README"):
        (self.path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        self.git("add", name)
        self.git("commit", "--quiet", "--message", f"Change {name}")
        return self.git("rev-parse", "HEAD")

    def refs(self):
        return refs_of(self.path)
