// The breakpoints that the program looks for itself, because a debugger has no address for them.
// The debugger writes this table. The program only empties it, once the debugger has gone.
#pragma once

#include "abi/words.h"

namespace gdb_torch {

constexpr size_t kMostBreakpoints = 64;  // Each has a bit in a word.
constexpr size_t kPlaceBytes = 1024;

enum class PlaceKind : Word {
  kNone,
  kLine,      // The text is a file.
  kNextLine,  // Any line of a running frame of this file, or of a frame further out.
  kModule,    // The text is its path. An extension's function may have the same form.
  kCall,      // The text is its name.
  kExtension,
  kResult,  // The end of the running call at `depth`.
};

// Why the program has come to gdb_torch_at_breakpoints.
enum class StopReason : Word {
  kAtPlace,
  kNoSuchModule,  // The path's variable is a model, but the rest leads nowhere.
  kThrown,        // The call has ended with an exception.
};

struct Breakpoint {
  PlaceKind kind;
  Word first_line, last_line;  // Those of the statement.
  Word first_step;             // Before this step of the optimiser, its condition cannot hold.
  Word thread;                 // The only one that is to stop, or 0.
  Word depth;
  char text[kPlaceBytes];
};

struct Breakpoints {
  Word is_in_use;
  Word python_version;  // It grows with each change to the lines and the modules.
  Breakpoint each[kMostBreakpoints];
};

GDB_TORCH_EXPORT Breakpoints gdb_torch_breakpoints;

// The debugger has its own breakpoint here. `reached` has a bit for each position in the table.
GDB_TORCH_EXPORT void gdb_torch_at_breakpoints(Word reached, StopReason reason);

}  // namespace gdb_torch
