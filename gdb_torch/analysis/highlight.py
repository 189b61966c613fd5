"""Terminal colours for a tensor's text, and for source code."""

from __future__ import annotations

from ..errors import Error


def highlight(text: str, file: str = "") -> str:
    """`file` is the name of the source file that the text is from, if it is not a tensor's."""
    try:
        import pygments
        from pygments.formatters import TerminalFormatter
        from pygments.lexers import CudaLexer, PythonLexer
        from pygments.token import Generic
    except ImportError:
        raise Error("colour needs Pygments") from None
    lexer = CudaLexer if file and not file.endswith(".py") else PythonLexer
    tokens = (
        (Generic.Error if word in ("nan", "inf", "nanj", "infj") else kind, word)
        for kind, word in lexer(ensurenl=False, stripnl=False).get_tokens(text)
    )
    return str(pygments.format(tokens, TerminalFormatter(bg="dark")))
