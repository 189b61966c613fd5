"""Listens to Dynamo, and has the agent log each region that it compiles, with its graph.

Nothing is added to the graph, so Inductor generates the same code and finds it in the same caches.
"""

from __future__ import annotations

import ctypes
import functools
import json
import sys
from contextlib import contextmanager
from types import ModuleType
from typing import Any, Callable, Iterator

import torch

from ...agent import history_abi
from ...agent.operator_log import signature
from ...cpython.pycode import COMPILED_FUNCTION
from ...failures import calls
from ...formats.regions import Region
from ...system import log

_ATTRIBUTE = "_gdb_torch_notes"  # On Dynamo's OutputGraph, which lasts for one compilation.
_OLDEST = (2, 5)  # Until then, Dynamo did not trace into torch's own modules.

# Each is given a region's function as it is compiled, and returns what the program is to call.
wrappers: list[Callable[[Callable[..., Any], Region], Callable[..., Any]]] = []


class _Notes:
    def __init__(self) -> None:
        self.places: dict[Any, Any] = {}  # By each node.
        self.latest: tuple[Any, ...] = ()  # The latest node, with its arguments and keywords.
        self.signature = self.description = b""


@functools.lru_cache(maxsize=None)
def _say_unknown() -> None:
    print(
        f"gdb-torch: the internals of torch.compile in torch {torch.__version__} are not known, so "
        "a failure in compiled code is traced only as far as its kernel",
        file=sys.stderr,
        flush=True,
    )


def _shielded(listener: Callable[..., Any], *arguments: Any) -> Any:
    """Dynamo's classes change with each release, and no change may break a compilation."""
    try:
        return listener(*arguments)
    except Exception as error:
        log.logger.debug("a compiled region could not be described", exc_info=error)
        _say_unknown()
        return None


def _notes_of(output: Any) -> _Notes:
    notes: _Notes = vars(output).get(_ATTRIBUTE) or _Notes()
    setattr(output, _ATTRIBUTE, notes)
    return notes


def _note_place(tracer: Any, node: Any) -> None:
    from . import describing

    output = tracer.output_graph
    if node.op.startswith("call_"):
        notes = _notes_of(output)
        notes.places[node] = describing.place_of(node, output.current_tx)
        notes.latest = node, node.args, node.kwargs


def _describe(output: Any, graph: Any) -> None:
    from .. import torch_state  # Each optimiser imports Dynamo, but few programs compile.
    from . import describing

    notes = _notes_of(output)
    region = describing.region_of(output, graph, notes.places)
    description = {
        "region": region.to_json(),
        "context": torch_state.capture({}).to_json(),
        "libraries": sorted(torch.ops.loaded_libraries),
        "packages": describing.packages_behind(notes.places),
    }
    notes.signature = signature(calls.REGION, region.title)
    notes.description = json.dumps(description).encode()


@contextmanager
def _latest_node_restored(notes: _Notes, graph: Any) -> Iterator[None]:
    """From release 2.14, Dynamo erases a node that has raised an error."""
    node, arguments, keywords = notes.latest
    if not (node._erased and node.graph is graph):
        yield
        return
    restored = graph.create_node(node.op, node.target, arguments, keywords, "failing_call")
    notes.places[restored] = notes.places[node]
    try:
        yield
    finally:
        graph.erase_node(restored)


def _log_unfinished_graph(library: ctypes.PyDLL, error: BaseException) -> None:
    """Dynamo has met an error in the call that it has just added. That counts as a run too."""
    output = sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslator.current_tx().output
    notes, graph = _notes_of(output), output.root_tracer.graph
    with _latest_node_restored(notes, graph):
        _describe(output, graph)
    logged = library.gdb_torch_logged_region(lambda *_: None, notes.signature, notes.description)
    notes.description = b""
    logged(
        *(
            each.node.hint if isinstance(each, torch.SymInt) else each
            for each in output.example_inputs()
        )
    )
    history = history_abi.History.in_dll(library, history_abi.SYMBOL)
    setattr(error, calls.RUN_OF_AN_ERROR, history.run_count)


def _listen_to_errors(library: ctypes.PyDLL) -> None:
    error_class = sys.modules["torch._dynamo.exc"].TorchRuntimeError
    initialise = error_class.__init__

    def initialise_and_log(error: BaseException, *arguments: Any, **keywords: Any) -> None:
        initialise(error, *arguments, **keywords)
        with log.expected(Exception):  # It may be made where nothing is being traced.
            _log_unfinished_graph(library, error)

    error_class.__init__ = initialise_and_log


def _listen(library: ctypes.PyDLL, dynamo: ModuleType) -> None:
    if tuple(map(int, torch.__version__.split(".")[:2])) < _OLDEST:
        raise NotImplementedError
    create_node = dynamo.SubgraphTracer.create_node
    call_compiler = dynamo.OutputGraph.call_user_compiler
    install = dynamo.OutputGraph.install_global_unsafe

    @functools.wraps(create_node)
    def create_and_note(tracer: Any, *arguments: Any, **keywords: Any) -> Any:
        node = create_node(tracer, *arguments, **keywords)
        _shielded(_note_place, tracer, node)
        return node

    @functools.wraps(call_compiler)
    def describe_and_compile(output: Any, graph: Any, *arguments: Any, **keywords: Any) -> Any:
        _shielded(_describe, output, graph.graph)  # The compiler may change the graph.
        return call_compiler(output, graph, *arguments, **keywords)

    @functools.wraps(install)
    def install_logged(output: Any, name: str, value: Any) -> Any:
        notes = vars(output).pop(_ATTRIBUTE, None) if name.startswith(COMPILED_FUNCTION) else None
        if notes and notes.description:
            value = library.gdb_torch_logged_region(value, notes.signature, notes.description)
            for wrap in wrappers:
                value = wrap(value, Region.from_json(json.loads(notes.description)["region"]))
        return install(output, name, value)

    _listen_to_errors(library)
    dynamo.SubgraphTracer.create_node = create_and_note
    dynamo.OutputGraph.call_user_compiler = describe_and_compile
    dynamo.OutputGraph.install_global_unsafe = install_logged


def start(library: ctypes.PyDLL, dynamo: ModuleType) -> None:
    """`dynamo` is the module torch._dynamo.output_graph. Each optimiser imports that, so a release
    that is not known is mentioned only once something is compiled."""
    try:
        _listen(library, dynamo)
    except (AttributeError, KeyError, NotImplementedError):
        initialise = dynamo.OutputGraph.__init__

        @functools.wraps(initialise)
        def say_and_initialise(*arguments: Any, **keywords: Any) -> None:
            _say_unknown()
            initialise(*arguments, **keywords)

        dynamo.OutputGraph.__init__ = say_and_initialise
