"""Array descriptors, dtypes, torch's object layouts and tensor text. Standard library only."""
