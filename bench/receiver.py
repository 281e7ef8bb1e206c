"""A webhook's receiver that takes everything, and does as little as it can."""

import socket
from contextlib import suppress

if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    while True:
        with suppress(ConnectionError), listener.accept()[0] as peer, peer.makefile("rb") as stream:
            length = 0
            while line := stream.readline():
                if line.lower().startswith(b"content-length:"):
                    length = int(line.partition(b":")[2])
                elif line == b"\r\n":
                    stream.read(length)
                    peer.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
