"""Trains a linear model on normalised features, until the loss turns NaN."""

import torch  # It loads the libraries that the extension needs, so it comes first.

# isort: split
import rownorm

torch.manual_seed(8)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for step in range(5):
    activations = torch.rand(64, 8) - 0.5
    features = activations.relu()
    loss = (model(rownorm.normalize_rows(features)) - 1).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f}", flush=True)
