"""The queries, as the debugger and the shell offer them. Standard library only."""

QUERIES = (
    ("--id", "tell one Gaussian's story, from its inputs to its gradients", "N"),
    ("--tile", "list a tile's Gaussians, front to back", "X,Y"),
    ("--pixel", "list a pixel's contributors, with their weights", "X,Y"),
    ("--where", 'list the Gaussians that fit, as in "scales>10 and radius>0"', "TEST"),
    ("--top", "rank the Gaussians by radius or by tiles", "KEY"),
)
