"""The folder that the launcher puts on the program's PYTHONPATH, for its sitecustomize.py."""
