"""The C++ helper, and the tensors that need a call to be shown."""

import shutil
import sys

import pytest

from gdb_torch.build import helper
from gdb_torch.system import paths
from gdb_torch.target.probes import describe
from gdb_torch.tensors import layout
from tests.support.compiling import built, torch_libraries
from tests.support.debugger import Debugger, Session
from tests.support.environment import GDB_TORCH
from tests.support.processes import succeed

COMPOSITE = [
    "torch.eye(3).to_sparse()",
    "torch.rand(40, 40, 2).double().to_sparse(2).requires_grad_()",
    "torch.zeros(2, 2).to_sparse()",
    "torch.eye(3, dtype=torch.int32).to_sparse_csr()",
    "torch.eye(3).to_sparse_csc()",
    "torch.eye(4).to_sparse_bsr((2, 2))",
    "torch.quantize_per_tensor(torch.rand(300, 300), 0.01, 3, torch.quint8)",
    "torch.quantize_per_channel(torch.rand(2, 2), torch.tensor([.1, .2]), torch.tensor([1, 2]), 0, torch.qint8)",  # noqa: E501
    "torch.nested.nested_tensor([torch.ones(2, 2, 1), torch.zeros(1, 2, 3)])",
    "torch.ones(2).to_mkldnn()",
]
LAYOUT = "__import__('gdb_torch').debugger.inferior.layouts.current()"
SUBCLASS = """
class Wrapper(torch.Tensor):
    def __new__(cls):
        return torch.Tensor._make_wrapper_subclass(cls, (2,))
    def __repr__(self):
        return "Wrapper(of something)"
    @classmethod
    def __torch_dispatch__(cls, *arguments):
        raise NotImplementedError
"""
# The main thread takes the GIL and keeps it, while another thread stops.
GIL_ELSEWHERE = """
libc = ctypes.PyDLL(None)
addresses = (ctypes.c_void_p * 1)(t._cdata)
thread = ctypes.c_ulong()
libc.pthread_create(ctypes.byref(thread), None, probe.show_borrowed, addresses)
libc.pthread_join(thread, None)
"""


@pytest.fixture(scope="module")
def helped(tmp_path_factory, probe_objects):
    """A session whose probe carries the helper, linked as harshly as a release build."""
    recipe = helper.recipe(
        [shutil.which("c++")], describe.for_building(), paths.writable_cache("toolchains")
    )
    objects = [*probe_objects, helper.compiled(recipe)]
    library = built("helped.so", "-shared", "-Wl,--gc-sections", *objects, *torch_libraries())
    with Session(tmp_path_factory.mktemp("helped"), library) as session:
        session.library = library
        yield session


def test_the_record_is_exact_and_preferred(helped):
    helped.start("show(torch.ones(1))")
    code = f"l = {LAYOUT}; print((l.source, l.offsets, l.keys, l.dtypes))"
    measured = layout.parse(succeed(*GDB_TORCH, "calibrate", "--python", sys.executable), "")
    expected = ("the helper's record", measured.offsets, measured.keys, measured.dtypes)
    assert helped(f"python {code}") == str(expected)


def test_the_record_is_in_a_core_file(helped, tmp_path):
    helped.start("show(torch.ones(1))")
    helped(f"gcore {tmp_path}/core")
    with Debugger(sys.executable, tmp_path / "core") as gdb:
        gdb("up")
        assert gdb.repr("t") == "tensor([1.])"
        source = gdb(f"python print({LAYOUT}.source)")
        assert source == "the helper's record"
    (tmp_path / "core").unlink()


def test_the_overloads_resolve_and_change_nothing(helped):
    helped.start("t = torch.tensor([3., 4.]); call('forms', t); record([t.tolist(), t._version])")

    def text(expression):
        return helped(f'printf "%s\\n", gdb_torch::tensor_repr({expression})')

    header = "x/2gx impl"  # The vtable and the reference counts.
    before = helped(header)
    for expression in ("reference", "rvalue", "value", "pointer", "base", "&base", "some", "impl"):
        assert text(expression).split()[:2] == ["3", "4"], expression
    assert [*map(text, ("none", "moved", "null"))] == [
        "nullopt",
        "undefined tensor",
        "null pointer",
    ]
    assert helped(header) == before
    assert helped.repr("rvalue") == helped.repr("value") == "tensor([3., 4.])"
    helped.finish()
    assert helped.recorded() == [[3, 4], 0]


def test_the_helper_reports_rather_than_throws(helped):
    helped.start(f"{SUBCLASS}\nshow(Wrapper(), torch.rand(99, 99))")
    assert "unavailable: a subclass needs Python" in helped("print gdb_torch::tensor_repr(t)")
    assert "first corner of a tensor of sizes [99, 99]" in helped(
        "print gdb_torch::tensor_repr(all[1])"
    )


@pytest.mark.parametrize("expression", COMPOSITE)
def test_composite_tensors_with_the_gil_held_elsewhere(helped, expression):
    helped.start(f"t = {expression}; record(repr(t))\n{GIL_ELSEWHERE}")
    assert helped("torch-tensor-repr t") == (
        f"gdb-torch: called gdb_torch_impl_parts in the process\n"
        f"Python-level repr of t:\n{helped.recorded()}"
    )


def test_two_libraries_with_the_helper(helped, tmp_path):
    twin = shutil.copy(helped.library, tmp_path / "twin.so")
    helped.start(
        f"ctypes.CDLL({str(twin)!r}, ctypes.RTLD_GLOBAL);"
        "t = torch.eye(2).to_sparse(); record(repr(t)); show(t)"
    )
    assert helped.repr("t") == helped.recorded()
    assert "Sparse" in helped("print gdb_torch::tensor_repr(t)")


@pytest.mark.parametrize("expression", [COMPOSITE[0], COMPOSITE[6], COMPOSITE[8], "Wrapper()"])
def test_without_the_helper_the_wheels_function_serves(gdb, expression):
    gdb.start(f"{SUBCLASS}\nt = {expression}; record(repr(t)); show(t)")
    frame = gdb("frame")
    assert gdb("torch-tensor-repr t").startswith("gdb-torch: called torch::gdb::tensor_repr")
    assert gdb.repr("t") == gdb.recorded()
    assert gdb("frame") == frame
    gdb("set torch may-call off")
    assert gdb("torch-tensor-repr t").endswith('which "may-call off" forbids')


def test_the_wheels_function_is_not_left_to_wait_for_the_gil(gdb):
    gdb.start(f"t = torch.eye(2).to_sparse()\n{GIL_ELSEWHERE}")
    assert gdb("torch-tensor-repr t").endswith("while thread 1 holds the GIL")


def test_fake_and_batched_tensors(gdb):
    gdb.start("""
        from torch._subclasses.fake_tensor import FakeTensorMode
        t = FakeTensorMode().from_tensor(torch.ones(2))
        record(repr(t))
        show(t)
        torch.vmap(lambda row: (show(row), row)[1])(torch.ones(2, 3))
    """)
    assert gdb.repr("t") == gdb.recorded()
    gdb.resume()
    assert gdb.print("t").startswith("Tensor (batched) float32 cpu <values unavailable")
