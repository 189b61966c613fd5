"""NaN and Inf that matter, and some that do not: python nans.py DEVICE CASE..."""

import copy
import ctypes
import sys

import numpy as np
import torch
import torch.nn.functional as F
from bad_values import run_each

device = sys.argv[1]


def weights(*shape):
    return torch.ones(*shape, device=device).requires_grad_()


def train_with_scaler(x, loss_of, steps):
    scaler, optimiser = torch.amp.GradScaler(device), torch.optim.SGD([x], 0.1)
    for _ in range(steps):
        optimiser.zero_grad()
        scaler.scale(loss_of()).backward()
        scaler.step(optimiser)
        scaler.update()


def log_of_a_negative():
    depth = torch.ones(20, 50, device=device)
    depth[3, 7] = -2
    (depth.log() * weights(50)).t().contiguous().mean().backward()


def zero_by_zero():
    totals, counts = torch.ones(6, 4, device=device), torch.ones(6, 1, device=device)
    totals[2], counts[2] = 0, 0
    print((totals / counts).sum().item())


def overflow_in_half():
    logits = torch.full([8], 3.0, device=device, dtype=torch.float16)
    logits[5] = 12
    scores = logits.exp()
    (scores / scores.sum() * weights(8)).sum().backward()


def masked_root():
    x = torch.ones(1000, device=device)
    x[[7, 500]] = -1
    x.requires_grad_()
    torch.where(x > 0, x.sqrt(), 0).sum().backward()
    x.grad.sum().item()


def root_of_zero():
    x = torch.arange(5.0, device=device).requires_grad_()
    x.sqrt().sum().backward()
    x.grad.sum().item()


def in_the_data():
    rows = np.ones((4, 3), np.float32)
    rows[1, 2] = np.nan
    batch = torch.from_numpy(rows)
    F.linear(batch.to(device), weights(2, 3)).sum().backward()


def row_with_no_keys():
    hidden = torch.ones(4, 4, device=device).triu().bool()
    scores = weights(4, 4).masked_fill(hidden, -torch.inf)
    scores.softmax(-1).square().sum().backward()


def entropy_of_a_banned_column():
    scores = weights(4, 3) * 2
    scores[:, 0] = -torch.inf
    logs = scores.log_softmax(-1)
    (logs.exp() * logs).sum().backward()


def number_filled_in():
    losses = torch.zeros(3, device=device)
    losses[1:] = torch.tensor(-1.0, device=device).log()
    (losses * weights(3)).sum().backward()


def after_a_harmless_one():
    x = torch.tensor([1.0, -1.0, 4.0], device=device)
    kept = torch.where(x > 0, x.sqrt(), 3)
    print((kept - 2.5).acos().sum().item())


def optimiser_with_no_epsilon():
    table = weights(3)
    optimiser = torch.optim.Adam([table], eps=0, foreach=True)
    table[:2].sum().backward()
    optimiser.step()
    table.sum().item()


def scaler_that_never_recovers():
    x = torch.full([3], 1e-30, device=device).requires_grad_()
    train_with_scaler(x, lambda: (x * 1e30).half().sum().float() * 1e15, 40)


def nan_loss_under_a_scaler():
    x = torch.tensor([1.0, -1.0], device=device).requires_grad_()
    train_with_scaler(x, lambda: x.rsqrt().sum(), 2)


def root_of_zero_under_a_scaler():
    x = torch.tensor([[1.0, 4.0], [0.0, 1.0]], device=device).requires_grad_()
    train_with_scaler(x, lambda: x.sqrt().sum(), 2)


def overflow_in_a_layer():
    layer = torch.nn.Linear(4, 2, bias=False, device=device)
    layer.weight.data = torch.tensor([[1.0] * 4, [300.0] * 4], device=device)
    with torch.autocast(device, torch.float16):
        scores = layer(torch.full([1, 4], 100.0, device=device))
    scores.float().log_softmax(-1).sum().backward()


def in_code_that_is_freed():
    names = {"values": torch.tensor([1.0, -1.0], device=device)}
    exec(compile("def in_code_that_is_freed(): return values.log()", "cell.py", "exec"), names)
    logs = names.pop("in_code_that_is_freed")()
    [compile("1", "other.py", "eval") for _ in range(100)]
    (logs * weights(2)).sum().backward()


def given_to_a_determinant():
    matrix = torch.tensor([[1.0, -1.0], [4.0, 1.0]], device=device).sqrt()
    print(matrix.cpu().logdet().item())  # A GPU's solver drops the NaN.


def in_a_deep_copy():
    roots = torch.tensor([1.0, 4.0, -4.0], device=device).sqrt()
    (copy.deepcopy(roots) * weights(3)).sum().backward()


def inside_a_backward_formula():
    sines = torch.tensor([0.5, 1.0], device=device).requires_grad_()
    sines.asin().sum().backward()
    sines.grad.sum().item()


def overflow_as_autocast_casts():
    mixing = torch.tensor([[1.0, -1.0]], device=device).requires_grad_()
    with torch.autocast(device, torch.float16):
        F.linear(torch.full([1, 2], 1e5, device=device), mixing).sum().backward()


def overflow_in_a_loss():
    F.mse_loss(weights(3) * 1e30, torch.zeros(3, device=device)).backward()


def count_of_zero():
    total, count = weights(3).sum(), torch.zeros(3, device=device).bool().sum()
    (total / count).backward()


def just_past_one():
    cosine = torch.tensor([1.0, 1 + 2**-23], device=device)
    (cosine.acos() * weights(2)).sum().backward()


def beside_a_padding_row():
    lengths = torch.tensor([0.0, 1.0, 1.0], device=device)
    means = torch.tensor([0.0, 9.0, -3.0], device=device) / lengths
    (means.log()[lengths > 0] * weights(2)).sum().backward()


def through_running_statistics():
    norm = torch.nn.BatchNorm1d(2, device=device)
    norm(torch.tensor([[1.0, 1.0], [1.0, -5.0]], device=device).sqrt())
    norm.eval()(torch.ones(3, 2, device=device)).sum().backward()


def learning_rate_of_nan():
    table = weights(3)
    optimiser = torch.optim.SGD([table], 0.1, foreach=False)
    table.sum().backward()
    optimiser.param_groups[0]["lr"] = float("nan")
    optimiser.step()
    table.sum().item()


def update_through_data():
    table = weights(3)
    table.sum().backward()
    table.data.div_(torch.tensor([1.0, 0.0, 1.0], device=device))
    table.tolist(), table[0].item()


def in_complex_numbers():
    waves = torch.tensor([1j, 0, 1], device=device)
    print((waves / waves.abs()).sum().abs().item())


def in_float8():
    wide = torch.tensor([1.0, 2.0, 70000.0], device=device)
    (wide.to(torch.float8_e5m2).float() * weights(3)).sum().backward()


def made_in_numpy_by_an_extension():
    library = torch.library.Library("numpy_nans", "DEF")
    library.define("load(Tensor x) -> Tensor")
    library.impl("load", lambda x: torch.from_numpy(np.array([1, np.nan])).to(device), "Autograd")
    print(torch.ops.numpy_nans.load(weights(2)).sum().item())


def in_an_extension():
    def roots(x):
        with np.errstate(invalid="ignore"):
            return torch.from_numpy(np.sqrt(x.cpu().numpy())).to(device)

    library = torch.library.Library("nans", "DEF")
    library.define("roots(Tensor x) -> Tensor")
    library.impl("roots", roots, device.upper())
    areas = torch.tensor([1.0, -4.0], device=device)
    print(torch.ops.nans.roots(areas).sum().item())


def healthy():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(16, 2).to(device)
    mask = torch.nn.Transformer.generate_square_subsequent_mask(5).to(device)
    junk = torch.full([5, 3, 16], torch.nan, device=device)
    del junk
    x = torch.empty(5, 3, 16, device=device)
    x[:2], x[2:] = 1, torch.randn(3, 3, 16, device=device)
    logs = x.log()
    loss = layer(x, mask).square().mean() + logs[x > 0].mean() + logs.nan_to_num(0).mean()
    loss.backward()
    print(f"{loss.item():.4f}", logs[0, 0, 0].item(), torch.tensor(torch.inf).item())
    mended = torch.tensor([-1.0, 1.0], device=device).sqrt()
    mended[:1] = 0
    weights(2).backward(mended)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**24)
    optimiser = torch.optim.SGD(layer.parameters(), 0.1)
    for _ in range(20):
        optimiser.zero_grad()
        scaler.scale(layer(x, mask)[..., 0].half().sum().float()).backward()
        scaler.step(optimiser)
        scaler.update()
    print(torch.tensor(torch.nan).item())
    transitions = weights(3, 3)
    transitions.data[0] = -torch.inf
    transitions.logsumexp(0).sum().backward()
    torch.optim.Adam([transitions]).step()
    own_scale, x = 2.0**20, weights(4)
    for _ in range(8):  # A loss scaler of the program's own.
        x.grad = None
        (x.half().sum().float() * own_scale).backward()
        own_scale /= 1 if x.grad.isfinite().all() else 2
    error = F.mse_loss(torch.ones(8), torch.zeros(8))  # Its storage has room for all 8.
    if error.untyped_storage().nbytes() > 8:  # Stale memory may have any bits.
        ctypes.c_float.from_address(error.untyped_storage().data_ptr() + 8).value = torch.nan
    print((error * 2).item())
    print(scaler.get_scale() < 2**20 and own_scale == 2**15)


if len(sys.argv) > 3:
    run_each([globals()[name] for name in sys.argv[2:]])
else:
    globals()[sys.argv[2]]()
