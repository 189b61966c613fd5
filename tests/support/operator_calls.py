"""Evidence about calls of torch's real operators, whose tensors are in the test's own memory."""

import os
import warnings

import torch

from gdb_torch import explainers
from gdb_torch.errors import Unavailable
from gdb_torch.failures.calls import Argument, Call
from gdb_torch.failures.evidence import Evidence
from gdb_torch.tensors import decode, layout, sparse
from gdb_torch.tensors.objects import Objects

aten = torch.ops.aten

DEVICE_ASSERT = ("cuda", "device assert", "Warp Assert")
ILLEGAL_ADDRESS = ("cuda", "CUDA exception", "Warp Illegal Address")
SEGFAULT = ("signal", "SIGSEGV", "Segmentation fault")
ARITHMETIC_FAULT = ("signal", "SIGFPE", "Arithmetic exception")
HEAP_DAMAGE = ("abort", "SIGABRT", "double free or corruption (out)")

_MEMORY = os.open("/proc/self/mem", os.O_RDONLY)


def read(space, address, size):
    try:
        return os.pread(_MEMORY, size, address)
    except (OSError, OverflowError):
        raise Unavailable(f"cannot read {address:#x}") from None


OBJECTS = Objects(lambda address, size: read("host", address, size))
LAYOUT = layout.shipped()[layout.release_of(torch.__version__)]


def decoded(tensor):
    return decode.decode(OBJECTS, LAYOUT, tensor._cdata)


def as_arguments(name, value):
    """The arguments that stand for one value: itself, its items, or itself and its parts."""
    if isinstance(value, list) and any(isinstance(item, torch.Tensor) for item in value):
        return [each for n, item in enumerate(value) for each in as_arguments(f"{name}[{n}]", item)]
    if not isinstance(value, torch.Tensor):
        return [Argument(name, value=value)]
    tensor = decoded(value)
    arguments = [Argument(name, tensor)]
    for part, stored in sparse.parts(OBJECTS, LAYOUT, tensor).items():
        arguments.append(Argument(f"{name}.{part}", stored))
    if sparse.is_coalesced(OBJECTS, LAYOUT, tensor):
        arguments.append(Argument(f"{name}.is_coalesced", value=True))
    return arguments


def call_of(operator, *values, **named):
    """The call of an overload, such as `aten.gather.default`. It keeps its tensors alive."""
    schema = operator._schema
    given = {**dict(zip((each.name for each in schema.arguments), values)), **named}
    call = Call(schema.name, overload=schema.overload_name)
    for each in schema.arguments:
        call.arguments += as_arguments(each.name, given.get(each.name, each.default_value))
    call.kept = given
    return call


def findings_for(failure, *calls, reader=read):
    """What all the explainers say if these calls, outermost first, end in that failure."""
    explanations = explainers.explain(Evidence(*failure, list(calls)), reader)
    return [finding for each in explanations.values() for finding in each.findings]


def attempt(operator, *values, **named):
    """Make the call. It returns the findings about its exception, or None if it raised none.

    After a call that succeeds, it checks that even a device assert would not be blamed on it.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            operator(*values, **named)
    except (RuntimeError, IndexError, ValueError) as error:
        failure = ("exception", "c10::Error", str(error))
        return findings_for(failure, call_of(operator, *values, **named))
    assert findings_for(DEVICE_ASSERT, call_of(operator, *values, **named)) == []
    return None


def message_of(operator, *values, **named):
    """The message of the one finding about a call that raises."""
    (finding,) = attempt(operator, *values, **named)
    assert (finding.severity, finding.operator) == ("error", operator._schema.name)
    return finding.message


def scrambled(chance, tensor):
    """The same elements, stored in another order and with gaps."""
    order = chance.sample(range(tensor.dim()), tensor.dim())
    stored = torch.stack([tensor.permute(order)] * 2, -1)[..., 1]
    return stored.permute([order.index(axis) for axis in range(tensor.dim())])


def mostly(chance, shape, usual, rare, dtype=torch.int64):
    """A tensor of values from `usual`, with a few from `rare` in about half of such tensors."""
    count = torch.Size(shape).numel()
    values = [chance.choice(usual) for _ in range(count)]
    for _ in range(chance.choice([0, 0, 1, 3])):
        values[chance.randrange(count)] = chance.choice(rare)
    return scrambled(chance, torch.tensor(values, dtype=dtype).reshape(shape))


def assert_blames(findings, field, tensor, is_refused):
    """The findings give just the elements that torch refuses, as `is_refused(value)` tells."""
    refused = {value for value in tensor.flatten().tolist() if is_refused(value)}
    bad = torch.isin(tensor, torch.tensor(list(refused), dtype=tensor.dtype)) | tensor.isnan()
    if not bad.any():
        assert findings is None
        return
    (finding,) = findings
    first = bad.nonzero()[0].tolist()
    assert (finding.field, finding.count, finding.index) == (field, bad.sum().item(), first)
    assert repr(finding.value) == repr(tensor[tuple(first)].item())


def raises(operator, *values):
    try:
        operator(*values)
    except (RuntimeError, IndexError, ValueError):
        return True
    return False
