"""Why torch does not supply a symbol that is torch's."""

from __future__ import annotations

import re

from ..failures.findings import Finding
from . import abi, torches
from .libraries import Library, namesakes
from .names import Name
from .torches import Torch
from .wording import cause, comparison, guess

_NAMESPACES = ("at", "c10", "c10d", "caffe2", "torch")
_OTHER_NAMES = re.compile(r"THP[A-Z_]|aoti_torch_|pybind11::detail::type_caster<(at|c10)::")
_FOR_CUDA = re.compile(r"(at|c10|torch)::cuda::|at::CUDA|c10d::\w*NCCL|aoti_torch_\w*cuda")
REBUILD = "rebuild it against this torch from a clean build folder, or install a matching wheel"


def is_torchs(name: Name) -> bool:
    """Whether the name is in one of torch's namespaces, or has one of its prefixes."""
    return name.namespace in _NAMESPACES or bool(_OTHER_NAMES.match(name.instance))


def cuda_build(user: Library, subject: str, needed: str, torch: Torch) -> Finding:
    """The finding for a library that needs a part of torch that only its CUDA builds have."""
    lines = [
        f"{user.name} was built for a torch with CUDA, but {torch} is {torch.build}",
        f"needed: {needed}",
        torches.required_by(user),
    ]
    fix = "install a CUDA build of torch, or a CPU build of the extension"
    return cause("CUDA-extension-with-a-CPU-torch", subject, lines, fix)


def explain(wanted: Name, user: Library, torch: Torch) -> Finding:
    """The cause, given that none of torch's libraries exports the symbol."""
    if mismatch := abi.against_torch(wanted, user, torch):
        return mismatch
    others = [name for each in torch.libraries for name in namesakes(wanted, each.exported)]
    if not others and not torch.has_cuda and _FOR_CUDA.match(wanted.qualified):
        return cuda_build(user, wanted.symbol, wanted.text, torch)
    if others and all(other.is_template and other.instance != wanted.instance for other in others):
        return _other_instances(wanted, others, user, torch)
    if others:
        lines = [
            f"{user.name} was built for another torch: in {torch}, {wanted.qualified} has another "
            "signature",
            *comparison(wanted, others),
        ]
    elif owner := next((each for each in torch.libraries if each.hides(wanted.symbol)), None):
        lines = [f"{owner.name} of {torch} has this symbol, but keeps it private"]
        fix = "call a public function instead or, if an older torch exported it, use that torch"
        return cause("symbol-not-exported", wanted.symbol, lines + comparison(wanted), fix)
    elif wanted.scope and user.has_code_in(wanted.scope):
        lines = [
            f"neither {user.name} nor {torch} defines {wanted}",
            f"{user.name} has code of its own in {wanted.scope}, so a source file may be missing "
            "from its build",
        ]
        fix = f"add the file that defines it. If it is torch's, {REBUILD}"
        return guess("definition-left-out-of-the-link", wanted.symbol, lines, fix)
    else:
        lines = [
            f"{user.name} was built for another torch: {torch} has nothing named "
            f"{wanted.qualified}",
            *comparison(wanted),
        ]
    more = [abi.remark(wanted, torch), torches.required_by(user)]
    return cause("built-for-another-torch", wanted.symbol, [*lines, *more], REBUILD)


def _other_instances(wanted: Name, others: list[Name], user: Library, torch: Torch) -> Finding:
    """Torch has the template, as with `data_ptr<long long>`, but not for these arguments."""
    lines = [
        f"{torch} has the template {wanted.qualified}, but not for the types that {user.name} uses",
        *comparison(wanted, others),
        torches.required_by(user),
    ]
    fix = f"use a type that torch has it for, such as int64_t. If another torch had it, {REBUILD}"
    return cause("template-not-instantiated", wanted.symbol, lines, fix)
