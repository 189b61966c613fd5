"""Makes small training programs from seeds, and judges what the memory check says of each.

Usage: python -m tests.support.programs.generated_memory LIBRARY FIRST_SEED COUNT

A program has a few branches. In each, an extension leaves some rows of a matrix unwritten, steps
that work row by row follow, and the rows are then masked or dropped. Harmless NaN is made on the
way. Half of the programs have one mistake, such as a branch whose rows are not dropped.
"""

import io
import json
import math
import pickle
import random
import sys
from collections import Counter

import torch

from tests.support.checked_forks import CheckedForks

ops = torch.ops.careless
NAN = float("nan")
PLANTS = (*["unwritten"] * 7, "overrun", "overrun", "shared", "dangling", "changed input")
PLANTS += ("read outside", "use after free", "update outside", "update outside")
PLANTS += ("tally outside", "tally of garbage")
TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int32, torch.int64)
UPDATES = ("add", "multiply", "fmax", "fmin")


class Rows(torch.autograd.Function):
    """`forward` and `backward` each leave the rows of their range unwritten."""

    @staticmethod
    def forward(context, x, ahead, back):
        context.back = back
        return ops.rows(x, *ahead)

    @staticmethod
    def backward(context, gradient):
        return ops.rows(gradient, *context.back), None, None


def in_place(x, name, *arguments):
    return getattr(x.clone(), name)(*arguments)


def under_autocast(x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return torch.nn.functional.linear(x, torch.rand(x.shape[1], x.shape[1]) + 1).float()


def through_a_buffer(x):
    buffer = torch.zeros(len(x) + 2, x.shape[1])
    buffer[1:-1] = x
    return buffer[1:-1]


# Each row of a result depends on that row of the input, and on no other.
STEPS = (
    lambda x: x * 2 + 1,
    lambda x: x.tanh(),
    lambda x: x.sigmoid().log(),
    lambda x: x.relu(),
    lambda x: x.clamp(-2, 2).exp(),
    lambda x: x / (torch.rand(x.shape[1]) + 1),
    lambda x: x.t().contiguous().t(),
    lambda x: x.reshape(-1).view(x.shape),
    lambda x: x.flip(1),
    lambda x: x.half().float(),
    lambda x: (x.bfloat16() * 2).float(),
    lambda x: x.double().sin().float(),
    lambda x: x.softmax(1),
    lambda x: x - x.mean(1, keepdim=True),
    lambda x: x @ (torch.rand(x.shape[1], x.shape[1]) + 1),
    lambda x: torch.nn.functional.layer_norm(x, x.shape[1:]),
    lambda x: torch.cat([x, x], 1)[:, 1 : 1 + x.shape[1]],
    lambda x: in_place(x, "mul_", 3),
    lambda x: in_place(x, "add_", torch.ones(x.shape[1])),
    lambda x: ops.with_scratch(x.detach(), torch.empty(9)) + x,
    lambda x: (x > 0).float(),
    under_autocast,
    through_a_buffer,
)
# These make NaN of their own in rows that were written. None multiplies by zero, which would
# take a planted mistake out of a mask.
HARMLESS_NAN = (
    lambda x: (-x.abs() - 1).sqrt(),
    lambda x: in_place(-x.abs() - 1, "log_"),
    lambda x: (x.abs() + 2).acos(),
    lambda x: x + NAN,
    lambda x: x * math.inf - math.inf,
    lambda x: x + torch.full_like(x, NAN)[:1],
    lambda x: torch.cat([x[:, 1:], torch.full((len(x), 1), NAN)], 1),
    lambda x: (x.bfloat16().abs() * -1 - 1).sqrt().float(),
)


def assigned(x, kept):
    x = x.clone()
    x[~kept] = 0
    return x


# Each leaves nothing of the rows that are not kept.
MASKS = (
    lambda x, kept: x[kept],
    lambda x, kept: x[kept.nonzero()[:, 0]],
    lambda x, kept: x.index_select(0, kept.nonzero()[:, 0]),
    lambda x, kept: x[: int((~kept).nonzero()[0])],
    lambda x, kept: torch.where(kept[:, None], x, torch.zeros(())),
    lambda x, kept: x.masked_fill(~kept[:, None], 0),
    lambda x, kept: in_place(x, "masked_fill_", ~kept[:, None], NAN),
    lambda x, kept: ((x > 0) & kept[:, None]).float(),
    lambda x, kept: (x < 1).float() * kept[:, None],
    lambda x, kept: torch.from_numpy(x.numpy()[kept.numpy()]),
    assigned,
)
# Each depends on every element.
EXITS = (
    lambda x: x.sum().item(),
    lambda x: x.mean().tolist(),
    lambda x: torch.from_numpy(x.numpy()).sum().item(),
    lambda x: x.argmax().item(),
    lambda x: x.argmax(1).tolist(),
    lambda x: (x > 0.5).sum().item(),
    lambda x: x.long().sum().item(),
    lambda x: torch.ones(x.shape)[x < 0.5].sum().item(),
    lambda x: torch.equal(x, torch.ones(x.shape)),
    lambda x: torch.save({"x": x.clone()}, io.BytesIO()),
    lambda x: pickle.dumps(x),
)


class Program:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.plant = self.random.choice(PLANTS) if seed % 2 else None
        self.height, self.width = self.random.randint(8, 40), self.random.randint(2, 9)
        # The branches have gaps at different rows, so a gap's place tells whose it is.
        firsts = self.random.sample(range(1, self.height - 2), self.random.randint(1, 3))
        self.gaps = [(first, first + self.random.randint(1, 2)) for first in firsts]
        self.culprit = self.random.randrange(len(self.gaps))
        self.is_in_backward = self.random.random() < 0.2
        self.count = self.random.randint(2, 60)
        self.index = self.count + self.random.choice([0, 1, 3, 70])
        if self.plant == "overrun" and self.random.random() < 0.5:
            self.index = -self.random.choice([1, 30, 100, 900, 3000])
        if self.plant == "read outside" and self.random.random() < 0.5:
            self.index = -self.random.choice([1, 2, 30, 100])
        if self.plant == "update outside" and self.random.random() < 0.5:
            self.index = -self.random.choice([1, 2, 30, 200])
        self.dtype = self.random.choice(TYPES)
        self.bad_step = self.random.randrange(2)

    def is_right_cause(self, outcome):
        found = outcome["kind"], outcome.get("offset"), outcome.get("size")
        if self.plant == "unwritten":
            first, stop = self.gaps[self.culprit]
            wanted = ("unwritten", 4 * first * self.width, 4 * self.height * self.width)
            return found == wanted and outcome["amount"] == (stop - first) * self.width
        if self.plant in ("overrun", "shared"):
            is_write = found[0] in ("fault", "write outside", "write past shared memory")
            return is_write and found[1:] == (4 * self.index, 4 * self.count)
        if self.plant in ("update outside", "tally outside", "tally of garbage"):
            return self.is_right_about_a_sum(outcome)
        if self.plant == "read outside":
            is_read = found[0] in ("fault", "read outside")
            return is_read and found[1:] == (4 * self.index, 4 * self.count)
        if self.plant == "use after free":
            return found == ("fault in freed memory", 0, 4 * self.count)
        if self.plant == "dangling":
            return found[0] in ("result in freed memory", "result on the stack")
        return found == ("changed input", 0, 4 * self.count)

    def is_right_about_a_sum(self, outcome):
        width = torch.zeros(0, dtype=self.dtype).element_size()
        kind, amount = outcome["kind"], outcome.get("amount")
        place = outcome.get("offset"), outcome.get("size")
        if self.plant == "tally of garbage":
            return (kind, amount, place) == ("unwritten", self.count, (0, width * self.count))
        index = self.index if self.plant == "update outside" else self.count
        is_write = kind == "fault" or (kind, amount) == ("write outside", width)
        return is_write and place == (width * index, width * self.count)

    def run(self):
        torch.manual_seed(self.seed)
        weight = torch.randn(self.height, self.width, requires_grad=True)
        for step in range(2):
            plant = self.plant if step == self.bad_step else None
            self.call_other_extensions(plant)
            self.accumulate(plant)
            self.train(weight, plant == "unwritten")
            with torch.no_grad():
                weight -= 0.01 * weight.grad.nan_to_num(0, 0, 0).clamp(-1, 1)
            weight.grad = None

    def call_other_extensions(self, plant):
        x = torch.ones(self.count)
        if plant == "shared" or (self.random.random() < 0.1 and not plant):
            x.share_memory_()
        elif self.random.random() < 0.2 and not plant:
            x = torch.from_numpy(x.numpy().copy())
        ops.poke(x, self.index if plant in ("overrun", "shared") else self.count - 1)
        ops.peek(x, self.index if plant == "read outside" else 0).item()
        ops.remember(x.clone() if plant == "use after free" else x)
        ops.recall()
        if plant == "changed input":
            ops.scribble(x)
        kinds = ["static", "input", "mapped", "leaked"]
        if plant == "dangling":
            kinds = ["vector", "stack", "tensor", "malloc", "unmapped"]
        ops.borrow(x, self.random.choice(kinds), self.count).sum().item()

    def accumulate(self, plant):
        bins = torch.ones(self.count, dtype=self.dtype)
        index = self.index if plant == "update outside" else self.count - 1
        ops.update(bins, index, self.random.choice(UPDATES))
        count = self.count + 1 if plant == "tally outside" else self.count
        ops.tally(bins, count, plant != "tally of garbage").sum().item()

    def train(self, weight, is_planted):
        choose = self.random.choice
        trained = self.random.randrange(len(self.gaps))
        spoils_gradient = is_planted and self.is_in_backward
        branches, masks = [], []
        for number, gap in enumerate(self.gaps):
            # A backward pass through unwritten rows multiplies them by zero, which is a mistake.
            x = Rows.apply(weight.detach(), gap, None)
            for _ in range(self.random.randint(0, 4)):
                x = choose(STEPS)(x)
            if self.random.random() < 0.4:
                x = choose(HARMLESS_NAN)(x)
            kept = torch.ones(self.height, dtype=torch.bool)
            kept[slice(*gap)] = False
            if is_planted and not spoils_gradient and number == self.culprit:
                kept = None
            branches.append(x)
            masks.append(kept)
        if self.random.random() < 0.5:  # The gaps then share one tensor for a while.
            branches = choose(STEPS)(torch.cat(branches)).split(self.height)
        parts = [x if kept is None else choose(MASKS)(x, kept) for x, kept in zip(branches, masks)]
        merged = torch.cat(parts)
        loss = Rows.apply(weight, self.gaps[trained], (0, 0))
        loss = loss[: self.gaps[trained][0]].square().mean()
        if spoils_gradient:
            loss = loss + Rows.apply(weight, (0, 0), self.gaps[self.culprit]).tanh().sum()
        if self.random.random() < 0.3:
            loss = loss + merged.mean()
        else:
            choose(EXITS)(merged)
        loss.backward()


def verdict_on(program, outcome):
    if outcome["kind"] is None:
        is_doubted = any("unwritten" in line for line in outcome["summary"])
        if program.plant == "read outside":
            is_guessed = any("guess: careless::peek" in line for line in outcome["summary"])
            return "guessed" if is_guessed else "false all-clear"
        if program.plant == "tally of garbage":  # Arithmetic in 16 bits loses a NaN's own bits.
            is_guessed = any("guess: careless::tally" in line for line in outcome["summary"])
            return "guessed" if is_guessed else "false all-clear"
        if program.plant:
            return "counted" if is_doubted and program.plant == "unwritten" else "false all-clear"
        return "clear, with a count" if is_doubted else "clear"
    if not program.plant:
        return "false alarm"
    return "cause" if program.is_right_cause(outcome) else "wrong cause"


def main(library, first_seed, count):
    torch.ops.load_library(library)
    forks, verdicts, bad = CheckedForks(), Counter(), {}
    for seed in range(int(first_seed), int(first_seed) + int(count)):
        program = Program(seed)
        outcome = forks.outcome_of(program.run)
        verdict = verdict_on(program, outcome)
        verdicts[verdict] += 1
        if verdict.startswith(("false", "wrong")):
            bad[seed] = [verdict, program.plant, outcome]
    print(json.dumps({"verdicts": verdicts, "bad": bad}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
