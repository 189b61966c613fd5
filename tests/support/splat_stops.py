"""Stop in the example rasterizer, and read the report of splat-inspect."""

ENTRY = "RasterizeGaussians"
SET_UP = """
import math
from tiny_rasterizer import Arguments, rasterize, scenes, set_guarded

def indices(mask):
    return mask.nonzero().flatten().tolist()

def full(packed):
    return packed[:, [0, 1, 2, 1, 3, 4, 2, 4, 5]].reshape(-1, 3, 3).double()
"""


def stop_in(gdb, scene, at=ENTRY, device="cpu"):
    """Stop in a call. One with bad arguments may go on to be refused."""
    call = f"try: result = rasterize(args.to({device!r}))\nexcept RuntimeError: pass"
    gdb.start(f"{SET_UP}\n{scene}\n{call}", at=at)


def finding(report, rule, field):
    (found,) = (f for f in report["findings"] if (f["rule"], f["field"]) == (rule, field))
    return found


def errors(report):
    return sorted((f["rule"], f["field"]) for f in report["findings"] if f["severity"] == "error")


BROKEN = """
args = scenes.broken()
record([indices(args.means3D.isnan().any(1)),
      indices(torch.linalg.eigvalsh(full(args.cov3D_precomp))[:, 0] < 0)])
"""


def assert_broken_scene(report, recorded):
    lost, indefinite = recorded
    assert (report["profile"], report["count"]) == ("inria", 2000)
    of_inputs = [error for error in errors(report) if error[1] in ("means", "covariances")]
    assert of_inputs == [("non-finite", "means"), ("not-positive-definite", "covariances")]
    assert finding(report, "non-finite", "means")["first"] == lost
    found = finding(report, "not-positive-definite", "covariances")
    assert (found["count"], found["first"]) == (len(indefinite), indefinite[:10])
