"""What a frame does with an exception is foreseen from its source."""

import pytest

from gdb_torch.cpython.pyhandlers import Handlers, Outcome, Raised

RAISED = Raised(("OutOfMemoryError", "RuntimeError"), "CUDA Out of memory")
TRY = "try:\n  op() #\n"
NAMED = TRY + "except RuntimeError as e:\n  "


def outcome(source, function="<module>", raised=RAISED, is_users=True):
    """For a throw on the line that ends with a #."""
    lines = source.splitlines(keepends=True)
    (line,) = (number for number, text in enumerate(lines, 1) if text.rstrip().endswith("#"))
    return Handlers(lines, line, function, is_users).outcome(raised)


@pytest.mark.parametrize(
    "source",
    [
        TRY + "except: pass",
        TRY + "except (OSError, torch.cuda.OutOfMemoryError): y = fallback(x)",
        TRY + "except KeyboardInterrupt: sys.exit()\nexcept Exception: pass",
        NAMED + "print(f'skipped: {e}'); self.logger.exception(e)",
        NAMED + "if 'out of memory' in str(e).lower(): shrink()\n  else: raise e",
        NAMED + "if 'memory' not in str(e) and strict: raise",
        NAMED + "if 'cuDNN' in str(e) or 'memory' in str(e): continue\n  raise",
        "with torch.no_grad(), contextlib.suppress(OSError, RuntimeError): op() #",
        "try:\n  try:\n    op() #\n  except RuntimeError: raise\n  finally: f()\nexcept: pass",
        "try:\n  try: f()\n  except OSError:\n    op() #\nexcept: pass",
    ],
)
def test_it_ends(source):
    assert outcome(source) is Outcome.ENDS


@pytest.mark.parametrize(
    "source",
    [
        "op() #",
        TRY + "finally: close()",
        TRY + "except ValueError: pass",
        TRY + "except MyError: pass",
        TRY + "except RuntimeError: raise\nexcept Exception: pass",
        NAMED + "save(model); raise e",
        NAMED + "if attempt == 3: raise",
        NAMED + "if 'cuDNN' not in str(e): raise",
        NAMED + "if 'memory' in str(e) and size > 1: continue\n  raise",
        NAMED + "if 'memory' in str(e): raise",
        "try: f()\nexcept: pass\nelse:\n  op() #",
        "try: f()\nexcept:\n  op() #",
        "try: f()\nexcept: pass\nop() #",
        "with suppress(OSError):\n  op() #",
        "with pytest.raises(RuntimeError, match='other'):\n  op() #",
    ],
)
def test_it_goes_on(source):
    assert outcome(source) is Outcome.GOES_ON


@pytest.mark.parametrize(
    "source",
    [
        NAMED + "last = e",
        NAMED + "future.set_exception(e)",
        NAMED + "errors.append(str(e))",
        NAMED + "raise Failed(f'{e}')",
        NAMED + "assert False",
        NAMED + "parser.error(e)",
        TRY + "except: info = sys.exc_info()",
        TRY + "except: queue.put(traceback.format_exc())",
        TRY + "except: sys.exit(1)",
        TRY + "except MyError as e: keep(e)\nexcept: pass",
        "class A:\n  def give_up(self): raise\n" + TRY + "except: a.give_up()",
        TRY + "except: pass\nsyntax of a $ later Python",
    ],
)
def test_it_may_be_kept(source):
    assert outcome(source) is Outcome.MAY_BE_KEPT


def test_only_the_frames_own_handlers_count():
    assert outcome("try:\n  def f():\n    op() #\nexcept: pass", "f") is Outcome.GOES_ON
    assert outcome("try:\n  def f(): op() #\nexcept: pass", "f") is Outcome.GOES_ON
    assert outcome("try:\n  f = lambda: op() #\nexcept: pass", "<lambda>") is Outcome.GOES_ON
    assert outcome("def f():\n  try: op() #\n  except: pass", "f") is Outcome.ENDS


def test_the_users_code_may_keep_it_if_it_has_no_source():
    assert Handlers([], 1, "<module>", is_users=True).outcome(RAISED) is Outcome.MAY_BE_KEPT
    assert Handlers([], 1, "_run_code", is_users=False).outcome(RAISED) is Outcome.GOES_ON


def test_a_librarys_broad_handler_may_carry_it_off():
    assert outcome(TRY + "except: self.hook(self)", is_users=False) is Outcome.MAY_BE_KEPT
    assert outcome(TRY + "except RuntimeError: fallback()", is_users=False) is Outcome.ENDS


def test_only_a_broad_handler_surely_takes_an_unknown_class():
    unknown = Raised((), "stoi")
    assert outcome(TRY + "except RuntimeError: pass", raised=unknown) is Outcome.GOES_ON
    assert outcome(TRY + "except Exception: pass", raised=unknown) is Outcome.ENDS
    assert outcome(TRY + "except ValueError as e: f(e)", raised=unknown) is Outcome.MAY_BE_KEPT
