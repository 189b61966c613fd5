"""Writes small training programs, each with one planted way to a NaN or an Inf, or with none.

A tensor `h` of 8 by 6 passes through random blocks. Some make NaN or Inf that is dropped again.
The planted line goes wrong only while `faulty` is true, which it is from a random step on.
"""

import random
import textwrap

PLANTED = "# planted"

ORDINARY = [
    "h = F.linear(h, weights[{w}])",
    "h = h @ weights[{w}].t() + bias",
    "h = h.tanh()",
    "h = F.gelu(h)",
    "h = F.layer_norm(h, [6])",
    "h = norm(h)",
    "h = h + h.softmax(-1)",
    "h = F.dropout(h, 0.2)",
    "h = h.t().contiguous().t()",
    "h = h.reshape(4, 12).flip(0).reshape(8, 6)",
    "h = torch.cat(h.chunk(2, 1)[::-1], 1)",
    "h = h[torch.randperm(8, device=device)]",
    "h = h.clone()\nh.mul_(0.5)",
    "h = h.clone()\nh[:, {c}].add_(1)",
    "h = h.clone()\nh[{r}] = 0",
    "h = h * (torch.rand(8, 6, device=device) > 0.2)",
    "h = h.double().sin().float()",
    "h = Halve.apply(h)",
    "h = h + torch.ops.generated.roots(h.detach().float().abs())",
    "h = checkpoint(torch.sin, h, use_reentrant=False)",
]

HARMLESS = [
    "scores = (h @ h.t() / 9).masked_fill(future, -torch.inf)\nh = scores.softmax(-1) @ h",
    "h = h + (keep.float().log() + ones()).exp()",
    "side = ones() * keep / keep\nh = h + torch.where(keep, side, 0)",
    "side = (ones() * keep / keep).exp().sqrt()\nh = h + side[1:].mean()",
    "side = (ones() * keep / keep).t().contiguous()\nh = h + side.nan_to_num(0).t()",
    "side = (ones() - 2 * ~keep).log()\nside[0] = 0\nh = h + side",
    "side = (ones() - 2 * ~keep).sqrt()\nside.masked_fill_(~keep, 1)\nh = h * side",
    "side = torch.ops.generated.roots(ones() - 2 * ~keep)\nh = h + side[keep[:, 0]].sum(0) / 9",
    "space = stale()\nspace[:8] = h.detach()\nh = h + space[:8] / 2",
    "space = stale()\ntorch.mul(ones(), 2, out=space[8:])\nh = h + space[8:]",
    "side = torch.full([8, 6], torch.nan, device=device)\nside[1:] = 1\nh = h + side[1:].mean()",
    "metric = (h.detach() * 0).sum() / 0",
    "labels = from_numpy(np.nan, 0, {c})\nh = h + torch.where(labels.isnan(), 0, labels)",
]

# `spoiled(x)` is all ones but for one element outside row 0, which is x while `faulty` is true.
MISTAKES = [
    "side = spoiled(-1, {r}, {c})\nside = side.log()  # planted\nh = h + side",
    "side = spoiled(-1, {r}, {c})\nside[1:].sqrt_()  # planted\nh = h * side",
    "side = spoiled(0, {r}, {c})\nh = h / side  # planted",
    "side = spoiled(0, {r}, {c}).long()\nh = h / side  # planted",
    "side = spoiled(500, {r}, {c})\nside = side.exp()  # planted\nh = h + side",
    "side = spoiled(1.0000001, {r}, {c})\nside = side.acos()  # planted\nh = h + side",
    "side = spoiled(-2, {r}, {c}).t()\nside = side**0.5  # planted\nh = h + side.t()",
    "side = spoiled(1e6, {r}, {c})\nside = side.half()  # planted\nh = h + side",
    "side = spoiled(-1, {r}, {c})\nside = torch.ops.generated.roots(side)  # planted\nh = h + side",
    # The same tensor has a harmless NaN in row 0.
    "side = spoiled(-1, {r}, {c}) * keep / keep\nside = side.sqrt()  # planted\n"
    "h = h + torch.where(keep, side, 0)",
    "side = spoiled(-1, {r}, {c})\nside = side.log()  # planted\nside = side * keep / keep\n"
    "h = h + side[1:].mean(0)",
    "side = spoiled(-1, {r}, {c}) * keep / keep\n"
    "side = torch.ops.generated.roots(side)  # planted\nh = h + side[1:].mean(0)",
    "space = stale()\nspace[:8] = spoiled(-1, {r}, {c})\nspace[:8].log_()  # planted\n"
    "h = h + space[:8]",
    # These go wrong only in the backward pass.
    "side = (h.float() - h.detach() + spoiled(0, {r}, {c})).relu() + 0\n"
    "side = side.sqrt()  # planted\nh = h + side",
    "side = h.float() - h.detach() + spoiled(0, {r}, {c})\nside = side.sqrt()  # planted\n"
    "h = h + side",
    "side = h.float() - h.detach() + spoiled(-1, {r}, {c})\nroots = side.sqrt()  # planted\n"
    "h = h + torch.where(side > 0, roots, 0)",
    "h = Halve.apply(h, spoiled(0, {r}, {c}))  # planted",
    "side = from_numpy(np.nan if faulty else 1, {r}, {c})  # planted data\nh = h + side",
    # A mask's Inf is meant, but a row of nothing else is not.
    "hidden = future | (spoiled(0, {r}, {c}) == 0).any(1, keepdim=True)\n"
    "scores = (h @ h.t() / 9).masked_fill(hidden, -torch.inf)\n"
    "scores = scores.softmax(-1)  # planted\nh = scores @ h",
]

UPDATES = [
    "optimiser = torch.optim.SGD(parameters, 0.01)",
    "optimiser = torch.optim.SGD(parameters, 0.01, momentum=0.9, foreach=True)",
    "optimiser = torch.optim.Adam(parameters, 0.01)",
    "optimiser = torch.optim.AdamW(parameters, 0.01, foreach=True)",
]
MISTAKES_IN_AN_UPDATE = [
    "side = spoiled(0, {r}, {c})[{r}]\nbias.data.div_(side)  # planted",
    "side = spoiled(-1, {r}, {c})[{r}]\nside = side.sqrt()  # planted\nbias.data.mul_(side)",
]

_PROGRAM = """\
{update}
scaler = torch.amp.GradScaler(device, 2.0**{scale}, 2, 2**-6, enabled={scales} and may_scale)
for step in range(4):
    faulty = is_planted and step >= {first_bad_step}
    h = F.linear(torch.randn(8, 6, device=device), weights[0], bias)
    with torch.autocast(device, {dtype}, enabled={casts}):
{blocks}
    loss = h.float().square().mean()
    optimiser.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimiser)
    scaler.update()
{after_update}
    observe(loss)
"""


def program(seed):
    """Its source. programs/generated_nans.py has the names that it uses."""
    choices = random.Random(seed)

    def filled(block):
        numbers = {"w": choices.randrange(3), "r": choices.randrange(1, 8)}
        return block.format(**numbers, c=choices.randrange(6))

    blocks = choices.choices(ORDINARY, k=choices.randint(2, 6))
    blocks += choices.choices(HARMLESS, k=choices.randint(1, 3))
    after_update = ""
    if seed % 2:
        mistake = choices.choice(MISTAKES + MISTAKES_IN_AN_UPDATE)
        if mistake in MISTAKES:
            blocks.append(mistake)
        else:
            after_update = filled(mistake)
    choices.shuffle(blocks)
    dtype = choices.choice([None, None, "torch.bfloat16", "torch.float16"])
    return _PROGRAM.format(
        update=choices.choice(UPDATES),
        scale=choices.choice([8, 16, 24]),
        scales=dtype == "torch.float16" or choices.random() < 0.1,
        first_bad_step=choices.randrange(4),
        dtype=dtype,
        casts=bool(dtype),
        blocks=textwrap.indent("\n".join(map(filled, blocks)), " " * 8),
        after_update=textwrap.indent(after_update, " " * 4),
    )
