"""Fills a template. Whatever comes from a program or a file is escaped, and so stays text."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple, Sequence

import jinja2
import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import CudaLexer, PythonLexer

from .. import __version__
from ..errors import escape_controls
from ..system import paths


class Card(NamedTuple):
    """One tensor on a page."""

    name: str
    kind: str  # Its dtype, shape and device.
    figures: str
    picture: dict[str, Any] | None = None  # As from analysis/thumbnails.py.


def _printable(value: Any) -> Any:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return escape_controls(value) if is_text else value


def _highlighted(lines: Sequence[str], file: str) -> list[Markup]:
    """Pygments escapes the code itself."""
    lexer = PythonLexer if file.endswith(".py") else CudaLexer
    code = "\n".join(escape_controls(line, keep="\t") for line in lines)
    coloured = pygments.highlight(code, lexer(stripnl=False), HtmlFormatter(nowrap=True))
    return [Markup(line) for line in coloured.split("\n")[: len(lines)]]


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["highlighted"] = _highlighted
    return environment.get_template(template).render(version=__version__, **values)


def save(page: str, file: str, force: bool) -> str:
    """Write the page, and return a line that says so."""
    with paths.saving(file, force) as draft:
        draft.write_text(page, encoding="utf-8")
    return escape_controls(f"wrote {file}", keep="")
