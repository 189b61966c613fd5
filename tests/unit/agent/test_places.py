"""The places that a breakpoint may have, with no debugger."""

import dis
import inspect
import os
import random
import sys

import pytest
import torch

from gdb_torch.agent import places
from gdb_torch.cpython import pybreaks
from gdb_torch.errors import Error

SOURCE = '''\
class Net:
    @decorated
    def forward(self, x):
        """Its words."""
        try:
            y = f(
                x,
            )
        except Error:
            pass
        else:
            with open(x) as file:
                file.read()
class Other:
    def forward(self):
        return 1
model = Net(); teacher, _ = load() if model else ()
'''


@pytest.fixture
def around(tmp_path, monkeypatch):
    for folder in ("one", "two"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "twice.py").write_text(SOURCE)
    (tmp_path / "one/my net.py").write_text(SOURCE)
    (tmp_path / "train.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    return places.Surroundings.of_command([sys.executable, "train.py"], "")


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("train.py:7 if x > 1", "{}/train.py:6 if x > 1"),
        ("train.py:2", "{}/train.py:6"),
        ("train.py:9", "{}/train.py:9"),
        ("train.py:Other.forward", "{}/train.py:16"),
        ("two/twice.py:17", "{}/two/twice.py:17"),
        ("my net.py:17", "'{}/one/my net.py':17"),
        ("torch.ops.aten.add.Tensor", "aten::add.Tensor"),
        ("torch.linalg.svd", "aten::linalg_svd"),
        ("F.linear", "aten::linear"),
        ("model", "model.forward"),
        ("teacher", "teacher.forward"),
        ("model.blocks.1.fc", "model.blocks[1].fc"),
        ("torch.nn.Linear", "torch.nn.Linear"),
        ('model.heads["a"][-1]', 'model.heads["a"][-1]'),
        ("forward if P == 0 && x", "forward if P == 0 && x"),
        ("Rasterizer::forward if P == 0 && x", "Rasterizer::forward if P == 0 && x"),
        ("forward.cu:497", "forward.cu:497"),
        ("forward.cold", "forward.cold"),
    ],
)
def test_a_place_means_the_same_once_it_is_settled(around, tmp_path, given, wanted):
    settled, place = places.settled(given, around, has_agent=True)
    assert settled == wanted.format(tmp_path)
    assert places.settled(settled, around, has_agent=True) == (settled, place)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ("train.py:4", "line 4 of train.py has no code; line 5 is the next"),
        ("train.py:11", "line 11 of train.py has no code; line 12"),
        ("train.py:18", "train.py has 17 lines"),
        ("train.py", "it needs a line or a function"),
        ("train.py:forward", "several functions of that name: Net.forward, Other.forward"),
        ("train.py:absent", "has no function absent"),
        ("twice.py:1", "give more of its path"),
        ("aten::add.Tensr", "near matches: aten::add.Tensor"),
        ("model.blocks[i]", "only numbers and strings"),
    ],
)
def test_refusals(around, given, reason):
    with pytest.raises(Error, match=reason):
        places.settled(given, around, has_agent=True)


@pytest.mark.parametrize("name", ["F.unfold", "F.cross_entropy", "torch.norm"])
def test_a_function_that_torch_has_in_python_is_no_operator(around, name):
    function = eval(name, {"F": torch.nn.functional, "torch": torch})
    source, start = inspect.getsourcelines(function)
    place = places.settled(name, around, has_agent=True)[1]
    assert os.path.samefile(place.text, inspect.getsourcefile(function))
    assert start < place.first_line < start + len(source)


def test_each_line_that_python_runs_in_torchs_functions_has_a_statement():
    functions = [each for each in vars(torch.nn.init).values() if inspect.isfunction(each)]
    own = [each for each in functions if each.__code__.co_filename == torch.nn.init.__file__]
    for function in random.Random(0).sample(own, 6):
        lines = {line for _, line in dis.findlinestarts(function.__code__) if line}
        for line in sorted(lines)[1:]:
            assert line <= pybreaks.lines_of(torch.nn.init.__file__, str(line))[1] <= max(lines) + 1
