"""Starts a debugger on a program, on each of its children, and on each rank of a job."""
