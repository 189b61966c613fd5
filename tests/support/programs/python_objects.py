"""Reads this process's own objects from their bytes, and compares them with what Python gives.

It needs only the standard library, so that it can check any release of Python.
"""

import collections
import ctypes
import dataclasses
import dis
import functools
import os
import random
import sys
import time
import types
import weakref

sys.path.insert(0, sys.argv[1])

from gdb_torch.cpython import pycontainers, pyframes, pypaths, pysearch
from gdb_torch.cpython.pyclasses import NeedsCode
from gdb_torch.cpython.pycode import PyCode
from gdb_torch.cpython.pyframes import PyFrames
from gdb_torch.cpython.pyobjects import PyObjects
from gdb_torch.errors import Error, Unavailable
from gdb_torch.system.deadline import Deadline
from gdb_torch.tensors.objects import Objects

MEMORY = os.open("/proc/self/mem", os.O_RDONLY)


def read(address, size):
    try:
        content = os.pread(MEMORY, size, address)
    except (OSError, OverflowError):
        content = b""
    if len(content) != size:
        raise Unavailable(f"cannot read {address:#x}")
    return content


def reader():
    return PyObjects(Objects(read), max(sys.version_info[:2], (3, 10)))


def follow(root, text):
    follower = pypaths.Follower(reader(), pypaths.Program(None, None, None))
    return follower.follow(id(root), pypaths.parse(text)).address


class Leaf:
    pass


class Slotted:
    __slots__ = ("a", "b", "unset")


class SlottedWithDict(Slotted):
    pass


@dataclasses.dataclass
class Record:
    a: object
    b: object


class TupleWithDict(tuple):
    pass


class ListWithDict(list):
    pass


class AttributeDict(dict):
    __getattr__ = dict.__getitem__


Pair = collections.namedtuple("Pair", "a b")


def with_attributes(instance, a, b):
    instance.b, instance.a = b, a
    return instance, ".a", ".b"


def plain(rng, a, b):
    """Instances share their class's keys until they have too many, or their dict is asked for."""
    kind = rng.choice([Leaf, type("Fresh", (), {"a": None})])
    instance = kind()
    for number in range(rng.choice([0, 0, 3, 40, 300])):
        setattr(instance, f"filler{number}", number)
    made = with_attributes(instance, a, b)
    if rng.random() < 0.3:
        vars(instance)
    if rng.random() < 0.3:
        instance.gone = 1
        del instance.gone
    if rng.random() < 0.2:
        instance.__dict__ = dict(vars(instance))
    return made


def in_dict(rng, a, b):
    kind = rng.choice([dict, collections.OrderedDict, collections.UserDict])
    keys = rng.sample(["ids", "a b]", "é", "猫", 3, -7, 1 << 40, 2.5, None, (1, "x")], 2)
    made = kind((str(number), number) for number in range(rng.choice([0, 9, 200])))
    made.update({"gone": 1, keys[0]: a, keys[1]: b})
    del made["gone"]
    return made, f"[{keys[0]!r}]", f"[{keys[1]!r}]"


def in_sequence(rng, a, b):
    before = rng.choice([0, 1, 70, 200])
    items = [*range(before), a, b]
    rotated = collections.deque([*range(50), *items], maxlen=len(items))
    made = rng.choice([items, tuple(items), rotated, ListWithDict(items)])
    return made, f"[{before}]", "[-1]"


MAKERS = [
    *(plain, plain, plain, in_dict, in_dict, in_sequence, in_sequence),
    lambda _, a, b: with_attributes(Slotted(), a, b),
    lambda _, a, b: with_attributes(SlottedWithDict(), a, b),
    lambda _, a, b: with_attributes(TupleWithDict(range(3)), a, b),
    lambda _, a, b: with_attributes(ListWithDict(), a, b),
    lambda _, a, b: with_attributes(types.SimpleNamespace(), a, b),
    lambda _, a, b: with_attributes(types.ModuleType("module"), a, b),
    lambda _, a, b: with_attributes(ValueError(), a, b),
    lambda _, a, b: with_attributes(lambda: None, a, b),
    lambda _, a, b: (Record(a, b), ".a", '.__dict__["b"]'),
    lambda _, a, b: (vars(Record(a, b)), '["a"]', '["b"]'),
    lambda _, a, b: (Pair(a, b), ".a", "[1]"),
    lambda _, a, b: (AttributeDict(a=a, b=b), ".a", '["b"]'),
    lambda _, a, b: (type("Derived", (type("Base", (), {"a": a}),), {"b": b}), ".a", ".b"),
    lambda _, a, b: (type("Derived", (type("Base", (), {"a": a}),), {"b": b})(), ".a", ".b"),
]


def tree(rng, depth):
    """An object, and the paths to its leaves."""
    if not depth:
        return Leaf(), [""]
    (a, paths_in_a), (b, paths_in_b) = tree(rng, depth - 1), tree(rng, depth - 1)
    made, to_a, to_b = rng.choice(MAKERS)(rng, a, b)
    is_class_attribute = isinstance(made, type) or type(made).__name__ == "Derived"
    if is_class_attribute and types.FunctionType in (type(a), type(b)):  # It would be a method.
        return tree(rng, depth)
    return made, [to_a + path for path in paths_in_a] + [to_b + path for path in paths_in_b]


def check_paths():
    for seed in range(60):
        root, paths = tree(random.Random(seed), 3)
        # Python is asked afterwards, because asking may change how an object is stored.
        found = [follow(root, f"root{path}") for path in paths]
        for path, address in zip(paths, found):
            assert address == id(eval(f"root{path}", {"root": root})), (seed, path)
    assert follow(now := time.gmtime(), "now.tm_year") == id(now.tm_year)


class Computed:
    shadowed = property(lambda self: 1)
    cached = functools.cached_property(lambda self: Leaf())

    def method(self):
        pass

    def __getattr__(self, name):
        return 1

    def __getitem__(self, key):
        return 1


class Intercepted:
    def __getattribute__(self, name):
        return 1


class OwnItems(dict):
    def __getitem__(self, key):
        return 1


def check_refusals():
    computed, intercepted, leaf = Computed(), Intercepted(), with_attributes(Leaf(), 1, 2)[0]
    vars(computed)["shadowed"] = intercepted.a = Leaf()
    needing_code = [
        *((computed, step) for step in (".shadowed", ".cached", ".method", ".other", "[0]")),
        (intercepted, ".a"),
        (OwnItems(a=leaf), '["a"]'),
        (AttributeDict(values=leaf), ".values"),
        (weakref.proxy(leaf), ".a"),
        ([leaf], "[::2]"),
    ]
    missing = [(Slotted(), ".unset"), (leaf, ".c"), ([leaf], "[1]"), ({1: leaf}, '["1"]')]
    for cases, wanted in ((needing_code, NeedsCode), (missing, Error)):
        for root, step in cases:
            try:
                follow(root, f"root{step}")
            except Error as error:
                assert type(error) is wanted, (step, error)
            else:
                raise AssertionError(step)
    assert id(computed.cached) == follow(computed, "computed.cached")


def check_order_and_sets():
    ordered = collections.OrderedDict((name, Leaf()) for name in "abc")
    ordered.move_to_end("a")
    pairs = [(id(key), id(value)) for key, value in ordered.items()]
    assert pycontainers.pairs_in_order(reader(), id(ordered)) == pairs
    for text in map(type("Text", (str,), {}), ("plain", "é", "→", "😀")):
        assert reader().text(id(text)) == text
    items = {Leaf() for _ in range(50)}
    items.pop()
    assert sorted(pycontainers.set_items(reader(), id(items))) == sorted(map(id, items))


def check_search_ends():
    cycle = [tree(random.Random(seed), 3)[0] for seed in range(5)]
    cycle.append(cycle)
    deadline = Deadline(60)
    places = [pysearch.Place(id(cycle), "cycle", "")]
    assert not list(pysearch.Search(reader(), deadline).tensors(places))
    assert not deadline.was_reached


def check_frames():
    def fail(argument):
        local = Leaf()
        raise ValueError(local, argument)

    objects = reader()
    frames = PyFrames(objects.memory, objects)
    try:
        fail(Leaf())
    except ValueError as error:
        inner, _outer = frames.traceback(id(error.__traceback__))
        assert inner.frame.function == "fail"
        assert frames.locals_of(inner.frame) == dict(
            zip(("local", "argument"), map(id, error.args))
        )
        line = inner.line
        if line < 0:
            code = PyCode(objects.memory, objects, sys.version_info[1])
            line = code.place(inner.code, inner.offset).line
        assert line == error.__traceback__.tb_next.tb_lineno


def check_lines():
    """Every instruction of some long functions, and this frame as the agent would record it."""
    objects, minor = reader(), sys.version_info[1]
    lines = PyCode(objects.memory, objects, minor)
    for function in (dataclasses._process_class, collections.namedtuple, random.Random.sample):
        code = function.__code__
        for offset, line in dis.findlinestarts(code):
            assert line is None or lines.place(id(code), offset).line == line, (code, offset)
    ctypes.pythonapi.PyThreadState_Get.restype = ctypes.c_void_p
    *to_frame, _, code_at, position_at = pyframes.running_offsets(minor)
    frame = ctypes.pythonapi.PyThreadState_Get()
    for offset in to_frame:
        if offset >= 0:  # A Python function here would be the newest frame itself.
            frame = int.from_bytes(os.pread(MEMORY, 8, frame + offset), "little")
    position, line = objects.memory.pointer(frame + position_at), sys._getframe().f_lineno
    place = lines.place_of_frame(objects.memory.pointer(frame + code_at) & ~3, position)
    assert (place.function, place.line) == ("check_lines", line), place


check_lines()
check_paths()
check_refusals()
check_order_and_sets()
check_search_ends()
check_frames()
print("ok")
