"""Objects that no current git would write, as the histories of old projects have them."""

import hashlib
import zlib

SOUND = b"A <a@example.com> 1313584730 +0000"
PEOPLE = [
    b"A<a@example.com> 1313584730 +0000",
    b"<a@example.com> 1313584730 +0000",
    b"A <a@example.com <a@example.com>> 1313584730 +0000",
    b"A> <a@example.com> 1313584730 +0000",
    b"A 1313584730 +0000",
    b"A <a@example.com>1313584730 +0000",
    b"A <a@example.com> Wed Aug 17 12:38:50 2011 +0000",
    b"A <a@example.com> 01313584730 +0000",
    b"A <a@example.com> -1 +0000",
    b"A <a@example.com> 99999999999999999999999 +0000",
    b"A <a@example.com> 1313584730 +051800",
    b"A <a@example.com>",
    b"\xe9 <a@example.com> 1313584730 +0000",
    b"",
]
HEADERS = [
    *(b"author %b\ncommitter %b\n" % (person, SOUND) for person in PEOPLE),
    *(b"author %b\ncommitter %b\n" % (SOUND, person) for person in PEOPLE),
    b"committer %b\n" % SOUND,
    b"author %b\n" % SOUND,
    b"",
    b"author %b\nauthor %b\ncommitter %b\n" % (SOUND, SOUND, SOUND),
]
TAG_HEADERS = [
    *(b"tag v\ntagger %b\n" % person for person in PEOPLE),
    b"tag v\n",
    b"tag v 1..\ntagger %b\n" % SOUND,
    b"tag v\ntagger %b\nunknown header\n" % SOUND,
]
FILE, LINK, FOLDER, SUBMODULE = "100644", "120000", "40000", "160000"


class OddHistory:
    """Adds to the branch `main` of a `Work` that has a commit."""

    def __init__(self, work):
        self._work = work
        self.tip, self._sound_tree = work.git("rev-parse", "HEAD", "HEAD^{tree}").split()

    def write(self, kind, content):
        raw = b"%b %d\0%b" % (kind.encode(), len(content), content)
        oid = hashlib.sha1(raw).hexdigest()
        path = self._work.git_dir / "objects" / oid[:2] / oid[2:]
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(zlib.compress(raw))
        return oid

    def blob(self, text="text"):
        return self.write("blob", text.encode())

    def tree(self, *entries):
        rows = (f"{mode} {name}\0".encode() + bytes.fromhex(oid) for mode, name, oid in entries)
        return self.write("tree", b"".join(rows))

    def commit(self, tree=None, headers=None, message=b"Change\n"):
        if headers is None:
            headers = b"author %b\ncommitter %b\n" % (SOUND, SOUND)
        start = f"tree {tree or self._sound_tree}\nparent {self.tip}\n".encode()
        self.tip = self.write("commit", start + headers + b"\n" + message)
        (self._work.git_dir / "refs/heads/main").write_text(f"{self.tip}\n")
        return self.tip

    def add_blemishes(self):
        for headers in HEADERS:
            self.commit(headers=headers)
        self.commit(message=b"A \0 byte\n")
        folder = self.tree((FILE, "a", self.blob()))
        for entry in [
            ("040000", "padded", folder),
            ("100600", "odd mode", self.blob()),
            (FILE, ".gitattributes", self.blob("a" * 5000 + " text\n")),
            (FOLDER, ".gitattributes", folder),
            (LINK, ".gitignore", self.blob()),
            (FILE, ".gitmodules", self.blob("<<<<<<< HEAD\n")),
        ]:
            self.commit(self.tree(entry))
        for number, headers in enumerate(TAG_HEADERS):
            tag = self.write(
                "tag", b"object %b\ntype commit\n%b\nV\n" % (self.tip.encode(), headers)
            )
            (self._work.git_dir / f"refs/tags/v{number}").write_text(f"{tag}\n")
        return self.commit()

    def malformed_trees(self):
        """By git's name for the fault."""
        a, b = ((FILE, name, self.blob()) for name in "ab")
        return {
            "duplicateEntries": self.tree(a, a),
            "treeNotSorted": self.tree(b, a),
            "nullSha1": self.tree((SUBMODULE, "a", "0" * 40)),
            "hasDot": self.tree((FOLDER, ".", self.tree(a))),
        }

    def hostile_trees(self):
        def modules(name, line):
            return FILE, ".gitmodules", self.blob(f'[submodule "{name}"]\n\t{line}\n')

        config = self.tree((FILE, "config", self.blob()))
        dot_git = FOLDER, ".git", config
        return [
            ("hasDotgit", self.tree(dot_git)),
            ("hasDotgit", self.tree((FOLDER, "GIT~1", config))),
            ("hasDotgit", self.tree(dot_git, dot_git)),
            ("hasDotgit", self.tree((FOLDER, "a", self.tree(dot_git)))),
            ("hasDotdot", self.tree((FOLDER, "..", config))),
            ("fullPathname", self.tree((FILE, "a/.git/config", self.blob()))),
            ("gitmodulesSymlink", self.tree((LINK, ".gitmodules", self.blob()))),
            ("gitmodulesName", self.tree(modules("../a", "path = a"))),
            ("gitmodulesPath", self.tree(modules("a", "path = -a"))),
            ("gitmodulesUpdate", self.tree(modules("a", "update = !true"))),
            ("gitmodulesUrl", self.tree(modules("a", "url = -a"))),
        ]
