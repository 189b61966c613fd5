// The gdb-torch helper: the one file to add to a build. It is one translation unit, because torch's
// headers take most of the time to compile.
#include "gdb_torch.h"

#include "autoload.h"
#include "layout.h"
#include "repr.h"
#include "uncaught.h"
