"""The text of tensors whose elements are not simply in their storage. It takes a call."""

from __future__ import annotations

import json
import struct

import gdb

from ...errors import Unavailable
from ...tensors.composite import composite_repr
from ...tensors.tensor import Tensor
from ..gdbapi import output
from ..inferior import calls, frames, memory, symbols
from . import tensors

_HELPER = "gdb_torch_impl_parts"
_HELPER_KINDS = ("sparse", "quantized", "nested", "mkldnn")
# torch::gdb::tensor_repr takes a reference or, in older releases, a value: an address either way.
_REPR_BY_REFERENCE = "_ZN5torch3gdb11tensor_reprERKN2at6TensorE"
_REPR_BY_VALUE = "_ZN5torch3gdb11tensor_reprEN2at6TensorE"


def text_of(tensor: Tensor) -> str:
    """Python's repr of the tensor, from our C++ helper if it can give it, or else from torch."""
    helper = symbols.address_of(_HELPER)
    try:
        if helper and tensor.kind in _HELPER_KINDS and tensor.device != "meta":
            return _by_helper(tensor, helper)
        return _by_torch(tensor)
    except Unavailable as error:
        raise Unavailable(f"{tensor.problem}, and {error}") from None


def _string(address: int) -> str:
    return gdb.Value(address).cast(gdb.lookup_type("char").pointer()).string("utf-8", "replace")


def _by_helper(tensor: Tensor, helper: int) -> str:
    with calls.calling():
        output.note(f"called {_HELPER} in the process")
        answer = _string(calls.call(helper, tensor.address))
        try:
            if not answer.startswith("{"):
                raise Unavailable(f"the helper could not take it apart ({answer})")
            with memory.reader() as read:
                return composite_repr(tensor, json.loads(answer), tensors.at_impl, read)
        finally:
            calls.call(helper, 0)


def _by_torch(tensor: Tensor) -> str:
    calls.refuse_unsafe_stop()
    with frames.selection_kept():
        symbols.read([path for path in symbols.unread() if path.endswith("/libtorch_python.so")])
    function = symbols.address_of(_REPR_BY_REFERENCE) or symbols.address_of(_REPR_BY_VALUE)
    if function is None:
        raise Unavailable(
            'the program has neither torch\'s function for this nor the helper of "gdb-torch build"'
        )
    _refuse_if_gil_is_elsewhere()
    # Python code may hand over the GIL, or wait for OpenMP's threads.
    with calls.calling(others_run=True), calls.scratch(8) as handle:
        output.note("called torch::gdb::tensor_repr in the process, with its other threads running")
        gdb.selected_inferior().write_memory(handle, struct.pack("Q", tensor.address))
        result = calls.call(function, handle)
        if not result:
            raise Unavailable("Python's repr failed")
        text = _string(result)
        calls.call("free", result)
    return text


def _refuse_if_gil_is_elsewhere() -> None:
    """Refuse if another thread holds the GIL, because a call might wait for it for ever."""
    own = gdb.selected_thread()
    with frames.selection_kept():
        for thread in sorted(gdb.selected_inferior().threads(), key=lambda other: other != own):
            thread.switch()
            with calls.calling():
                holds_it = calls.call("PyGILState_Check", returns="int")
            if holds_it and thread == own:
                return
            if holds_it:
                raise Unavailable(f"Python cannot print it while thread {thread.num} holds the GIL")
