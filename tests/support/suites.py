"""Runs a user's test suite with pytest's plugin, whether or not gdb-torch is installed."""

import os
import sys
import textwrap
from xml.etree import ElementTree

from tests.support.paths import ROOT
from tests.support.processes import run

PYTEST = [sys.executable, "-m", "pytest", "-p", "gdb_torch.plugins.pytest", "-p", "xdist.plugin"]


def environment(**more):
    """Other plugins would only slow each start."""
    search = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("PYTEST_")}
    return {**inherited, "PYTHONPATH": search, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **more}


class Suite:
    """`outcomes` has each test's JUnit tag, or "passed". `texts` has what that tag holds."""

    def __init__(self, folder, *options, **files):
        for name, source in files.items():
            (folder / f"{name}.py").write_text(textwrap.dedent(source).lstrip("\n"))
        finished = run(*PYTEST, *options, "--junitxml=out.xml", cwd=folder, env=environment())
        print(finished.stdout)
        self.status, self.output = finished.returncode, finished.stdout
        assert "INTERNALERROR" not in self.output
        self.outcomes, self.texts = {}, {}
        for case in ElementTree.parse(folder / "out.xml").iter("testcase"):
            name, ends = case.get("name"), [each for each in case if each.tag != "properties"]
            self.outcomes[name] = ends[0].tag if ends else "passed"
            self.texts[name] = ends[0].text if ends else ""

    def names(self, outcome):
        return [name for name, each in self.outcomes.items() if each == outcome]
