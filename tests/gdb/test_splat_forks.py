"""At a stop, a fork is told from the rasterizer that it resembles."""

import pytest

from tests.support.compiling import built, torch_flags, torch_libraries
from tests.support.paths import PROGRAMS
from tests.support.splat_files import report, rules
from tests.support.splat_stops import SET_UP


@pytest.mark.parametrize(
    ("function", "giveaway"),
    [
        ("with_a_filter", "low_pass"),
        ("with_dc", "dc"),
        ("with_alphas", "alphas"),
        ("preprocess", "kernel_size"),
    ],
)
def test_a_fork_at_a_stop_is_told_by_its_parameters(gdb, tmp_path, function, giveaway):
    source = PROGRAMS / "forks.cpp"
    library = built("forks.so", "-shared", "-g", *torch_flags(), source, *torch_libraries())
    snippet = f"""
import ctypes
a = scenes.healthy(count=20, degree=1)
a.scales[7] = math.nan
view, projection = a.viewmatrix.contiguous(), a.projmatrix.contiguous()
tensors = [a.means3D, a.scales, a.rotations, a.colors, view, projection, a.sh[:, :1], a.sh[:, 1:]]
ctypes.CDLL({str(library)!r}).call_forks((ctypes.c_void_p * 8)(*[t._cdata for t in tensors]))
"""
    gdb.start(SET_UP + snippet, at=f"forks.cpp:{function}")
    found = gdb.json("splat-inspect --json")
    assert (found["profile"], found["prediction"]) == ("unknown", None)
    assert rules(found) == [("non-finite", "scales", [7])]
    assert f"it has {giveaway}, which" in found["notes"][0]
    gdb(f"splat-save {tmp_path}/call.snapshot")
    assert rules(report(tmp_path / "call.snapshot")) == rules(found)
