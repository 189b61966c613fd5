"""Two small processes that report the signals they get, so that the debugger can tell their range.

A signal does not say whether it was sent to one process, to a process group (as `timeout` does) or
to every process of a job (as Slurm does). One witness shares the debugger's group, and the other
has a group of its own. Each writes a byte for each signal, and ends when its input closes.

They start with all signals blocked. Their arguments are the program's command line, so that
`pkill -f train.py` finds them as it finds the debugger and the program.
"""

from __future__ import annotations

import os
import signal
import threading

from ..ipc.alerts import FORWARDED_SIGNALS, SENT_TO_ALL, SENT_TO_GROUP


def _report(mark: int) -> None:
    while True:
        os.write(1, bytes([mark | signal.sigwait(FORWARDED_SIGNALS)]))


def main() -> None:
    mark = SENT_TO_GROUP
    child = os.fork()
    if not child:
        os.setpgid(0, 0)
        mark = SENT_TO_ALL
    threading.Thread(target=_report, args=(mark,), daemon=True).start()
    os.read(0, 1)
    if child:
        os.waitpid(child, 0)
