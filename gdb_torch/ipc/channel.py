"""Carries typed messages over a pair of pipes, each as JSON with an optional payload of bytes."""

from __future__ import annotations

import json
import math
import os
import select
import struct
import time
from typing import Any, ClassVar

_SIZES = struct.Struct("<IQ")  # Of the JSON and of the payload.


class Message:
    """A subclass is a dataclass whose fields hold only what JSON can."""

    classes: ClassVar[dict[str, type[Message]]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        Message.classes[cls.__name__] = cls


class Channel:
    """Both `send` and `receive` raise EOFError once the other side has gone."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def send(self, message: Message, payload: bytes | bytearray = b"") -> None:
        header = json.dumps([type(message).__name__, vars(message)]).encode()
        self._write(_SIZES.pack(len(header), len(payload)) + header)
        self._write(payload)

    def receive(self, deadline: float = math.inf) -> tuple[Message, bytearray]:
        """Raises TimeoutError if no message has begun by the deadline."""
        header_size, payload_size = _SIZES.unpack(self._read(_SIZES.size, deadline))
        name, fields = json.loads(self._read(header_size))
        return Message.classes[name](**fields), self._read(payload_size)

    def wait(self) -> None:
        """Return once a message has begun. Ctrl-C loses nothing here."""
        while not self._is_ready():
            pass

    def _is_ready(self) -> bool:
        """gdb restarts interrupted system calls, so only a short wait lets Ctrl-C through."""
        return bool(select.select([self._incoming], [], [], 0.1)[0])

    def _write(self, content: bytes | bytearray) -> None:
        remaining = memoryview(content)
        while remaining:
            try:
                remaining = remaining[os.write(self._outgoing, remaining) :]
            except BrokenPipeError:
                raise EOFError from None

    def _read(self, size: int, deadline: float = math.inf) -> bytearray:
        content = bytearray(size)
        remaining = memoryview(content)
        while remaining:
            if time.monotonic() > deadline:
                raise TimeoutError
            if self._is_ready():
                count = os.readv(self._incoming, [remaining])
                if not count:
                    raise EOFError
                remaining = remaining[count:]
        return content
