"""The worker: analyses over `read(space, address, size)`, with NumPy. It never imports gdb."""
