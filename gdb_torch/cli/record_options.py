"""The options of `gdb-torch run --record`."""

from __future__ import annotations

import argparse
import glob
import os
import re

from ..errors import Error
from ..formats import recording_folders
from ..ipc.settings import Record

_NO_LAST_STEP = (1 << 32) - 1


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--record", metavar="DIR", help='write a fingerprint of each call, for "gdb-torch diff"'
    )
    add_steps(parser)
    parser.add_argument(
        "--record-call",
        metavar="NAME:N",
        help='also save the tensors of the Nth call of that name, as "gdb-torch diff" suggests',
    )


def add_steps(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--record-steps",
        metavar="FIRST:END",
        help="record only from that step of the optimiser until before that one, as in 100:120",
    )


def chosen(options: argparse.Namespace) -> Record | None:
    """Raises Error for options that do not fit together."""
    if not options.record:
        if options.record == "" or options.record_steps or options.record_call is not None:
            raise Error("a recording needs a folder: --record DIR")
        return None
    if not options.keeps_log:
        raise Error("--record needs the log of operators, so it takes no --no-log")
    wanted = re.fullmatch(r"(.+):([1-9]\d{0,17})", options.record_call or "")
    if options.record_call is not None and not wanted:
        raise Error(f"--record-call takes a call such as aten::mm:12, not {options.record_call}")
    name, number = wanted.groups() if wanted else ("", 0)
    first, last = steps_in(options.record_steps)
    return Record(os.path.abspath(options.record), first, last, name, int(number))


def steps_in(text: str | None) -> tuple[int, int]:
    """The first and the last."""
    found = re.fullmatch(r"(\d{0,9}):(\d{0,9})", text or ":")
    if found:
        first, last = int(found[1] or 0), int(found[2]) - 1 if found[2] else _NO_LAST_STEP
        if first <= last:
            return first, last
    raise Error(f"--record-steps takes a range such as 100:120, 100: or :5, not {text}")


def prepared(record: Record) -> Record:
    """Makes its folder. The job's other machines and ranks may be using that already."""
    os.makedirs(record.folder, exist_ok=True)
    if glob.glob(glob.escape(recording_folders.prefix_in(record.folder, of_any_rank=True)) + "*"):
        raise Error(f"{record.folder} has a recording already; remove it, or name another folder")
    if not os.access(record.folder, os.W_OK):
        raise Error(f"cannot write to {record.folder}")
    return record
