"""The messages between the launcher, the debuggers, the worker and the program."""
