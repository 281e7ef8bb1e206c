"""An HTTP proxy on loopback. Whatever it is asked for, it connects to one server."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


class _Relay(BaseRequestHandler):
    def handle(self):
        proxy, client = self.server, self.request
        first = client.recv(1 << 16)
        proxy.requests.append(first.partition(b"\r\n\r\n")[0].decode())
        if proxy.target is None:
            client.sendall(b"HTTP/1.1 407 Who is it\r\nContent-Length: 0\r\n\r\n")
            return
        method, url, rest = first.split(b" ", 2)
        with suppress(OSError), socket.create_connection(proxy.target) as server:
            if method == b"CONNECT":
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                path = urlsplit(url)._replace(scheme=b"", netloc=b"").geturl() or b"/"
                server.sendall(b" ".join([method, path, rest]))
            other = {client: server, server: client}
            while True:
                ready = select.select(other, [], [])[0][0]
                if not (piece := ready.recv(1 << 16)):
                    return
                other[ready].sendall(piece)


class Proxy(ThreadingTCPServer):
    """Without a `target`, it refuses. `requests` has the head of each connection's first."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.4", 0), _Relay)
        self.target, self.requests = target, []
        self.url = f"http://127.0.0.4:{self.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
