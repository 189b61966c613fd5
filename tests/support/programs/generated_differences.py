"""Writes small training programs in two versions, and runs one version of each in a fork.

Usage: python generated_differences.py first|second FOLDER FIRST_SEED COUNT

Both versions log, evaluate and use scratch space, each in its own way. For an even seed the second
also has one planted difference. FOLDER gets the programs, and the line and the step of each.
"""

import json
import multiprocessing
import random
import runpy
import sys
from pathlib import Path

import torch

STEPS = 4
HEAD = """
import numpy, torch
from torch import nn
from torch.nn import functional as F
torch.manual_seed({seed})
numbers = numpy.random.default_rng({seed})
own = torch.Generator().manual_seed({seed})
shared = numpy.ones(8, "float32")
offsets, table = torch.from_numpy(shared), torch.randn(12, 8)
layers = nn.ModuleDict(dict(
    one=nn.Linear(8, 8), two=nn.Linear(8, 8), norm=nn.LayerNorm(8), batch=nn.BatchNorm1d(8),
    drop=nn.Dropout(0.3), rows=nn.Embedding(9, 8), conv=nn.Conv1d(1, 1, 3, padding=1),
))
optimiser = torch.optim.{optimiser}
for step in range({steps}):
    x = torch.randn(6, 8)
    x = layers.one(x)
"""
TAIL = ["loss = x.square().mean()", "optimiser.zero_grad()", "loss.backward()", "optimiser.step()"]
OPTIMISERS = [
    "SGD(layers.parameters(), 0.01, momentum=0.9)",
    "Adam(layers.parameters(), 0.01)",
    "AdamW(layers.parameters(), 0.01, foreach=True)",
]
# Each is a statement with a hole, what usually fills it, and what does so for a difference.
STATEMENTS = [
    ("x = F.leaky_relu(x, {})", "0.1", "0.11"),
    ("x = F.gelu(x, approximate={})", "'none'", "'tanh'"),
    ("x = x * {}", "0.9", "0.9000001"),
    ("x = x.softmax({}) + x", "0", "1"),
    ("x = x.to({}).float()", "torch.float64", "torch.bfloat16"),
    ("x = x.to({}).to(torch.float32)", "torch.float32", "torch.float16"),
    ("layers.norm.eps = {}; x = layers.norm(x)", "1e-5", "1e-3"),
    ("x = layers.batch.train({})(x)", "True", "False"),
    ("x = layers.drop.train({})(x)", "True", "False"),
    ("x = x + torch.from_numpy(numbers.normal({}, size=8).astype('float32'))", "0", "1e-3"),
    ("x = x + layers.rows(torch.tensor([1, 2, 3, 4, 5, {}]))", "6", "7"),
    ("shared[3] = {}; x = x * offsets", "1", "1.5"),
    ("x = x + torch.rand(8, generator=own.manual_seed({}))", "1", "2"),
    ("[torch.rand(3) for _ in range({})]; x = x + torch.rand(8)", "0", "1"),
    ("x = x + table[{}:][:6]", "2", "3"),
    ("x = (torch.tanh if {} else torch.sigmoid)(x)", "True", "False"),
    ("x = x.roll(1, 0) if {} else x", "False", "True"),
    ("with torch.autocast('cpu', enabled={}): x = layers.two(x).float()", "False", "True"),
    ("x = x.clone(); x[{}] = 0", "1", "2"),
    ("x = x.clone(); x.register_hook(lambda gradient: gradient * {})", "1.0", "0.5"),
    ("x = F.pad(layers.conv(x[:, None])[:, 0], {})", "(0, 0)", "(1, -1)"),
    ("x = torch.cat([x[:3], x[3:].flip({})])", "0", "1"),
    ("room = torch.empty(9, 8); room[:6] = x * {}; x = room.clone()[:6]", "1.0", "2.0"),
]
DISTRACTIONS = [
    "",
    "# A remark.",
    "logged = x.abs().max().item()",
    "logged = str(x)",
    "logged = [each.norm() for each in layers.parameters()]",
    "with torch.no_grad(): logged = layers.two(layers.one(torch.ones(6, 8)))",
    "logged = torch.rand(4, generator=torch.Generator().manual_seed(5))",
]
SCRATCH = "spare = torch.empty(64); spare[:8] = 1; spare = spare * 2"


def write(seed, version, file):
    """Returns the line and the step of the planted difference, or None."""
    common, own = random.Random(seed), random.Random(f"{seed} {version}")
    chosen = common.sample(STATEMENTS, 6)
    planted, step = common.choice(chosen), common.randrange(STEPS)
    lines = HEAD.format(seed=seed, optimiser=common.choice(OPTIMISERS), steps=STEPS).splitlines()
    lines.append(f"    {SCRATCH}")
    answer = None
    for statement in chosen:
        text, usual, other = statement
        if statement is planted and seed % 2 == 0:
            is_changed = f"version == 'second' and step >= {step}"
            usual, answer = f"({other} if {is_changed} else {usual})", (len(lines) + 2, step)
        lines += [f"    {own.choice(DISTRACTIONS)}", f"    {text.format(usual)}"]
    file.write_text("\n".join([*lines, *(f"    {each}" for each in TAIL), ""]))
    return answer


def run(file, version):
    litter = [torch.empty(64) for _ in range(50)]
    for each in litter:
        each.numpy()[:] = len(version)
    del litter, each
    runpy.run_path(str(file), {"version": version})


def main(version, folder, first_seed, count):
    torch.set_num_threads(1)
    torch.optim.Adam([torch.empty(1)]).step()  # Each fork would otherwise import much.
    answers = {}
    for seed in range(int(first_seed), int(first_seed) + int(count)):
        file = Path(folder, f"{version}_{seed}.py")
        answers[seed] = write(seed, version, file)
        child = multiprocessing.Process(target=run, args=[file, version], name=str(seed))
        child.start()
        child.join()
        assert child.exitcode == 0
    Path(folder, "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    main(*sys.argv[1:])
