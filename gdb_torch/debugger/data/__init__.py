"""Turns an expression, a C++ value or a Python name into a tensor or an array descriptor."""
