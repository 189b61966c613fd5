"""A watch by name says only what it saw, and a replay of what it saved is the same call."""

import os
import sys

import pytest
import torch

from tests.support.checked_cases import giving
from tests.support.environment import GDB_TORCH
from tests.support.paths import PROGRAMS, ROOT
from tests.support.processes import last_json, succeed

MATCHES = "the replay matches the call"


def watch_cases(device, folder):
    env = {**os.environ, "PYTHONPATH": f"{giving().parent}:{ROOT}"}
    program = PROGRAMS / "watched_calls.py"
    return last_json(succeed(sys.executable, program, device, folder, env=env))


class WatchedCallsTests:
    """They need a fixture `seen`, which gives what `watch_cases` does."""

    @pytest.mark.parametrize(
        "case, headline, note",
        [
            ("made", "aten::div made NaN", "a result has NaN in 1 element"),
            ("made in place", "aten::log_ made NaN", "has NaN in 2 elements"),
            ("made over old NaN", "aten::log made NaN", "has NaN in 2 elements"),
            ("given", "aten::add was given NaN, and gave NaN", "other held NaN before the call"),
            ("given in place", "aten::mul_ was given NaN, and gave NaN", "self held NaN"),
            ("given in a list", "aten::cat was given NaN, and gave NaN", "tensors held NaN"),
            ("given as a number", "aten::mul was given NaN, and gave NaN", "other held NaN"),
            ("given as a scalar", "aten::add was given NaN, and gave NaN", "alpha was NaN"),
            ("complex", "aten::log made Inf", "in 1 real or imaginary part"),
            ("dictionary", "giving.named_roots made NaN", "in 2 elements"),
            ("enum", "giving.chosen made NaN", "Sign.MINUS"),
            ("number", "giving.root made NaN", "a result has NaN"),
            ("beside padding", "giving.padded made Inf", "in 2 elements"),
            ("object", "giving.member gave NaN", "holder could not be read"),
        ],
    )
    def test_a_call_made_only_what_it_was_not_given(self, seen, case, headline, note):
        error = seen[case]["error"]
        assert error.splitlines()[0] == f"call 1 of {headline}" and note in error

    def test_a_call_with_an_enum_and_a_string_is_replayed(self, seen):
        assert MATCHES in seen["enum"]["replay"]

    def test_float8_is_read_where_torch_has_it(self, seen):
        assert ("float8" in seen) == hasattr(torch, "float8_e5m2")
        if "float8" in seen:
            assert seen["float8"]["error"].startswith("call 1 of aten::to made Inf")
            assert MATCHES in seen["float8"]["replay"]
            assert seen["float8 NaN"]["error"].startswith("call 1 of aten::to was given NaN")

    @pytest.mark.parametrize(
        "case, said",
        [
            ("filled", "skipped calls that were given NaN as a number, perhaps to fill with: 1"),
            ("sparse", "skipped calls that give a sparse or otherwise special tensor: 1"),
            ("integers", "skipped calls that give no floating-point element: 1"),
            ("no call", "the watch of aten::tan saw no call, so it checked nothing"),
        ],
    )
    def test_what_is_not_examined_is_said(self, seen, case, said):
        assert seen[case]["error"] is None and said in seen[case]["said"]

    def test_a_mask_is_no_alarm(self, seen):
        assert seen["mask"] == {"error": None, "said": ""}

    def test_unwritten_padding_is_no_alarm(self, seen):
        assert seen["padding"]["error"] is None
        assert "leave old NaN" in seen["padding"]["said"] or torch.__version__ < (2, 1)

    def test_an_inner_watch_leaves_the_outer_one_on(self, seen):
        assert seen["nested"] == [["healthy", "caught"]] * 2

    @pytest.mark.parametrize("case", ["converted", "swallowed"])
    def test_a_library_cannot_keep_the_bad_call_to_itself(self, seen, case):
        assert seen[case]["error"].startswith("call 1 of aten::log made NaN")

    def test_the_program_may_catch_it(self, seen):
        assert seen["caught"]["error"] is None and "rest was not watched" in seen["caught"]["said"]

    def test_a_finally_block_runs_whole(self, seen):
        assert seen["finally"] == ["first", "second"]

    @pytest.mark.parametrize(
        "case, restored",
        [
            ("Python number", ""),
            ("autocast", "restoring autocast to "),
            ("random", "restoring the random state of "),
            ("default dtype", "restoring default_dtype=float64"),
            ("complex", ""),
            ("dictionary", ""),
            ("huge", ""),
        ],
    )
    def test_a_replay_is_the_same_call(self, seen, case, restored):
        replay = seen[case]["replay"]
        assert MATCHES in replay and restored in replay
        assert "; 0 of its results" not in replay

    def script(self, seen, case, *options):
        names = {}
        with torch.random.fork_rng():
            exec(succeed(*GDB_TORCH, "replay", seen[case]["file"], *options, "--script"), names)
        return names

    def test_a_script_is_the_same_call(self, seen):
        for case in ("Python number", "autocast"):
            result = self.script(seen, case)["result"]
            assert result.element_size() == 2 and result.isinf().all()
        infinite = self.script(seen, "random")["result"].isinf()
        first = infinite.tolist().index(True)
        assert f"{int(infinite.sum())} Inf (the first at [{first}])" in seen["random"]["error"]

    def test_a_script_has_only_the_elements_of_the_call(self, seen):
        def values(*options):
            stored = self.script(seen, "part of a table", *options)["storage_0"]
            return set(stored.view(torch.float32).tolist())

        assert values() == {0, 402.5, 412.5, 422.5}
        assert len(values("--whole-storages")) == 1000
