"""Tests of the gdb-torch shell command, of builds and of the manual."""
