"""Right and wrong kernels, each watched against a reference. It prints what each watch has said.

Usage: python compared_calls.py FOLDER
"""

import json
import os
import random
import signal
import sys

import torch
from torch import nn
from torch.nn import functional as F

import gdb_torch

library = torch.library.Library("planted", "DEF")
library.define("scaled(Tensor x, str mistake) -> Tensor")
library.define("scale_into(Tensor x, Tensor(a!) out, float factor) -> ()")
library.define("share(Tensor x) -> Tensor")
library.define("variance(Tensor x) -> Tensor")


def scaled(x, mistake):
    result = x * 3
    if mistake == "columns":
        result[:, -3:] = 0
    if mistake == "row":
        result[2] += 1
    if mistake == "rows":
        result *= torch.arange(2, 2 + len(x))[:, None]
    others = {"factor": result * 2, "order": result.flip(1), "shape": result[1:]}
    return others.get(mistake, result)


def scale_into(x, out, factor):
    if factor != 7:
        out.copy_(x * factor + (factor == 5))


library.impl("scaled", scaled, "CPU")
library.impl("scale_into", scale_into, "CPU")
library.impl("share", lambda x: x.exp() / x.exp().sum(1, keepdim=True), "CPU")
library.impl("variance", lambda x: (x * x).mean(1) - x.mean(1) ** 2, "CPU")


def tripled(x, mistake):
    torch.rand(3)  # The program's generator is to be as it was.
    if mistake == "signal":
        os.kill(os.getpid(), signal.SIGUSR1)
    if mistake == "error":
        raise ValueError("no such case")
    return x.mul_(3)


def returned(x, out, factor):
    return x * factor


def written(x, out, factor):
    torch.mul(x, factor, out=out)


def softmax(x, dim, dtype):
    return x.exp() / x.exp().sum(dim, keepdim=True)


def outcome(name, against, action):
    watch = gdb_torch.watch(sys.argv[1], name=name, against=globals().get(against, against))
    try:
        with watch:
            action()
    except (gdb_torch.BadCall, KeyboardInterrupt) as error:
        return f"{type(error).__name__}: {error}"
    return {"examined": watch.examined, **watch._coverage().skipped}


def train(model, dtype=torch.float32, compiled=None):
    model.to(dtype)
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(2):
        result = (compiled or model)(torch.randn(4, 3, 8, 8, dtype=dtype))
        F.cross_entropy(result, torch.arange(4)).backward()
        optimiser.step()


def network():
    layers = [nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.GELU(), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(36, 8), nn.LayerNorm(8))


def train_compiled(forward_factor, backward_factor):
    """Its compiler multiplies the first result of each graph."""
    from torch._dynamo.backends.common import aot_autograd

    def compiler(factor):
        def compile_graph(graph, _):
            def run(inputs):
                first, *others = graph(*inputs)
                return [first * factor, *others]

            run._boxed_call = True
            return run

        return compile_graph

    torch._dynamo.reset()
    backend = aot_autograd(
        fw_compiler=compiler(forward_factor), bw_compiler=compiler(backward_factor)
    )
    model = network()
    train(model, compiled=torch.compile(lambda x: model(x), backend=backend))


def softmaxes():
    chance = random.Random(0)
    for _ in range(30):
        shape = [chance.choice([1, 7, 300]) for _ in range(2)]
        dtype = chance.choice([torch.float32, torch.float16, torch.bfloat16])
        (torch.randn(shape) * chance.choice([0.01, 1, 2])).to(dtype).T.softmax(chance.randrange(2))


def main():
    signal.signal(signal.SIGUSR1, signal.default_int_handler)  # SIGINT may be ignored.
    torch.manual_seed(0)
    ops, x, found = torch.ops.planted, torch.randn(6, 11), {}
    before = x.clone(), torch.get_rng_state()
    for each in ["none", "columns", "row", "rows", "factor", "order", "shape", "error", "signal"]:
        found[each] = outcome("scaled", "tripled", lambda each=each: ops.scaled(x, each))
    found["unharmed"] = all(map(torch.equal, before, (x, torch.get_rng_state())))

    def scale_twice():
        return [ops.scale_into(x, torch.empty_like(x), factor) for factor in (2, 5)]

    found["returned"] = outcome("scale_into", "returned", scale_twice)
    found["written"] = outcome("scale_into", "written", scale_twice)
    found["forgets"] = outcome("scale_into", "written", lambda: ops.scale_into(x, x * 0, 7))
    found["overflows"] = outcome("share", "float64", lambda: ops.share((x * 10).half()))
    found["eps"] = outcome("rms_norm", "float64", lambda: F.rms_norm(x / 1000, [11]))
    found["cancels"] = outcome("variance", "float64", lambda: ops.variance(x + 3000))
    found["softmaxes"] = outcome("aten::softmax", "softmax", softmaxes)
    found["random"] = outcome("dropout", "float64", lambda: F.dropout(x))
    found["cpu"] = outcome("scaled", "cpu", lambda: ops.scaled(x, ""))
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        found[str(dtype)] = outcome("*", "float64", lambda dtype=dtype: train(network(), dtype))
    found["compiled"] = outcome("*", "eager", lambda: train_compiled(1, 1))
    found["forward"] = outcome("*", "eager", lambda: train_compiled(1.01, 1))
    found["backward"] = outcome("*", "eager", lambda: train_compiled(1, -1))
    print(json.dumps(found))


if __name__ == "__main__":
    main()
