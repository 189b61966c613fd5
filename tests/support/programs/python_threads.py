"""Reads the threads of a fork of this process, and compares them with what that fork was doing.

It needs only the standard library, so that it can check any release of Python.
"""

import ctypes
import os
import signal
import sys
import threading
import time

sys.path.insert(0, sys.argv[1])

from gdb_torch.cpython.pyframes import PyFrames
from gdb_torch.cpython.pyobjects import PyObjects
from gdb_torch.cpython.pythreads import PyThreads
from gdb_torch.errors import Unavailable
from gdb_torch.tensors.objects import Objects

SOURCE = """
def größe(count, 名前, rate=0.5, flag=True, nothing=None):
    library.write(ready, b"!", 1); library.pause()
def 訓練():
    größe(7, "été")
"""


def threads_of_fork(library):
    """Its second thread waits in that library, and its first one for the second."""
    heard, ready = os.pipe()
    namespace = {"library": library, "ready": ready}
    exec(compile(SOURCE, "/home/josé/训练.py", "exec"), namespace)
    child = os.fork()
    if not child:
        signal.alarm(60)
        thread = threading.Timer(0.1, lambda: list(iter(namespace["訓練"], None)))
        thread.start()
        thread.join()
    os.read(heard, 1)
    time.sleep(0.3)
    memory = os.open(f"/proc/{child}/mem", os.O_RDONLY)

    def read(address, size):
        try:
            return os.pread(memory, size, address)
        except (OSError, OverflowError):
            raise Unavailable(f"cannot read {address:#x}") from None

    runtime = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
    objects = PyObjects(Objects(read), max(sys.version_info[:2], (3, 10)))
    second, first = PyThreads(Objects(read), objects, runtime).read(with_variables=True)
    tids = sorted(map(int, os.listdir(f"/proc/{child}/task")))
    frames, minor = PyFrames(Objects(read), objects), sys.version_info[1]
    positions = frames.positions(runtime, threading.get_ident(), minor)
    places = [tuple(frames.place_at(each, minor)) for each in positions]
    os.kill(child, signal.SIGKILL)
    assert places == [each[:3] for each in first.frames] and places[-1][0] == "<module>", places
    assert first.tid == child and sorted([first.tid, second.tid]) == tids
    return first, second


for library, keeps_gil in ((ctypes.CDLL(None), False), (ctypes.PyDLL(None), True)):
    first, second = threads_of_fork(library)
    assert (first.holds_gil, second.holds_gil) == (False, keeps_gil)
    inner, outer = second.frames[:2]
    assert inner[:4] == ("größe", "/home/josé/训练.py", 3, sys.version_info < (3, 11)), inner
    assert outer[:4] == ("訓練", "/home/josé/训练.py", 5, True), outer
    expected = {"count": "7", "名前": '"été"', "rate": "0.5", "flag": "True", "nothing": "None"}
    assert inner.variables == expected, inner
print("ok")
