"""Failures and stacks as data and as text. Standard library only, and no gdb."""
