"""Sourced in the debugger: damages the tensor `t` again and again, and looks at it each time."""

import collections
import json
import random
import resource

import gdb

from gdb_torch.debugger.data import operands
from gdb_torch.debugger.inferior import layouts

ROUNDS = 10_000
WORDS = [0, 1, -1, 1 << 31, 1 << 40, (1 << 63) - 1]


def said(command):
    try:
        return gdb.execute(command, to_string=True)
    except gdb.error as error:
        return f"refused: {error}"


def corrupt():
    rng, outcomes, inferior = random.Random(0), collections.Counter(), gdb.selected_inferior()
    tensor, offsets = operands.resolve("t"), layouts.current().offsets
    objects = [(tensor.address, offsets.key_set + 8)] * 3 + [(tensor.storage, offsets.nbytes + 8)]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for number in range(ROUNDS):
        start, size = rng.choice(objects)
        intact = bytes(inferior.read_memory(start, size))
        for _ in range(rng.choice([1, 1, 2, 8])):
            at = rng.randrange(size)
            if rng.random() < 0.7:
                inferior.write_memory(start + at, bytes([intact[at] ^ 1 << rng.randrange(8)]))
            else:
                word = rng.choice([*WORDS, start]).to_bytes(8, "little", signed=True)
                inferior.write_memory(start + at // 8 * 8, word)
        command = (
            "torch-tensor-stats"
            if number % 20 == 0
            else ("output", "torch-tensor-repr")[number % 2]
        )
        text = said(f"{command} t")
        inferior.write_memory(start, intact)
        is_fault = (
            "internal error" in text
            or "Python" in text.replace("Python-level", "")
            or len(text) > 20_000
        )
        outcomes[
            text[:300]
            if is_fault
            else "refused"
            if "unavailable" in text or "refused" in text
            else "shown"
        ] += 1
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(json.dumps({"outcomes": outcomes, "kilobytes": growth}))


corrupt()
