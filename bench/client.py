"""A blocking relay client that does as little as it can, since it shares the processors."""

import socket
from collections.abc import Iterable, Sequence
from typing import Any, Self

import msgspec

from bench.harness import require
from purgatorio.nostr.event import Event

_PATIENCE_SECONDS = 120
_TEXT, _CLOSE, _PING, _PONG = 1, 8, 9, 10


def frame(*parts: object) -> bytes:
    return _masked(_TEXT, msgspec.json.encode(parts))


class Client:
    def __init__(self, domain: str, source: str = "") -> None:
        host, port = domain.split(":")
        self._socket = socket.create_connection((host, int(port)), _PATIENCE_SECONDS, (source, 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb", 1 << 18)
        self.send(
            f"GET / HTTP/1.1\r\nHost: {domain}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\nSec-WebSocket-Version: 13\r\n\r\n".encode()
        )
        status = self._reader.readline()
        require(b" 101 " in status, f"{domain} answered {status!r}")
        while self._reader.readline().strip():
            pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self._socket.close()

    def send(self, frames: bytes) -> None:
        self._socket.sendall(frames)

    def receive(self) -> bytes:
        while True:
            head = self._reader.read(2)
            require(len(head) == 2 and head[0] & 15 != _CLOSE, "the relay hung up")
            length = head[1]
            if length >= 126:
                length = int.from_bytes(self._reader.read(2 if length == 126 else 8))
            payload = self._reader.read(length)
            if head[0] & 15 == _TEXT:
                return payload
            if head[0] & 15 == _PING:
                self.send(_masked(_PONG, payload))

    def await_acceptance(self) -> str:
        """Return the message."""
        answer = msgspec.json.decode(self.receive())
        require(answer[0] == "OK" and answer[2], f"an event was answered with {answer}")
        return str(answer[3])

    def publish(self, events: Sequence[Event]) -> list[str]:
        """One after another. Return the messages."""
        messages = []
        for event in events:
            self.send(frame("EVENT", event))
            messages.append(self.await_acceptance())
        return messages

    def offer(self, events: Iterable[Event]) -> list[str]:
        """The same for events that may be refused."""
        messages = []
        for event in events:
            self.send(frame("EVENT", event))
            messages.append(str(msgspec.json.decode(self.receive())[3]))
        return messages

    def count(self, wanted: dict[str, Any]) -> int:
        self.send(frame("COUNT", "bench", wanted))
        answer = msgspec.json.decode(self.receive())
        require(answer[0] == "COUNT", f"a count was answered with {answer}")
        return int(answer[2]["count"])

    def subscribe(self, wanted: dict[str, Any]) -> list[bytes]:
        """The frames of the stored events. The subscription replaces the one before."""
        self.send(frame("REQ", "bench", wanted))
        frames = []
        while (received := self.receive()).startswith(b'["EVENT"'):
            frames.append(received)
        require(received.startswith(b'["EOSE"'), f"a query was answered with {received!r}")
        return frames

    def await_event(self, event: Event) -> None:
        while event.id.encode() not in self.receive():
            pass


def _masked(opcode: int, payload: bytes) -> bytes:
    """With a mask of zeros, which leaves the payload as it is."""
    if len(payload) < 126:
        length = bytes([128 | len(payload)])
    elif len(payload) < 1 << 16:
        length = bytes([128 | 126]) + len(payload).to_bytes(2)
    else:
        length = bytes([128 | 127]) + len(payload).to_bytes(8)
    return bytes([128 | opcode]) + length + bytes(4) + payload
