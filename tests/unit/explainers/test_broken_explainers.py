"""One explainer's bug costs only its own findings."""

import sys

import pytest
import torch

from gdb_torch import explainers
from tests.support.operator_calls import DEVICE_ASSERT, aten, call_of, findings_for


@pytest.mark.parametrize("source", ["1 / 0", "def explain(evidence, read):\n    yield 1 / 0"])
def test_the_others_still_give_the_cause(source, tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text(source)
    monkeypatch.setattr(explainers, "__path__", [str(tmp_path), *explainers.__path__])
    monkeypatch.delenv("GDB_TORCH_STRICT")
    call = call_of(aten.embedding.default, torch.ones(5, 2), torch.tensor([0, 9]))
    try:
        found = {finding.rule: finding for finding in findings_for(DEVICE_ASSERT, call)}
    finally:
        sys.modules.pop(f"{explainers.__name__}.broken", None)
    assert found["index-out-of-range"].value == 9
    assert "ZeroDivisionError" in found["explainer-failed"].message
