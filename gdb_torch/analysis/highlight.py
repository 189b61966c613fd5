"""Terminal colours for a tensor's text."""

from __future__ import annotations

from ..errors import Error


def highlight(text: str) -> str:
    try:
        import pygments
        from pygments.formatters import TerminalFormatter
        from pygments.lexers import PythonLexer
        from pygments.token import Generic
    except ImportError:
        raise Error("colour needs Pygments") from None
    tokens = (
        (Generic.Error if word in ("nan", "inf", "nanj", "infj") else kind, word)
        for kind, word in PythonLexer(ensurenl=False).get_tokens(text)
    )
    return str(pygments.format(tokens, TerminalFormatter(bg="dark")))
