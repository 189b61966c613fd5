"""Tensors and Gaussians are read from device memory, under gdb and cuda-gdb."""

import os

import pytest
import torch

from tests.support.environment import GDB_TORCH
from tests.support.paths import ROOT
from tests.support.processes import last_json, new_environment, succeed
from tests.support.splat_stops import BROKEN, ENTRY, SET_UP, assert_broken_scene, finding, stop_in

SAMPLES = """
    import samples
    tensors, texts = samples.printable(range(60), "cuda")
    record(texts)
    show(*tensors)
"""


@pytest.mark.parametrize("debugger", ["cuda_gdb", "gdb"])
def test_random_tensors_at_a_host_breakpoint(request, debugger):
    session = request.getfixturevalue(debugger)
    session.start(SAMPLES)
    assert len(session.recorded()) > 45
    for index, text in enumerate(session.recorded()):
        assert session.repr(f"all[{index}]") == text


def test_print_reads_the_device_with_no_call(cuda_gdb):
    cuda_gdb.start("show(torch.arange(1, 9, device='cuda'))")
    shown = cuda_gdb("with may-call-functions off -- print t")
    assert shown.endswith("Tensor int64[8] cuda:0 {1, 2, 3, 4, 5, 6, ...}")


def test_plain_gdb_copies_only_when_asked_and_says_so(gdb):
    gdb.start("t = torch.ones(2, device='cuda'); call('show_in_thread', t); record(t.sum().item())")
    assert gdb.print("t").startswith("Tensor float32[2] cuda:0 <values unavailable: they are on")
    before = gdb("frame"), gdb("info breakpoints"), gdb("show scheduler-locking")
    assert gdb("torch-tensor-repr t").splitlines() == [
        "gdb-torch: called cuMemcpyDtoH in the process to copy device memory",
        "Python-level repr of t:",
        "tensor([1., 1.], device='cuda:0')",
    ]
    assert (gdb("frame"), gdb("info breakpoints"), gdb("show scheduler-locking")) == before
    gdb("set torch may-call off")
    assert '"may-call off" forbids' in gdb("torch-tensor-repr t")
    gdb.finish()
    assert gdb.recorded() == 2


def test_a_copy_does_not_spoil_a_graph_capture(gdb):
    gdb.start("""
        t = torch.ones(2, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            doubled = t * 2
            show(t)
        graph.replay()
        record(doubled.tolist())
    """)
    assert gdb.repr("t") == "tensor([1., 1.], device='cuda:0')"
    gdb.finish()
    assert gdb.recorded() == [2, 2]


@pytest.mark.parametrize("debugger", ["cuda_gdb", "gdb"])
def test_a_device_address_in_a_cpu_tensor_is_not_shown_as_zeros(request, debugger):
    session = request.getfixturevalue(debugger)
    session.start("""
        t = torch.ones(4, device="cuda")
        show(torch.frombuffer((ctypes.c_float * 4).from_address(t.data_ptr()), dtype=t.dtype))
    """)
    assert session.print("t").endswith("are not host memory>")


def test_splats_in_plain_gdb(gdb):
    stop_in(gdb, BROKEN, "tiny::gpu::forward", "cuda")
    assert_broken_scene(gdb.json("splat-inspect --json"), gdb.recorded())


def test_a_background_left_on_the_cpu(cuda_gdb):
    scene = "args = scenes.healthy('cuda'); args = args._replace(background=torch.ones(3))"
    cuda_gdb.start(f"{SET_UP}{scene}\ntry: rasterize(args)\nexcept RuntimeError: pass", at=ENTRY)
    found = finding(cuda_gdb.json("splat-inspect --json"), "device", "background")
    assert found["message"] == "background is on cpu, but the kernels run on cuda:0"


def test_a_real_crash_inside_the_preprocess_kernel(cuda_gdb, spring_gaus):
    scene = f"args = Arguments(*torch.load({str(spring_gaus)!r}, weights_only=True))"
    stop_in(cuda_gdb, f"{scene}; record(repr(args.rotations.cuda()))", "preprocessCUDA", "cuda")
    cuda_gdb("cuda block 3 thread 5")
    before = cuda_gdb("cuda kernel block thread"), cuda_gdb("frame")
    report = cuda_gdb.json("splat-inspect --json")
    found = finding(report, "non-finite", "rotations")
    assert (report["count"], found["count"], found["first"][:3]) == (49561, 39028, [0, 1, 2])
    assert "preprocessCUDA" in report["function"]
    assert report["focus"] == f"this thread works on Gaussian {3 * 256 + 5}"
    assert cuda_gdb.repr("rotations") == cuda_gdb.recorded()
    assert (cuda_gdb("cuda kernel block thread"), cuda_gdb("frame")) == before


def test_after_a_fault(cuda_gdb):
    """The last to use the shared cuda-gdb: the program does not survive it."""
    stop = cuda_gdb.start(
        f"{SET_UP}{BROKEN}\nimport json\nargs = args.to('cuda')\n"
        "record([json.loads((folder / 'recorded.json').read_text()), repr(args.colors)])\n"
        "set_guarded(False); rasterize(args)"
    )
    assert "CUDA_EXCEPTION" in stop
    scene, colors = cuda_gdb.recorded()
    assert cuda_gdb.repr("colors") == colors
    report = cuda_gdb.json("splat-inspect --json")
    assert_broken_scene(report, scene)
    assert "identifyTileRanges" in report["function"]
    assert report["findings"][0]["cause"].startswith("cov3D_precomp is not positive definite")
    assert report["findings"][0]["count"] == report["prediction"]["unwritten_keys"]


def test_a_debug_build_stops_at_a_kernel_line_and_passes_the_doctor(tmp_path):
    python, example = new_environment(tmp_path / "env"), ROOT / "examples/rasterizer"
    output = succeed(*GDB_TORCH, "build", "--python", python, example)
    assert "and forward_cuda.cu, sm_{}{},".format(*torch.cuda.get_device_capability()) in output

    lines = (example / "src/forward_cuda.cu").read_text().splitlines()
    line = next(n for n, text in enumerate(lines, 1) if "markTileRange(" in text)
    script = "from tiny_rasterizer import *; from tiny_rasterizer import scenes; rasterize(scenes.healthy('cuda'))"  # noqa: E501
    commands = ["-ex", "print threadIdx.x", "-ex", "torch-tensor-repr background"]
    command = ["run", "--batch", "-b", f"forward_cuda.cu:{line}", *commands, "--", python, "-c"]
    output = succeed(*GDB_TORCH, *command, script, env={**os.environ, "CUDA_LAUNCH_BLOCKING": "1"})
    assert "$1 = 0" in output and "tensor([0.0500, 0.0600, 0.1000], device='cuda:0')" in output

    report = last_json(
        succeed(*GDB_TORCH, "doctor", "--json", "--python", python, "tiny_rasterizer")
    )
    statuses = {check["name"]: check["status"] for check in report["checks"]}
    assert statuses["kernel stop"] == statuses["architectures"] == statuses["torch"] == "ok"
