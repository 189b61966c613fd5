"""Tests that call a rasterizer. Most need the example to be compiled first."""
