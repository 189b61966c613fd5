"""Builds a project's wheel in the user's environment, and installs it there."""

from __future__ import annotations

import os
import shutil
import subprocess
import warnings
from pathlib import Path
from typing import Mapping, Sequence

import build
from pyproject_hooks import BackendUnavailable

from ..errors import Error
from . import progress


def make(project: Path, python: str, variables: dict[str, str], scratch: Path, log: Path) -> Path:
    """The wheel. Objects go to `scratch`: the project's own are neither reused nor replaced."""
    config = scratch / "setup.cfg"
    escaped = str(scratch).replace("%", "%%")
    config.write_text(f"[build]\nbuild_base={escaped}/build\n[egg_info]\negg_base={escaped}\n")
    environment = {
        **os.environ,
        **variables,
        "DIST_EXTRA_CONFIG": str(config),
        "PYTHONDONTWRITEBYTECODE": "1",
        "SKBUILD_BUILD_DIR": f"{scratch}/build",
        "SKBUILD_INSTALL_STRIP": "false",
    }

    def runner(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        progress.run(cmd, cwd, {**environment, **(extra_environ or {})}, log)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            builder = build.ProjectBuilder(project, python_executable=python, runner=runner)
            return Path(builder.build("wheel", scratch / "wheel"))
    except build.BuildBackendException as error:
        cause = progress.causes(log) if log.exists() and log.stat().st_size else f" {error}"
        if "invalid command 'bdist_wheel'" in cause:  # setuptools has its own only from 70.1.
            cause += f"\nThis setuptools needs another package; run: {python} -m pip install wheel"
        if isinstance(error.exception, BackendUnavailable):
            needed = ", ".join(sorted(builder.build_system_requires))
            cause += f"\nThe build runs in the environment of {python}, which needs: {needed}"
        raise Error(f"the build failed, and nothing was installed:{cause}") from None
    except build.BuildException as error:
        raise Error(str(error)) from None


def installer(python: str) -> list[str]:
    """The start of a command that installs into this Python's environment."""
    if subprocess.run([python, "-c", "import pip"], capture_output=True).returncode == 0:
        return [python, "-m", "pip", "install", "--no-deps", "--force-reinstall"]
    if shutil.which("uv"):
        return ["uv", "pip", "install", "--python", python, "--no-deps", "--reinstall"]
    raise Error(f"{python} has no pip; add it with: {python} -m ensurepip")


def install(wheel: Path, command: list[str]) -> None:
    finished = subprocess.run([*command, str(wheel)], capture_output=True, text=True, cwd="/")
    if finished.returncode:
        raise Error(f"installing the build failed:\n{finished.stderr.strip()}")
