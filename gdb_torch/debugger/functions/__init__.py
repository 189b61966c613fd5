"""What an expression can call: the $torch_ functions, and a tensor's own methods."""
