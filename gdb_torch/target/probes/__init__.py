"""Scripts that ask the user's Python about its torch, its modules and its graphics driver."""
