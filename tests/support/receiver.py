"""A webhook's receiver on loopback."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver:
    """`answer` gives the status for each entry. `taken` has those that got a 2xx."""

    def __init__(self, answer=lambda _: 204):
        self.answer, self.requests, self.taken = answer, [], []
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def handle(self):
                with suppress(ConnectionError):
                    super().handle()

            def do_POST(self):
                length = int(self.headers.get("Content-Length", 1))
                if len(body := self.rfile.read(length)) < length:  # The sender was killed.
                    return
                receiver.requests.append((self.path, self.headers, body))
                status = receiver.answer(entry := json.loads(body))
                if 200 <= status < 300:
                    receiver.taken.append(entry)
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/hook"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def seqs(self):
        return [entry["seq"] for entry in self.taken]
