"""The result is masked, but its gradient is not. Run it with --check nan."""

import torch

depths = torch.tensor([1.0, 4.0, -1.0, 9.0], requires_grad=True)
loss = torch.where(depths > 0, depths.sqrt(), 0).sum()
loss.backward()
print(depths.grad.sum().item())
