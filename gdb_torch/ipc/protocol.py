"""Messages between the debugger and the worker: a JSON header, then an optional byte payload.

The debugger sends `{"call": NAME, "arguments": {...}}`. Until the worker answers with a
`result`, an `error` or a `file_error`, it may send `{"progress": TEXT}`, and
`{"read": [SPACE, ADDRESS, SIZE]}`, which the debugger answers with the bytes or an `error`.
"""

from __future__ import annotations

import json
import os
import select
import signal
import struct
from typing import Any

_SIZES = struct.Struct("<IQ")

DENIED = "the system does not let gdb-torch's worker read the process"  # An answer with a remedy.
STUCK, BLIND = b"SD"  # From analysis.hang: nothing has moved; it may not look.

# The signals that `gdb-torch run` passes on, and the marks that cli.witness adds to their numbers.
FORWARDED_SIGNALS = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM)
SENT_TO_GROUP, SENT_TO_ALL = 0x40, 0x80


class Channel:
    """Raises EOFError once the other side has gone."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def send(self, message: dict[str, Any], payload: bytes = b"") -> None:
        header = json.dumps(message).encode()
        for part in (_SIZES.pack(len(header), len(payload)) + header, payload):
            remaining = memoryview(part)
            while remaining:
                try:
                    remaining = remaining[os.write(self._outgoing, remaining) :]
                except BrokenPipeError:
                    raise EOFError from None

    def receive(self) -> tuple[dict[str, Any], bytearray]:
        header_size, payload_size = _SIZES.unpack(self._take(_SIZES.size))
        return json.loads(self._take(header_size)), self._take(payload_size)

    def _take(self, size: int) -> bytearray:
        content = bytearray(size)
        remaining = memoryview(content)
        while remaining:
            # gdb restarts interrupted system calls, so only a short wait lets Ctrl-C through.
            if select.select([self._incoming], [], [], 0.1)[0]:
                count = os.readv(self._incoming, [remaining])
                if not count:
                    raise EOFError
                remaining = remaining[count:]
        return content
