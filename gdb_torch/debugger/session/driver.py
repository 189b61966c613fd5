"""Carries out the launcher's plan: gets to the first stop, runs the -ex commands, and leaves."""

from __future__ import annotations

import os
import re
import shlex
from typing import Callable

import gdb

from ...diagnosis import pictures
from ...errors import Error
from ...failures import hints, threads
from ...ipc.held_abi import Reason
from ...ipc.plan import Plan
from ...ipc.settings import Standby
from ...system import log, tracing
from ..diagnosis import stacks
from ..gdbapi import hooks, output, parameters
from ..inferior import cuda, debugged, kernels, plt_stubs, symbols, worker
from .attaching import Attachment
from .held import HeldJob
from .job import FAILED, UNUSABLE, Job
from .state import Session, guarded
from .syscalls import SyscallLog

_SETTINGS = (
    "breakpoint pending on",
    "print thread-events off",
    "print inferior-events off",
    "print symbol-loading off",
)
# torch makes dozens of driver calls that it expects to fail, and each would get a warning.
_CUDA_SETTINGS = ("api_failures hide", "driver_logs off")
# The commands that take no C++ name, and get those of frames from `frames.name_of`.
_WITHOUT_NAMES = re.compile(r"(continue|torch-why|torch-bt|torch-memory)( +--[a-z]+)*")
_LOST_IN_A_KERNEL = (
    f"cuda-gdb has lost track of the program. {hints.LATE_WRITE}. "
    'With "--debugger gdb" the report names the operator'
)


def start(plan_json: str) -> None:
    """The launcher has the debugger call this."""
    plan = Plan.from_json(plan_json)
    _configure(plan)
    try:
        job = Session.current().start_job(plan)
    except FileNotFoundError:
        if not (plan.is_child and plan.attach) or os.path.isdir(plan.shared):
            raise
        os._exit(0)  # The program has ended while this debugger was starting.
    if plan.attach:
        job.attachment = Attachment(plan, lambda: _carry_out(job), lambda why: _give_up(job, why))
        job.attachment.start()
    else:
        _carry_out(job)


def after_attach_command() -> None:
    """The launcher has cuda-gdb call this once its own "attach" command has returned."""
    job = Session.current().job
    assert job and job.attachment
    job.attachment.on_command_returned()


def _configure(plan: Plan) -> None:
    worker.launcher_python = plan.python
    plt_stubs.is_wanted = True
    symbols.may_stay_mangled = plan.batch and all(map(_WITHOUT_NAMES.fullmatch, plan.commands))
    for_standby = plan.hold and Standby.from_json(plan.hold.settings).wants_pictures
    pictures.are_wanted = bool(plan.report or plan.is_reported or for_standby)
    for setting in _SETTINGS:
        gdb.execute(f"set {setting}")
    if cuda.is_cuda_gdb():
        for setting in _CUDA_SETTINGS:
            with log.expected(gdb.error):  # Not every release has each.
                gdb.execute(f"set cuda {setting}")
    if plan.exec_wrapper:  # One that the user has set runs inside ours.
        gdb.execute(f"set exec-wrapper {plan.exec_wrapper} {gdb.parameter('exec-wrapper') or ''}")
    if plan.wrapper:
        hooks.before("run", select_first_executable)


def select_first_executable() -> None:
    """Make a second `run` start the shell script or shim again, not what that last executed."""
    wrapper = Session.current().family.plan.wrapper
    program = gdb.selected_inferior().progspace.filename or ""
    if os.path.realpath(program) != os.path.realpath(wrapper):
        with parameters.changed("confirm", False):
            with log.expected(gdb.error):
                gdb.execute("kill", to_string=True)
            gdb.execute(f"file {shlex.quote(wrapper)}", to_string=True)


def _give_up(job: Job, cause: str) -> None:
    if not job.has_lost_child():
        job.begin()
        output.note(f"cannot attach to {job.plan.attach}: {cause}")
    job.status, job.is_over = UNUSABLE, job.plan.is_child or bool(job.held)
    job.finish()


def _carry_out(job: Job) -> None:
    job.begin()
    try:
        if _set_up(job) and _reach_first_stop(job):
            _run_commands(job)
            if job.plan.batch:
                Session.current().let_held_program_end()
        else:
            job.status, job.is_over = UNUSABLE, job.plan.is_child or bool(job.held)
    except KeyboardInterrupt:
        job.status = 130
    job.finish()


def _set_up(job: Job) -> bool:
    plan = job.plan
    if not all(job.execute(command) for command in plan.opening):
        return False
    set_breakpoint = Session.current().breakpoints.set
    if not all(_request("set the breakpoint", set_breakpoint, each) for each in plan.breakpoints):
        return False
    if not all(_request("torch-catch", _catch, each) for each in plan.catches):
        return False
    if plan.syscalls:
        job.syscalls = SyscallLog(plan.syscalls)
    return True


def _catch(argument: str) -> None:
    gdb.execute(f"torch-catch {argument}", to_string=True)


def _request(purpose: str, action: Callable[[str], object], argument: str) -> bool:
    try:
        action(argument)
    except (Error, gdb.error) as error:
        output.note(f"cannot {purpose} {argument}: {error}")
        return False
    return True


def _reach_first_stop(job: Job) -> bool:
    """The program may end instead. Returns False if it could not be run."""
    plan, session = job.plan, Session.current()
    if plan.opening:
        job.status, job.has_stopped = 0, True
        if not plan.commands:
            job.execute("torch-why", from_tty=not plan.batch)
        return True
    if job.held:
        return _reach_held_failure(job, job.held)
    if plan.attach and not plan.is_child:
        stop = session.classify()
        if stop.is_failure:
            if session.explains_failures:
                session.report(stop, is_silent="torch-why" in plan.commands)
            output.note("the CUDA driver ends a process that has faulted once the debugger leaves")
            job.status, job.has_stopped = FAILED, True
            return True
    if plan.attach and not plan.resume:
        job.status, job.has_stopped = 0, True
        return True
    job.has_stopped = False
    could_run = job.execute("continue" if plan.attach else "run")
    has_no_outcome = not job.has_stopped and job.status is None and gdb.selected_inferior().pid
    if could_run and has_no_outcome and cuda.is_cuda_gdb():
        output.note(_LOST_IN_A_KERNEL)
    if not could_run and (ban := tracing.own_rights().ban()):
        output.note(ban)
    return could_run


def _reach_held_failure(job: Job, held: HeldJob) -> bool:
    """Returns whether it is explained. If not, the attendant prints what it knows."""
    session = Session.current()
    gdb.execute("set confirm off")  # At "quit" gdb would say that it detaches, but the job ends.
    if held.reason is Reason.SIGNAL:  # The signal now arrives again, as if for the first time.
        if held.is_for_check:
            session.own_aborts.expect(job.stdout)
        held.release()
        return job.execute("continue") and held.is_explained
    debugged.hold_at_final_exception(held.reason is Reason.EXCEPTION)
    if held.reason is Reason.HANG:
        kernels.focus_on_any()
    stop = session.classify()
    if not stop.is_failure:
        output.note("the debugger finds no fault; it cannot while a profiler uses the GPU")
        return False
    job.status, job.has_stopped = FAILED, True
    with guarded("explain this stop"):
        session.report(stop)
        if held.reason is Reason.EXCEPTION:
            held.release()
        if held.reason is Reason.HANG and session.latest_failure and not cuda.focus():
            found = stacks.of_stuck_job()
            held.on_failure(session.latest_failure, found)
            gdb.write(f"\n{threads.text(found)}\n")
    return held.is_explained


def _run_commands(job: Job) -> None:
    plan = job.plan
    if not (job.has_stopped or Session.current().latest_failure):
        if plan.commands and not (plan.is_child or job.prompt.commands_taken()):
            output.note("the program ended without stopping, so the -ex commands were not run")
        return
    while not job.is_over and (command := job.prompt.next_command()):
        if plan.echo:
            print(f"\n{gdb.parameter('prompt')}{command}")
        job.execute(command, from_tty=plan.echo or not plan.batch)
