"""`--against`: makes a call again with a reference, on copies, and compares the results."""
