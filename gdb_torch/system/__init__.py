"""The machine around the debugger: /proc, ELF files, paths, the terminal, Pythons and debuggers."""
