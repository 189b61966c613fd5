"""Under `gdb-torch run`, keeps a breakpoint on a function off that function's PLT stubs.

Otherwise it stops twice, and first in a stub, which has no arguments and no source.
"""

from __future__ import annotations

import gdb

is_wanted = False


def disable() -> None:
    """Disable the locations in stubs, for each of the user's breakpoints that has others too."""
    if not is_wanted:
        return
    for breakpoint in gdb.breakpoints():
        places = getattr(breakpoint, "locations", [])  # New in gdb 13.
        stubs = [place for place in places if (place.function or "").endswith("@plt")]
        if breakpoint.visible and len(stubs) < len(places):
            for stub in stubs:
                if stub.enabled:
                    stub.enabled = False
