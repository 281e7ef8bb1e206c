"""A small git host: `git upload-pack` behind HTTP."""

import gzip
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self

from dulwich.protocol import pkt_line

from purgatorio.cancel import Cancel
from purgatorio.git.command import spawn_git

Quirk = Callable[["Exchange"], bool | None]
"""Sees each request first. Returns True if it has answered."""


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "GitHost"

    def do_GET(self) -> None:
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            self.body = gzip.decompress(self.body)
        if not (self.server.quirk and self.server.quirk(self)):
            self.serve_git()

    do_POST = do_GET

    def reply(self, status: int, body: bytes = b"", **headers: str) -> bool:
        self.send_response(status)
        for name, value in {"Content_Length": str(len(body)), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)
        return True

    def serve_git(self) -> None:
        name, _, action = self.path.removeprefix("/").partition("/")
        repository = self.server.repositories.get(name)
        if repository is None:
            self.reply(404)
            return
        listing = action.startswith("info/refs")
        version = self.headers.get("Git-Protocol", "")
        kind = "advertisement" if listing else "result"
        self.send_response(200)
        self.send_header("Content-Type", f"application/x-git-upload-pack-{kind}")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if listing and not version:
            self._chunk(pkt_line(b"# service=git-upload-pack\n") + b"0000")
        flags = ["--advertise-refs"] if listing else []
        arguments = ["upload-pack", "--stateless-rpc", *flags, "."]
        with spawn_git(repository, arguments, Cancel(), {"GIT_PROTOCOL": version}) as git:
            assert git.stdin is not None and git.stdout is not None
            git.stdin.write(self.body)
            git.stdin.close()
            while piece := git.stdout.read(1 << 16):
                self._chunk(piece)
        self._chunk(b"")

    def handle(self) -> None:
        with suppress(OSError):  # The fetcher hangs up when it is cancelled.
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _chunk(self, piece: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))


class GitHost(ThreadingHTTPServer):
    """Serves, inside a `with` block, the repositories given to `add`."""

    request_queue_size = 128

    def __init__(self, address: str, quirk: Quirk | None = None) -> None:
        super().__init__((address, 0), Exchange)
        self.quirk = quirk
        self.repositories: dict[str, Path] = {}
        self.url = f"http://{address}:{self.server_address[1]}"

    def add(self, name: str, git_directory: Path) -> str:
        """Return the clone URL."""
        self.repositories[name] = git_directory
        return f"{self.url}/{name}"

    def server_bind(self) -> None:
        self.socket.bind(self.server_address)  # Without the base class's reverse DNS lookup.
        self.server_address = self.socket.getsockname()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
