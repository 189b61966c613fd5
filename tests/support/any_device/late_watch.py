"""A late watch still saves a bad input as it was, and keeps a bad gradient from the weights."""

import pytest
import torch
from safetensors.torch import load_file

import gdb_torch


def train(tiny, device, folder, spoil):
    """Returns the error, and the weights as they then were."""
    scene = tiny.scenes.healthy(device, count=20, width=32, height=32)
    logits = torch.zeros(20, 1, device=device, requires_grad=True)
    optimiser = torch.optim.SGD([logits], 0.1)
    with pytest.raises(gdb_torch.BadCall) as raised, gdb_torch.watch(folder, late=True):
        for step in range(1, 20):
            scales, factor = spoil(scene.scales.clone()) if step == 15 else (scene.scales, 1)
            image = tiny.render(scene._replace(opacity=logits.sigmoid(), scales=scales))
            optimiser.zero_grad()
            (image.mean() * factor).backward()
            optimiser.step()
    return raised.value, logits


class LateWatchTests:
    def test_a_bad_input_is_saved_as_it_was(self, tiny, device, tmp_path):
        def spoil(scales):
            scales[7] = torch.inf
            return scales, 1

        error, logits = train(tiny, device, tmp_path, spoil)
        assert (error.call, error.backward) == (15, False) and "has bad inputs" in str(error)
        assert load_file(error.snapshot)["scales"][7].isinf().all() and logits.isfinite().all()

    def test_a_bad_gradient_is_kept_from_the_weights(self, tiny, device, tmp_path):
        error, logits = train(tiny, device, tmp_path, lambda scales: (scales, torch.nan))
        assert (error.call, error.backward) == (15, True) and logits.isfinite().all()
