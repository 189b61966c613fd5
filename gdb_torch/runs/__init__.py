"""Compares the recordings of two runs, and tells why they first differ."""
