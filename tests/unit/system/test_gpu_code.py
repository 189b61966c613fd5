"""A load that overwrites its own address still gives it away."""

import pytest

from gdb_torch.errors import Unavailable
from gdb_torch.system.gpu_code import Recomputer

# This is how nvcc compiles the kernel double_kernel of programs/mistakes.cu for an H100.
CODE = """\
S2R R3, SR_TID.X
S2UR UR4, SR_CTAID.X
LDC R0, c[0x0][RZ]
IMAD R0, R0, UR4, R3
@P0 EXIT
IMAD.SHL.U32 R4, R0, 0x4, RZ
ULDC.64 UR4, c[0x0][0x210]
SHF.R.U32.HI R0, RZ, 0x1e, R0
ULDC.64 UR6, c[0x0][0x218]
IADD3 R2, P0, R4, UR4, RZ
IADD3.X R3, R0, UR5, RZ, P0, !PT
ULDC.64 UR4, c[0x0][0x208]
LDG.E R2, desc[UR4][R2.64]
IADD3 R4, P0, R4, UR6, RZ""".splitlines()
LOAD = 12
KNOWN = {"SR_TID.X": 232, "SR_CTAID.X": 3, "c[0x0][RZ]": 256, "c[0x0][0x210]": 0xFFFFF060}


def test_the_low_half_of_the_address_wraps_as_on_the_device():
    assert Recomputer(CODE, KNOWN.__getitem__).value("R2", LOAD) == (0xFFFFF060 + 4000) % 2**32


def test_a_register_that_is_intact_is_read_and_not_computed():
    assert Recomputer(CODE[:-1], {**KNOWN, "R4": 8}.__getitem__).value("R2", LOAD) == 0xFFFFF068


@pytest.mark.parametrize("source", ["LDG.E R4, desc[UR4][R8.64]", "@P1 MOV R4, 0x8"])
def test_a_value_that_was_loaded_or_may_not_have_been_set_is_unavailable(source):
    with pytest.raises(Unavailable):
        Recomputer([*CODE[:5], source, *CODE[6:]], KNOWN.__getitem__).value("R2", LOAD)
