"""The log that GDB_TORCH_DEBUG turns on, and the errors that are logged or raised."""

import importlib.util

import pytest


@pytest.fixture
def load_log(monkeypatch):
    """Loads a private copy of the module, since it reads GDB_TORCH_DEBUG only on import."""
    copies = []

    def load(**variables):
        monkeypatch.delenv("GDB_TORCH_DEBUG", raising=False)
        monkeypatch.delenv("GDB_TORCH_STRICT", raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        spec = importlib.util.find_spec("gdb_torch.system.log")
        log = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(log)
        copies.append(log)
        return log

    yield load
    for log in copies:
        for handler in log.logger.handlers:
            handler.close()


def meet_an_expected_error(log, message="no such file"):
    with log.expected(OSError):
        raise FileNotFoundError(message)


def meet_an_unexpected_error(log):
    try:
        raise KeyError("our mistake")
    except Exception as error:
        log.unexpected(error)


@pytest.mark.parametrize("variables", [{}, {"GDB_TORCH_DEBUG": ""}, {"GDB_TORCH_DEBUG": "0"}])
def test_the_log_is_off_unless_asked_for(load_log, capsys, variables):
    log = load_log(**variables)
    meet_an_expected_error(log)
    meet_an_unexpected_error(log)
    assert capsys.readouterr() == ("", "")


def test_the_value_1_logs_the_error_and_its_place_to_standard_error(load_log, capsys):
    meet_an_expected_error(load_log(GDB_TORCH_DEBUG=1))
    output, errors = capsys.readouterr()
    assert output == "" and errors.count("\n") == 1
    assert "test_log.py:" in errors and "meet_an_expected_error" in errors
    assert "FileNotFoundError('no such file')" in errors


def test_a_path_is_appended_to(load_log, capsys, tmp_path):
    file = tmp_path / "log"
    file.write_text("earlier\n")
    for message in ("one run", "another run"):
        meet_an_expected_error(load_log(GDB_TORCH_DEBUG=file), message)
    earlier, first, second = file.read_text().splitlines()
    assert earlier == "earlier" and "one run" in first and "another run" in second
    assert capsys.readouterr() == ("", "")


def test_an_unwritable_path_is_named_and_standard_error_is_used(load_log, capsys, tmp_path):
    file = tmp_path / "absent/log"
    meet_an_expected_error(load_log(GDB_TORCH_DEBUG=file))
    complaint, entry = capsys.readouterr().err.splitlines()
    assert complaint.endswith(f"cannot write the log to {file}: No such file or directory")
    assert "FileNotFoundError('no such file')" in entry


def test_the_programs_own_logging_hears_nothing(load_log, caplog):
    caplog.set_level("DEBUG")
    meet_an_expected_error(load_log(GDB_TORCH_DEBUG=1))
    assert not caplog.records


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_other_errors_than_the_expected_ones_pass_through(load_log, capsys, error):
    log = load_log(GDB_TORCH_DEBUG=1)
    with pytest.raises(error), log.expected(OSError):
        raise error
    assert capsys.readouterr().err == ""


def test_an_expected_error_is_not_raised_even_when_strict(load_log, capsys):
    meet_an_expected_error(load_log(GDB_TORCH_DEBUG=1, GDB_TORCH_STRICT=1))
    assert "no such file" in capsys.readouterr().err


@pytest.mark.parametrize("variables", [{}, {"GDB_TORCH_STRICT": "0"}])
def test_an_unexpected_error_is_logged_with_its_traceback(load_log, capsys, variables):
    meet_an_unexpected_error(load_log(GDB_TORCH_DEBUG=1, **variables))
    errors = capsys.readouterr().err
    assert "internal error\nTraceback" in errors and errors.endswith("KeyError: 'our mistake'\n")


def test_an_unexpected_error_is_raised_when_strict(load_log):
    with pytest.raises(KeyError, match="our mistake"):
        meet_an_unexpected_error(load_log(GDB_TORCH_STRICT=1))
