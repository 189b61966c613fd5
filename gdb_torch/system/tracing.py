"""What the system lets this process trace, and the way around a refusal."""

from __future__ import annotations

import os
import pwd
from pathlib import Path
from typing import NamedTuple

from . import log, procfs

# For a debugger that is refused though the rights below allow it.
FILTER_ADVICE = (
    "if a container filters the ptrace call, allow it (in Docker, --cap-add=SYS_PTRACE "
    "--security-opt seccomp=unconfined)"
)
_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
_SYS_PTRACE = 1 << 19  # The bit of CAP_SYS_PTRACE.
_RESTART = 'start it with "gdb-torch run"'
_WITHOUT_TRACING = (
    'A core file needs no tracing: "ulimit -c unlimited", kill -ABRT, then "gdb-torch core"'
)


class Rights(NamedTuple):
    user: int
    has_capability: bool  # Whether it has CAP_SYS_PTRACE, which root in Docker lacks by default.
    yama_scope: int  # It is 0 on a system without Yama.

    @property
    def way_to_capability(self) -> str:
        if self.user == 0:
            return "give the container CAP_SYS_PTRACE (in Docker, --cap-add=SYS_PTRACE)"
        return "use sudo"

    @property
    def may_attach(self) -> bool:
        """Whether Yama lets it attach to a process that is no descendant, and has not agreed."""
        return self.yama_scope == 0 or (self.has_capability and self.yama_scope < 3)

    def ban(self) -> str:
        """Why not even a program that the debugger starts may be traced. It is empty if one may."""
        yama = f"Yama (kernel.yama.ptrace_scope = {self.yama_scope})"
        if self.yama_scope >= 3:
            return (
                f"{yama} forbids all tracing, even by root, until the machine restarts with a "
                f"lower setting. {_WITHOUT_TRACING}"
            )
        if self.yama_scope == 2 and not self.has_capability:
            return (
                f"{yama} forbids all tracing without CAP_SYS_PTRACE; {self.way_to_capability}, "
                f"or lower that setting. {_WITHOUT_TRACING}"
            )
        return ""

    def explain_denial(self, owner: int, is_dumpable: bool) -> str:
        """Why attaching to a process of the user `owner` was denied, and the way around."""
        if ban := self.ban():
            return ban
        if self.has_capability:
            return (
                "this process has CAP_SYS_PTRACE, so the likely obstacle is a security module "
                f"such as AppArmor or SELinux, or the boundary of a container; {_RESTART}"
            )
        way = self.way_to_capability
        if owner != self.user:
            as_owner = "" if self.yama_scope else "attach as that user, "
            return f"it belongs to {_name_of(owner)}; {as_owner}{way}, or {_RESTART}"
        if not is_dumpable:
            return f"it has made itself undumpable, or changed its user; {way}, or {_RESTART}"
        if self.yama_scope:
            return (
                f"Yama (kernel.yama.ptrace_scope = 1) lets only its ancestors trace it; {way}, "
                f"{_RESTART}, or have it call gdb_torch.allow_debugger() or wait_for_debugger()"
            )
        return (
            "it may be undumpable or have more capabilities than this process, or a security "
            f"module may protect it; {way}, or {_RESTART}"
        )


def own_rights() -> Rights:
    scope = 0
    with log.expected(OSError):
        scope = int(_YAMA.read_text())
    capabilities = int(procfs.status("self").get("CapEff", "0"), 16)
    return Rights(os.geteuid(), bool(capabilities & _SYS_PTRACE), scope)


def refusal(pid: int) -> str | None:
    """Why an attach would fail, and the way around. Opening its memory needs the same right."""
    status = procfs.status(pid)
    if not status:
        return "there is no such process here; one in a container has another number outside it"
    if procfs.has_ended(pid):
        return "it has already exited"
    if tracer := procfs.tracer(pid):
        return f"process {tracer} is tracing it already; detach that one first"
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except PermissionError:
        owner = int(status["Uid"].split()[0])
        return own_rights().explain_denial(owner, os.stat(f"/proc/{pid}/mem").st_uid == owner)
    except (FileNotFoundError, ProcessLookupError):
        return "it has exited"
    return None


def _name_of(user: int) -> str:
    with log.expected(KeyError):  # The user may have no name.
        return pwd.getpwuid(user).pw_name
    return str(user)
