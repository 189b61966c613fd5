"""The folder that cuda-gdb's program gets on its PYTHONPATH, for its sitecustomize.py alone."""
