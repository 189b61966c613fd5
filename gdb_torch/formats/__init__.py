"""Tensors in files, with one module for each format. registry.py says how to add one.

The readers check everything that a file claims, run none of its code, and import neither torch
nor gdb.
"""
