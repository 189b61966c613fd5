"""A tokenizer has gained a padding token, but the embedding has not gained a row for it."""

import torch

PADDING = 1000

embed = torch.nn.Embedding(1000, 64)
tokens = torch.arange(512).reshape(8, 64)
tokens[5, 60:] = PADDING
vectors = embed(tokens)
