"""`report --html` and `inspect --html` write pages whose text stays text."""

import base64
import io
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from tests.support.environment import GDB_TORCH
from tests.support.paths import STORED
from tests.support.processes import debug, last_json, run, without_launcher
from tests.support.splat_files import SNAPSHOT_1, columns, inspect, parameters, write_ply

HOSTILE = '</pre><script>alert("x")</script><img src=//example.invalid onerror=x>\x1b[2J'
SCRIPT = f"""
import torch
table, rows = torch.ones(10, 4), torch.tensor([[1, 2, 3], [4, 10, 6]])
table[2, 1] = torch.nan
torch.nn.functional.embedding(rows, table)  # {HOSTILE}
"""
OUR_TAGS = "html head meta title style body h1 h2 p b pre code div span details summary img footer"


class Page(HTMLParser):
    """Its text outside the folded parts, and its pictures. It checks that it loads nothing."""

    def __init__(self, path):
        super().__init__()
        self.text, self.pictures, self._is_folded = "", {}, False
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        assert tag in (*OUR_TAGS.split(), "figure", "figcaption")
        assert not any(name.startswith("on") for name in given)
        self._is_folded |= tag == "details"
        if tag == "img":
            assert given["src"].startswith("data:image/png;base64,")
            png = base64.b64decode(given["src"].partition(",")[2])
            self.pictures[given["alt"]] = np.array(Image.open(io.BytesIO(png)))

    def handle_endtag(self, tag):
        self._is_folded &= tag != "details"

    def handle_data(self, data):
        assert "\x1b" not in data
        self.text += "" if self._is_folded else data


def page_of(folder, tmp_path, *options):
    finished = run(*GDB_TORCH, "report", folder, "--html", tmp_path / "page.html", *options)
    assert finished.returncode == 1, finished.stdout
    return Page(tmp_path / "page.html"), finished.stdout


def test_a_failure_with_its_source_and_the_pictures_of_its_tensors(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    debug("--report", tmp_path / "out", script=tmp_path / "train.py", env=without_launcher())
    page, output = page_of(tmp_path / "out", tmp_path, "--json")
    assert "rank 0 of 1 failed first" in page.text and "[1, 1] is 10" in page.text
    assert f"embedding(rows, table)  # {HOSTILE[:-4]}\\x1b[2J" in page.text
    magenta = (page.pictures["weight (table)"] == (255, 0, 255)).all(axis=2)
    assert magenta.shape == (10, 4) and np.argwhere(magenta).tolist() == [[2, 1]]
    assert page.pictures["indices (rows)"][1, 1].tolist() == [255, 255, 255]
    assert "pictures" not in last_json(output)["first_failure"]


def test_the_ranks_of_an_earlier_release_side_by_side(tmp_path):
    shutil.copytree(STORED / "reports-1", tmp_path / "out")
    for file in (tmp_path / "out").iterdir():
        file.write_text(json.dumps({**json.loads(file.read_text()), "host": HOSTILE}))
    page, output = page_of(tmp_path / "out", tmp_path)
    assert output.splitlines()[0] in page.text and output.endswith("page.html\n")
    assert page.text.index("rank 1 </pre>") < page.text.index("ranks 0, 2 </pre>")


def test_a_scene_with_a_bad_gaussian(tmp_path):
    raw = parameters(5000)
    raw["scales"][4321, 2] = np.nan
    ply = write_ply(tmp_path / "<script>.ply", columns(raw))
    answer = inspect(ply, "--html", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert answer.status == 1 and answer.text.startswith(inspect(ply).text)
    assert "in <script>.ply" in page.text and "first: 4321" in page.text
    assert (page.pictures["exp(scale)"][:, 2] == (255, 0, 255)).all(axis=1).sum() == 1
    assert len(page.pictures) == 6


@pytest.mark.parametrize("file", [STORED / "call-1.snapshot", SNAPSHOT_1], ids=["call", "snapshot"])
def test_a_saved_call_and_that_nothing_is_overwritten(file, tmp_path):
    options = [file, "--html", tmp_path / "page.html"]
    assert inspect(*options).status == inspect(file).status
    page = Page(tmp_path / "page.html")
    assert inspect(file).text.splitlines()[0] in page.text and len(page.pictures) >= 3
    assert inspect(*options).status == 2 and inspect(*options, "--force").status != 2
