"""Reads the debugged process: its memory, frames, symbols, interpreter and GPU."""
