"""The state of one debugging session, and the way through each of its stops."""
