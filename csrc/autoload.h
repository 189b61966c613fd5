// A script in the library that loads gdb-torch when gdb or cuda-gdb reads the library.
// Part of gdb_torch.cpp.
#pragma once

// The hexadecimal path of gdb_torch/loader.py. Without it the script asks `gdb-torch` on PATH.
#ifndef GDB_TORCH_LOADER
#define GDB_TORCH_LOADER ""
#endif

#define GDB_TORCH_LINE(text) ".ascii \"" text "\\n\"\n"

// clang-format off
asm(".pushsection \".debug_gdb_scripts\", \"MS\", %progbits, 1\n"
    ".byte 4\n"  // Python text, whose first line is its name.
    GDB_TORCH_LINE("gdb-torch.autoload")
    GDB_TORCH_LINE("def _autoload_gdb_torch():")
    GDB_TORCH_LINE("    import os, runpy, shutil, subprocess, sys")
    GDB_TORCH_LINE("    if 'gdb_torch' in sys.modules:")
    GDB_TORCH_LINE("        return")
    GDB_TORCH_LINE("    loader = os.fsdecode(bytes.fromhex('" GDB_TORCH_LOADER "'))")
    GDB_TORCH_LINE("    if not os.path.isfile(loader) and shutil.which('gdb-torch'):")
    GDB_TORCH_LINE("        loader = subprocess.getoutput('gdb-torch --loader')")
    GDB_TORCH_LINE("    if os.path.isfile(loader):")
    GDB_TORCH_LINE("        runpy.run_path(loader)")
    GDB_TORCH_LINE("    else:")
    GDB_TORCH_LINE("        print('This library works with gdb-torch, which is not on PATH.')")
    GDB_TORCH_LINE("_autoload_gdb_torch()")
    GDB_TORCH_LINE("del _autoload_gdb_torch")
    ".byte 0\n"
    ".popsection\n");
// clang-format on
