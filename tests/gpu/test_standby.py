"""Under standby a kernel's fault gets the cause that it gets under the debugger."""

import json
import os
import sys

import pytest

from gdb_torch.agent.pending_calls import BY_BUFFERS
from tests.support.kernel_faults import ANSWERS, build_strays, check, report_of
from tests.support.paths import PROGRAMS
from tests.support.processes import run
from tests.support.standing_by import stand_by, stand_in, why, why_with_no_debugger
from tests.support.value_causes import CRASHES, EXCEPTIONS, ON_A_GPU, answer

TRAINING = """\
import sys, torch
torch.manual_seed(0)
table = torch.nn.Embedding(100, 64).cuda()
layers = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(64, 4), 3).cuda()
head = torch.nn.Linear(64, 100).cuda()
optimiser = torch.optim.AdamW([*table.parameters(), *layers.parameters(), *head.parameters()])
batches, answers = torch.randint(100, (2, 40, 16, 8), device="cuda")
{mistake}
def train():
    for batch, wanted in zip(batches, answers):
        scores = head(layers(table(batch))).flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(scores, wanted.flatten())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return loss
print("started")
{last_lines}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build_strays(tmp_path_factory.mktemp("strays"))


def training(folder, mistake="", last_lines="print(train().item())"):
    script = folder / "train.py"
    script.write_text(TRAINING.format(mistake=mistake, last_lines=last_lines))
    return script


@pytest.mark.parametrize("case", ANSWERS)
def test_the_cause_of_a_kernels_fault(program, case):
    report = why(script=[*program, case])
    check(report, case)
    on_host = [each for each in report["operator"]["arguments"] if each["name"] == "other"]
    assert all("may have changed" in each["statistics"] for each in on_host)
    assert not any("torch.ones(3" in line for line in report["python_source"])


@pytest.mark.parametrize("name", ON_A_GPU)
def test_the_bad_value(name):
    report = why(script=[sys.executable, PROGRAMS / "bad_values.py", "cuda", name])
    assert answer(report) == {**EXCEPTIONS, **CRASHES}[name]


@pytest.mark.parametrize(
    "mistake, line, index",
    [("batches[33, 5, 2] = 100", 11, [5, 2]), ("answers[33, 5, 2] = 100", 12, [42])],
)
def test_the_step_and_the_line_in_a_loop_that_never_waits(tmp_path, mistake, line, index):
    report = why("--report", tmp_path, script=training(tmp_path, mistake))
    assert report["operator"]["called_at"]["line"] == line
    assert (report["findings"][0]["index"], report["findings"][0]["value"]) == (index, 100)
    assert report["python"][-1]["line"] == line and "started\n" in report["text"]
    early, late = report["text"].split("is attaching to it")
    assert (early.count("  cause: "), late.count("  cause: ")) == (1, 0)
    assert "the debugger adds:\n" in late and "  in kernel " in late
    saved = json.loads((tmp_path / "rank-0.json").read_text())
    assert (saved["exit_status"], saved["failure"]["findings"][0]["index"]) == (1, index)


def test_a_kernel_is_matched_to_the_call_that_made_its_buffer(program):
    operator = why(script=[*program, "in_its_own_buffer"])["operator"]
    assert (operator["name"], operator["note"]) == ("strays::scatter", BY_BUFFERS)


def test_the_users_line_behind_many_of_torchs(tmp_path):
    script = tmp_path / "nested.py"
    script.write_text(
        "import torch\n"
        "model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Embedding(5, 2))).cuda()\n"
        "picked = model(torch.tensor([0, 9]).cuda())\n"
        "picked.sum().item()\n"
    )
    report = why_with_no_debugger(script=script)
    assert (report["type"], report["operator"]["called_at"]["line"]) == ("device assert", 3)
    assert "device-side assert triggered" in report["text"]


def test_with_no_debugger_the_arguments_have_their_names(tmp_path):
    script = tmp_path / "copied.py"
    script.write_text(
        "import torch\n"
        "model, tokens = torch.nn.Embedding(5, 2).cuda(), torch.tensor([0, 9])\n"
        "print(model(tokens.cuda()).sum().item())\n"
    )
    report = why_with_no_debugger(script=script)
    assert report["operator"]["arguments"][0]["variable"] == "model.weight"
    assert "bug in gdb-torch" not in report["text"]


def test_with_no_log_no_line_is_blamed(tmp_path):
    report = why("--no-log", script=training(tmp_path, "batches[33, 5, 2] = 100"))
    assert report["type"] == "device assert"
    assert (report["operator"], report["python"]) == (None, [])


@pytest.mark.parametrize("name", ON_A_GPU)
def test_the_bad_value_with_no_debugger(name):
    report = why_with_no_debugger(script=[sys.executable, PROGRAMS / "bad_values.py", "cuda", name])
    assert answer(report) == {**EXCEPTIONS, **CRASHES}[name] and report["status"] == 1


@pytest.mark.parametrize("allocator", ["", "expandable_segments:True", "backend:cudaMallocAsync"])
@pytest.mark.parametrize(
    "mistake, line, index",
    [("batches[33, 5, 2] = 100", 11, [5, 2]), ("answers[33, 5, 2] = 100", 12, [42])],
)
def test_the_step_and_the_line_with_no_debugger(tmp_path, allocator, mistake, line, index):
    variables = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": allocator}
    report = why_with_no_debugger(script=training(tmp_path, mistake), env=variables)
    finding = report["findings"][0]
    assert (finding["severity"], finding["index"], finding["value"]) == ("error", index, 100)
    assert report["operator"]["called_at"]["line"] == line
    assert f"cause: {finding['message']}" in report["text"]


def test_with_no_debugger_a_call_in_a_graph_is_only_a_guess(program):
    finding = why_with_no_debugger(script=[*program, "in_a_graph"])["findings"][0]
    assert (finding["severity"], finding["value"]) == ("warning", -3)


def test_with_no_debugger_an_extensions_wild_index_is_a_guess(program):
    report = why_with_no_debugger(script=[*program, "wild_element"])
    finding = report["findings"][0]
    assert (finding["severity"], finding["index"]) == ("warning", [13, 7])
    assert report["operator"]["name"] == "strays::pick"


def test_with_no_debugger_a_freed_storage_is_found(program):
    report = why_with_no_debugger(script=[*program, "freed_storage"])
    assert report["findings"][0]["rule"] == "freed-storage"
    assert report["text"].count("views a storage that was resized") == 1


def test_a_fault_while_profiling_gets_its_cause(tmp_path):
    last_lines = "with torch.profiler.profile(): print(train().item())"
    finished = stand_by(script=training(tmp_path, "batches[33, 5, 2] = 100", last_lines))
    # With no standby too, torch 2.11 crashes as it exits with a profiler that it could not stop.
    assert finished.returncode and "while a profiler uses the GPU" in finished.stdout
    assert "device-side assert triggered" in finished.stdout and "SIGSEGV" not in finished.stdout
    assert "cause: indices[5, 2] is 100" in finished.stdout and "train.py:11" in finished.stdout


CLEANING_UP = """
import atexit
atexit.register(print, "at exit")
try:
    {work}
finally:
    torch.save({{"step": 33}}, "last.pt")
    try:
        print("from the GPU:", head.weight.cpu())
    except RuntimeError as error:
        print("refused:", error)
"""


@pytest.mark.parametrize(
    "debugger, work",
    [
        ("works", "print(train().item())"),
        ("works", "while True: train()"),
        ("is missing", "print(train().item())"),
        ("is missing", "train()"),
        ("dies", "print(train().item())"),
    ],
)
def test_after_a_fault_the_job_cleans_up(tmp_path, debugger, work):
    script = training(tmp_path, "batches[33, 5, 2] = 100", CLEANING_UP.format(work=work))
    options = {
        "works": [],
        "is missing": ["--debugger", stand_in(tmp_path, "exit 1")],
        "dies": ["-ex", "set breakpoint always-inserted on", "-ex", "shell kill -KILL $PPID"],
    }
    finished = stand_by(*options[debugger], "--hold", "60", script=script, cwd=tmp_path)
    assert finished.returncode == 1 and finished.stdout.count("cause: indices[5, 2] is 100") == 1
    assert (tmp_path / "last.pt").exists() and "\nat exit\n" in finished.stdout
    assert "refused: CUDA error" in finished.stdout and "from the GPU" not in finished.stdout


@pytest.fixture(scope="module")
def with_torchs_runtime(tmp_path_factory):
    return build_strays(tmp_path_factory.mktemp("launches"), "--cudart=shared")


@pytest.mark.parametrize(
    "case, words",
    [
        ("too_many_threads", "2,048 threads in a block, and the limit is 1,024"),
        (
            "too_much_shared_memory",
            "100,000 bytes of dynamic shared memory, and its limit is 49,152",
        ),
        ("no_blocks", "no blocks: its grid is (0,1,1)"),
    ],
)
@pytest.mark.parametrize("mode", ["run", "standby", "no debugger"])
def test_a_failed_launch_is_not_laid_on_the_next_operator(with_torchs_runtime, mode, case, words):
    command = [*with_torchs_runtime, case]
    if mode == "run":
        report = report_of(*command)
    else:
        report = why(script=command) if mode == "standby" else why_with_no_debugger(script=command)
    assert report["findings"][0]["message"] == f"fill_kernel was launched with {words}"
    assert report["operator"]["name"].startswith("strays::fill")
    assert report["operator"]["called_at"]["function"] == case


def test_a_fault_in_compiled_code(tmp_path):
    script = tmp_path / "compiled.py"
    script.write_text(
        "import torch\n"
        "pick = torch.compile(lambda table, picks: table[picks] * 2)\n"
        "picked = pick(torch.ones(9, 4).cuda(), torch.tensor([1, 90]).cuda())\n"
        "print((picked + 1).sum().item())\n"
    )
    report = why(script=script)
    assert report["operator"]["name"] == "aten::index"
    assert report["compiled"]["kernels"][0].startswith("triton_")
    assert report["findings"][0]["value"] == 90
    assert any(each["statistics"] == "{1, 90}" for each in report["operator"]["arguments"])


def test_a_stuck_kernel(program):
    report = why("--hang-after", "5", script=[*program, "stuck"])
    assert report["findings"][0]["message"].startswith("spin_kernel is still running")
    assert report["operator"]["called_at"]["function"] == "stuck"
    assert report["operator"]["arguments"][0]["statistics"] == "{0}"


def test_a_crash_on_the_host_shows_device_tensors(tmp_path):
    script = tmp_path / "crash.py"
    script.write_text(
        "import ctypes, torch\nt = torch.arange(3).cuda()\nctypes.string_at(t.data_ptr(), 8)\n"
    )
    report = why(script=script)
    assert report["findings"][0]["rule"] == "device-pointer-on-the-host"
    assert report["variables"][0]["statistics"] == "{0, 1, 2}"


def test_running_out_of_memory(tmp_path):
    script = tmp_path / "leak.py"
    script.write_text(
        "import torch\ntorch.cuda.set_per_process_memory_fraction(0.01)\nkept = []\n"
        "while True: kept.append(torch.ones(1 << 22, device='cuda'))\n"
    )
    assert "kept" in why(script=script)["findings"][0]["message"]


@pytest.mark.parametrize("explain", [why, why_with_no_debugger])
def test_a_rasterizers_fault(rasterizer, explain):
    code = (
        "from tiny_rasterizer import *; from tiny_rasterizer import scenes\n"
        "set_guarded(False); rasterize(scenes.broken('cuda'))\n"
        "import torch; torch.cuda.synchronize()"
    )
    report = explain(script=code, cwd=rasterizer)
    assert "rasterize_gaussians" in report["operator"]["name"]
    assert any(each["severity"] == "error" for each in report["explanations"]["splats"]["findings"])


def test_from_inside_the_script(tmp_path):
    script = training(tmp_path, "batches[33, 5, 2] = 100")
    script.write_text(f"import gdb_torch; gdb_torch.standby(); {script.read_text()}")
    finished = run(sys.executable, script)
    assert finished.returncode == 1 and "cause: indices[5, 2] is 100" in finished.stdout


def test_a_healthy_job_is_unchanged(tmp_path):
    last_lines = """
with torch.profiler.profile() as profile:
    print(round(train().item(), 2))
print(any(each.device_type.name == "CUDA" for each in profile.events()))
side, graph, x = torch.cuda.Stream(), torch.cuda.CUDAGraph(), torch.ones(8, device="cuda")
with torch.cuda.stream(side):
    x.mul_(2)
side.synchronize()
with torch.cuda.graph(graph):
    x.add_(1)
compiled = torch.compile(lambda x: x.sin() * 2, mode="reduce-overhead")
for batch in torch.utils.data.DataLoader(range(8), 2, num_workers=2, pin_memory=True):
    graph.replay()
    print(compiled(x).sum().item(), batch.cuda().sum().item())
"""
    script = training(tmp_path, last_lines=last_lines)
    with open(tmp_path / "errors", "w") as errors:
        plain = run(sys.executable, script, stderr=errors)
        ours = stand_by(script=script, stderr=errors)
    assert (ours.stdout, ours.returncode) == (plain.stdout, 0) and "True" in ours.stdout
