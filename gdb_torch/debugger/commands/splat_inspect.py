from __future__ import annotations

import json

from .. import memory, output, scopes, worker
from ..command import JSON, Call, command


@command("splat-inspect", "", JSON)
def splat_inspect(call: Call) -> None:
    """Check the Gaussians of the rasterizer call that the program is stopped in.

    It finds them by name in the selected frame and its callers, as tensors or as raw pointers
    with their count, on the host or the device. From a kernel it also looks at the host frames
    that launched it.

    Example: splat-inspect --json
    """
    found = [scope.to_json() for scope in scopes.collect()]
    with memory.reader() as read:
        answer = worker.call(
            "inspect_splats", read, scopes=found, colour=output.wants_colour(call.from_tty)
        )
    is_json = JSON.flag in call.options
    print(json.dumps(answer["report"], allow_nan=False) if is_json else answer["text"])
