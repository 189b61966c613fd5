"""One module for each kind of cause. Each turns the evidence of a failure into findings."""
