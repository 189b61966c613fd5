"""Passes the extension a tensor that it cannot read."""

import numpy as np
import torch  # It loads the libraries that the extension needs, so it comes first.

# isort: split
import rownorm

samples = torch.from_numpy(np.array([[3.0, 4.0], [1.0, 0.0]]))
print(rownorm.normalize_rows(samples))
