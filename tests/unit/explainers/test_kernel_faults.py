"""What is left of a kernel's faulting address is tied to an index, or else nothing is blamed."""

import numpy as np
import pytest

from gdb_torch import explainers
from gdb_torch.errors import Unavailable
from gdb_torch.failures.calls import Argument, Call
from gdb_torch.failures.evidence import Evidence
from gdb_torch.failures.faults import Access, Fault
from gdb_torch.tensors import dtypes
from gdb_torch.tensors.array import DEVICE, dense
from gdb_torch.tensors.tensor import from_array

TABLE, INDICES = 0x7F00_0000_0000, 0x7F00_0010_0000
ROWS, COUNT, BLOCK = 100, 640, 64


def findings(indices, width, addresses, known_bits):
    """`addresses` has what each thread of one warp read, by its number in the grid."""
    memory = {TABLE: bytes(4 * ROWS * width), INDICES: indices.tobytes()}

    def read(_space, address, size):
        for start, content in memory.items():
            if start <= address <= start + len(content) - size:
                return content[address - start : address - start + size]
        raise Unavailable("not mapped")

    def argument(name, address, dtype, shape):
        return Argument(
            name, from_array(dense(address, DEVICE, dtypes.named(dtype), shape, "cuda"))
        )

    accesses = []
    for number, address in addresses.items():
        place = [number // BLOCK, 0, 0], [number % BLOCK, 0, 0]
        accesses.append(Access(address % 2**known_bits, DEVICE, False, 4, *place, known_bits))
    fault = Fault(accesses, kernel="kernel", parameters=[TABLE, INDICES, COUNT])
    fault.grid, fault.block = [COUNT // BLOCK, 1, 1], [BLOCK, 1, 1]
    table = argument("table", TABLE, "float32", (ROWS, width))
    call = Call("ops::pick", arguments=[table, argument("picks", INDICES, "int64", (COUNT,))])
    evidence = Evidence("cuda", "CUDA exception", "", [call], extras={"fault": fault.to_json()})
    found = explainers.explain(evidence, read).values()
    return [each for one in found for each in one.findings if each.severity != "note"]


def warp_of(position):
    return range(position // 32 * 32, position // 32 * 32 + 32)


@pytest.mark.parametrize("known_bits", [64, 32, 0])
def test_the_index_behind_the_fault_is_found(known_bits):
    random = np.random.default_rng(known_bits)
    for _ in range(30):
        indices, width = random.integers(0, ROWS, COUNT), int(random.integers(1, 9))
        bad = int(random.integers(COUNT))
        indices[bad] = random.choice([-1, 1]) * random.integers(1 << 24, 1 << 40)
        threads = [bad] if known_bits == 64 else warp_of(bad)
        addresses = {thread: TABLE + 4 * width * int(indices[thread]) for thread in threads}
        (found,) = findings(indices, width, addresses, known_bits)
        assert (found.rule, found.severity, found.field) == ("index-out-of-range", "error", "picks")
        assert (found.index, found.value) == ([bad], indices[bad])


def test_a_wild_index_of_another_warp_is_only_a_guess():
    indices = np.zeros(COUNT, np.int64)
    indices[500] = 1 << 36
    (found,) = findings(indices, 1, dict.fromkeys(warp_of(0), 0), known_bits=0)
    assert (found.severity, found.index) == ("warning", [500])


@pytest.mark.parametrize("known_bits", [64, 32, 0])
def test_hashes_are_not_taken_for_indices(known_bits):
    hashes = np.random.default_rng(0).integers(1 << 40, 1 << 60, COUNT)
    addresses = {thread: TABLE + (1 << 33) + 4 * thread for thread in warp_of(70)}
    assert findings(hashes, 1, addresses, known_bits) == []
