"""Tests that type commands into a debugger, which most of them share."""
