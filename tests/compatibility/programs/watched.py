"""Makes one good call and one bad call under gdb_torch.watch, and prints what it raised."""

import json

import scene

import gdb_torch

try:
    with gdb_torch.watch("snapshots") as watching:
        scene.render(is_bad=False)
        scene.render(is_bad=True)
except gdb_torch.BadCall as error:
    facts = {name: getattr(error, name) for name in ("call", "backward", "snapshot", "report")}
    facts.update(calls=watching.calls, is_runtime_error=isinstance(error, RuntimeError))
    print(json.dumps(facts))
