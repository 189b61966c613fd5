"""The manual: its transcripts run, its reference is current, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import sys

import pytest
from harness import CACHE, GDB, GDB_TORCH, ROOT, ex, run, succeed

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TRANSCRIPTS = [page for page in PAGES if "```console" in page.read_text()]


def steps(page):
    """Each shell command, with the debugger commands and the output that follow it."""
    found = []
    for line in "".join(re.findall(r"```console\n(.*?)```", page.read_text(), re.S)).splitlines():
        if line.startswith("$ "):
            found.append((shlex.split(line[2:]), [], []))
        elif line.startswith("(gdb) "):
            found[-1][1].append(line[len("(gdb) ") :])
        elif line.strip(". "):
            found[-1][2].append(line)
    return found


@pytest.mark.parametrize("page", TRANSCRIPTS, ids=lambda page: page.name)
def test_transcripts(page, rasterizer, tmp_path):
    shutil.copytree(ROOT / "tests/stored/reports-1", tmp_path / "out")
    folder = tmp_path
    env = {
        **os.environ,
        "CUDA_VISIBLE_DEVICES": "",
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]),
        "PYTHONPATH": str(rasterizer),
        "TORCH_EXTENSIONS_DIR": str(CACHE / "extensions"),
    }
    for (program, verb, *rest), commands, wanted in steps(page):
        if program == "cd":
            folder = CACHE / "docs" / page.stem  # The same each time, so that a build is kept.
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(ROOT / verb, folder, ignore=shutil.ignore_patterns("tiny_rasterizer"))
            continue
        batch = ["--batch", "--debugger", GDB, *ex(*commands)] * (verb in ("run", "replay"))
        output = run(*GDB_TORCH, verb, *batch, *rest, cwd=folder, env=env).stdout
        lines = iter(output.splitlines())
        for line in wanted:
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert any(re.fullmatch(pattern, each) for each in lines), f"{line}\n\n{output}"


def test_the_reference_is_current():
    written = succeed(sys.executable, ROOT / "scripts/reference.py")
    assert (ROOT / "docs/commands.md").read_text() == written, "run: make reference"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_every_rule_is_documented():
    source = "".join(path.read_text() for path in (ROOT / "gdb_torch/splats").rglob("*.py"))
    rules = set(re.findall(r'(?:Finding\(|_broken\(\s*study,)\s*"([a-z-]+)"', source))
    documented = set(re.findall(r"`([a-z-]+)`", (ROOT / "docs/splats.md").read_text()))
    assert len(rules) > 20 and not rules - documented
