"""Silent mistakes with CUDA graphs, which the program itself warns of."""
