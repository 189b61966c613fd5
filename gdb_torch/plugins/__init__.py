"""gdb-torch inside a program that runs your code piece by piece: pytest, or a notebook."""
