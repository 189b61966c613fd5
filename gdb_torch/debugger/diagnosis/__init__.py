"""Classifies a stop, and adds the evidence that only a debugger can gather."""
