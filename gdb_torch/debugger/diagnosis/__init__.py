"""Classifies a stop, and gathers the evidence about it."""
