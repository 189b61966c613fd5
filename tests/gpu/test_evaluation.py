"""Expressions, and the table of a model, on tensors that are on a GPU."""

import numpy as np

PROGRAM = """
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 2).cuda()
    a, b = torch.rand(2, 3, device="cuda"), torch.rand(3, 2, device="cuda").t()
    ids, half = torch.tensor([1, 0], device="cuda"), a.half()
    model(a).sum().backward()
    record([{}, model.weight.grad.norm().item()])
    show(a)
"""
NUMBERS = ["(a - b).abs().max()", "a[ids][0, 1]", "half.float().max()", "model(a).min()"]
FACTS = ["a.device", "a.is_cuda", "b.stride()", "a.shape", "a.data_ptr()", "ids"]


def test_expressions_give_what_the_program_gets(cuda_gdb):
    answers = f"[eval(each).item() for each in {NUMBERS}], [repr(eval(each)) for each in {FACTS}]"
    cuda_gdb.start(PROGRAM.format(answers.replace("eval(each)", "eval(each, globals())")))
    numbers, facts, norm = cuda_gdb.recorded()
    found = [cuda_gdb.json(f"torch-eval --json {each}")["number"] for each in NUMBERS]
    assert np.allclose(found, numbers, atol=1e-6)
    assert [cuda_gdb.json(f"torch-eval --json {each}")["repr"] for each in FACTS] == facts
    weight, _ = cuda_gdb.json("torch-model --json model")["models"][0]["parameters"]
    assert weight["device"] == "cuda:0" and np.isclose(weight["gradient"]["norm"], norm)
