"""From a stopped program to the evidence about its failure. It needs no debugger."""
