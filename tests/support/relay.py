"""A blocking relay client that hides nothing: frames go and come as they are."""

import base64
import itertools
import json
import os
import socket
import struct
from urllib.parse import urlsplit

import msgspec

TEXT, BINARY, CLOSE, PING, PONG = 1, 2, 8, 9, 10


class Rejected(ConnectionError):
    """The server did not accept the WebSocket; the text is its response."""


class RelayClient:
    """Reading raises `ConnectionError` once the server has closed, or else `TimeoutError`."""

    def __init__(self, url, headers=(), timeout=30):
        parts = urlsplit(url)
        self.socket = socket.create_connection((parts.hostname, parts.port), timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.close_code = None
        self.skipped = []
        """Frames that came while another was awaited. `receive` returns them first."""
        self._file = self.socket.makefile("rb")
        self._names = (f"q{number}" for number in itertools.count())
        fields = {
            "Host": parts.netloc,
            "Upgrade": "websocket",
            "Connection": "Upgrade",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
            **dict(headers),
        }
        lines = [f"GET {parts.path or '/'} HTTP/1.1", *(f"{k}: {v}" for k, v in fields.items())]
        self.socket.sendall("\r\n".join([*lines, "", ""]).encode())
        status, *rest = iter(lambda: self._file.readline().decode().strip(), "")
        if status.split()[1] != "101":
            length = next((h[15:] for h in rest if h.lower().startswith("content-length:")), 0)
            body = self._file.read(int(length)).decode()
            self.close()
            raise Rejected(f"{status}: {body}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._file.close()
        self.socket.close()

    def send(self, *frame):
        self.send_raw(msgspec.json.encode(frame))

    def send_raw(self, payload, opcode=TEXT):
        payload = payload.encode() if isinstance(payload, str) else payload
        length = len(payload)
        if length < 126:
            header = struct.pack("!BB", 0x80 | opcode, 0x80 | length)
        elif length < 1 << 16:
            header = struct.pack("!BBH", 0x80 | opcode, 0x80 | 126, length)
        else:
            header = struct.pack("!BBQ", 0x80 | opcode, 0x80 | 127, length)
        self.socket.sendall(header + bytes(4) + payload)  # A mask of zeros changes nothing.

    def receive(self):
        return self.skipped.pop(0) if self.skipped else self._read_frame()

    def expect(self, *start):
        """The next frame that starts with these elements."""
        return self._next(lambda frame: tuple(frame[: len(start)]) == start)

    def publish(self, event):
        """Send an `Event` or a dict. Return whether it was accepted, and the message."""
        self.send("EVENT", event)
        return tuple(self.expect("OK", event["id"] if isinstance(event, dict) else event.id)[2:])

    def subscribe(self, name, *filters):
        """Return the stored events, as dicts, and stay subscribed."""
        self.send("REQ", name, *filters)
        events = []
        while (frame := self._next(lambda frame: frame[1] == name))[0] == "EVENT":
            events.append(frame[2])
        assert frame[0] == "EOSE", frame
        return events

    def query(self, *filters):
        name = next(self._names)
        events = self.subscribe(name, *filters)
        self.send("CLOSE", name)
        return events

    def ids(self, *filters):
        return [event["id"] for event in self.query(*filters)]

    def count(self, *filters):
        name = next(self._names)
        self.send("COUNT", name, *filters)
        return self.expect("COUNT", name)[2]["count"]

    def _next(self, wanted):
        for index, frame in enumerate(self.skipped):
            if wanted(frame):
                return self.skipped.pop(index)
        while not wanted(frame := self._read_frame()):
            self.skipped.append(frame)
        return frame

    def _read_frame(self):
        while True:
            first, length = self._read(2)
            if length >= 126:
                length = int.from_bytes(self._read(2 if length == 126 else 8))
            opcode, payload = first & 0xF, self._read(length)
            if opcode == TEXT:
                return json.loads(payload)
            if opcode == PING:
                self.send_raw(payload, PONG)
            elif opcode == CLOSE:
                self.close_code = int.from_bytes(payload[:2])
                raise ConnectionError(f"the server closed with code {self.close_code}")

    def _read(self, length):
        data = self._file.read(length)
        if len(data) < length:
            raise ConnectionError("the server hung up")
        return data
