"""Tests that need an NVIDIA GPU. Being in this folder gives a test the `gpu` marker."""
