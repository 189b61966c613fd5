"""The folder that the program may get on its PYTHONPATH, for its sitecustomize.py alone."""
