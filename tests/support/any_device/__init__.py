"""Tests that hold on the CPU and on the GPU.

Each class is inherited twice: once in tests/gpu, where the `device` fixture is "cuda", and once in
another tier, where it is "cpu".
"""
