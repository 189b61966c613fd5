"""Runs functions under the memory check with no debugger, each in a fork of this process.

Only a program of its own may make a CheckedForks, because the check cannot be switched off.
"""

import atexit
import ctypes
import json
import os
import signal
import traceback

import torch

from gdb_torch import checks
from gdb_torch.agent import abi, loading
from gdb_torch.checks.memory import checked_memory, records
from gdb_torch.checks.memory import start as memory
from gdb_torch.ipc.settings import Checks
from gdb_torch.target import checking
from gdb_torch.target.own_memory import OwnMemory

SECONDS = 120
SA_SIGINFO, FAULTING_ADDRESS = 4, 16
Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


class Action(ctypes.Structure):
    _fields_ = (
        ("handler", Handler),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


class CheckedForks:
    def __init__(self):
        torch.set_num_threads(1)
        options = {each.name: each.default for each in checks.present()["memory"].options}
        checking.start(Checks({"memory": options}))
        library = loading.start(torch)
        check = loading.checks["memory"]
        self.finish = memory._MemoryCheck(check, torch, checks.Request(options, "", None)).finish
        self.coverage = check.gdb_torch_memory_coverage()
        self.own = OwnMemory(library, torch)
        atexit.register(os._exit, 0)  # The closing lines of this process are of no interest.

    def outcome_of(self, function):
        """A dict with the `kind` of the mistake, or with the summary's lines if there was none."""
        ctypes.memset(self.coverage, 0, abi.Counts.SIZE)  # Forks share it.
        reading, writing = os.pipe()
        if not (child := os.fork()):
            self._run(function, writing)
        os.close(writing)
        with open(reading) as pipe:
            answer = pipe.read()
        _, status = os.waitpid(child, 0)
        return json.loads(answer) if answer else {"kind": f"no answer, with status {status}"}

    def _run(self, function, pipe):
        def answer(find):
            try:
                outcome = find()
            except BaseException:
                outcome = {"kind": traceback.format_exc()}
            os.write(pipe, json.dumps(outcome).encode())
            os._exit(0)

        def on_signal(number, information, _):
            address = ctypes.c_uint64.from_address(information + FAULTING_ADDRESS).value
            answer(lambda: self._mistake() if number == signal.SIGABRT else self._fault(address))

        def run_to_the_end():
            function()
            return {"kind": None, "summary": self.finish().closing_lines("it")}

        action = Action(Handler(on_signal), flags=SA_SIGINFO)
        for number in (signal.SIGABRT, signal.SIGSEGV):
            ctypes.CDLL(None).sigaction(number, ctypes.byref(action), None)
        signal.alarm(SECONDS)
        answer(run_to_the_end)

    def _table(self):
        address = self.own.agent_symbol(records.SYMBOL, "memory")
        return checked_memory.CheckedMemory(self.own.objects, address)

    def _mistake(self):
        mistake = self._table().mistake()
        return {
            "kind": mistake.kind,
            "offset": mistake.address - mistake.allocation.address,
            "size": mistake.allocation.size,
            "amount": mistake.amount,
            "sink": mistake.sink.name,
        }

    def _fault(self, address):
        allocation = self._table().around([address])[address]
        kind = "fault" if allocation.is_live else "fault in freed memory"
        return {"kind": kind, "offset": address - allocation.address, "size": allocation.size}
