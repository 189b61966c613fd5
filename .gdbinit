# Loads gdb-torch from this checkout: "source /path/to/.gdbinit", in gdb or cuda-gdb.
python
def _source_gdb_torch():
    import os

    # A command file has no __file__, but the debugger holds it open while it runs.
    for descriptor in sorted(os.listdir("/proc/self/fd"), key=int, reverse=True):
        folder = os.path.dirname(os.path.realpath("/proc/self/fd/" + descriptor))
        loader = os.path.join(folder, "gdb_torch", "loader.py")
        if os.path.isfile(loader):
            with open(loader, "rb") as file:
                return exec(compile(file.read(), loader, "exec"), {"__file__": loader})
    gdb.write("gdb-torch: source the .gdbinit in the checkout, or a link to it, not a copy\n")

_source_gdb_torch()
del _source_gdb_torch
end
