"""Checks a hand-written backward pass against differences, in the precision that it really uses."""

from .checking import gradcheck

__all__ = ["gradcheck"]
