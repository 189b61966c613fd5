"""Finds the variables of a rasterizer's call, for the splat commands and their explainer."""
