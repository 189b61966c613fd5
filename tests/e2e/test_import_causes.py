"""Each cause of a failed import, on libraries that really fail to load."""

import sys

import pytest

from gdb_torch.doctor import loading
from gdb_torch.doctor.report import Report
from gdb_torch.errors import Error
from gdb_torch.linking import causes
from gdb_torch.linking.attempts import Attempt, LoadError
from tests.support.linking import MODULE_SUFFIX, OLD_ABI, STRING, library, module_source, tiny_torch

DEVICE = (
    STRING
    + """
namespace c10 { struct Device { Device(const std::string&); }; }
void use(const std::string& name) { c10::Device device(name); }
"""
)
SET_DEVICE = "namespace c10::cuda { void SetDevice(int); } void use() { c10::cuda::SetDevice(0); }"
CALLS_BLEND = "void blend(int); void use() { blend(1); }"


@pytest.fixture(scope="module")
def cpu_torch(tmp_path_factory):
    return tiny_torch(tmp_path_factory.mktemp("cpu"))


@pytest.fixture(scope="module")
def old_cuda_torch(tmp_path_factory):
    return tiny_torch(tmp_path_factory.mktemp("cuda"), [OLD_ABI], cuda="12.4")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, cpu_torch):
    """The current folder, whose name has a space in it. Python imports the tiny CPU torch."""
    folder = tmp_path / "my work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PYTHONPATH", str(cpu_torch.parent.parent))
    return folder


def examine(subject="ext"):
    """Doctor's checks of the import."""
    report = Report()
    loading.check(report, sys.executable, subject, loading.find(sys.executable, subject))
    return report.checks


def assert_cause(checks, rule, *phrases, status="error"):
    assert [(check.cause, check.status) for check in checks] == [(rule, status)], checks
    for phrase in phrases:
        assert phrase in f"{checks[0].message}\n{checks[0].fix}"


def extension(path, source, *others, flags=()):
    return library(path, source + module_source(path.name.partition(".")[0]), *others, flags=flags)


def package(folder, init):
    (folder / "pkg").mkdir(exist_ok=True)
    (folder / "pkg/__init__.py").write_text(init)
    return folder / "pkg"


@pytest.mark.parametrize(
    ("source", "rule", "phrase"),
    [
        ("#define _GLIBCXX_USE_CXX11_ABI 0" + DEVICE, "C++-ABI-mismatch", "ABI=0, but torch 9.1"),
        (
            "namespace c10 { void check(int); } auto use = c10::check;",
            "built-for-another-torch",
            "needed: c10::check(int)\nfound:  c10::check(int, bool)",
        ),
        (
            "namespace at { void gone(); } auto use = at::gone;",
            "built-for-another-torch",
            "nothing named at::gone",
        ),
        (
            STRING + "namespace c10 { std::string label(); } auto use = c10::label;",
            "built-for-another-torch",
            "differ in the return type",
        ),
        (
            "namespace c10 { void internal(); } auto use = c10::internal;",
            "symbol-not-exported",
            "libc10.so",
        ),
        (
            "namespace at { void zeros(long); } auto use = at::zeros;",
            "library-not-linked",
            "-ltorch_cpu",
        ),
        (SET_DEVICE, "CUDA-extension-with-a-CPU-torch", "c10::cuda::SetDevice(int)"),
        (
            "namespace at { struct Tensor { template <class T> T* data_ptr() const; }; }"
            "auto use = &at::Tensor::data_ptr<long long>;",
            "template-not-instantiated",
            "found:  long* at::Tensor::data_ptr<long>() const",
        ),
    ],
)
def test_a_symbol_of_torch(folder, cpu_torch, source, rule, phrase):
    extension(folder / "ext.so", source, flags=[f"-L{cpu_torch}", "-lc10"])
    assert_cause(examine(), rule, phrase)


@pytest.mark.parametrize(
    ("source", "rule", "phrase"),
    [
        (DEVICE, "C++-ABI-mismatch", "ABI=1, but torch 9.1 with _GLIBCXX_USE_CXX11_ABI=0"),
        (SET_DEVICE, "built-for-another-torch", "found:  c10::cuda::SetDevice(char)"),
    ],
)
def test_an_old_torch_with_cuda(folder, old_cuda_torch, monkeypatch, source, rule, phrase):
    monkeypatch.setenv("PYTHONPATH", str(old_cuda_torch.parent.parent))
    extension(folder / "ext.so", source, flags=[f"-L{old_cuda_torch}", "-lc10", "-lc10_cuda"])
    assert_cause(examine(), rule, phrase)


@pytest.mark.parametrize(
    ("caller", "definition", "rule", "phrase"),
    [
        (
            CALLS_BLEND,
            "",
            "definition-left-out-of-the-link",
            "blend(int), which is defined nowhere",
        ),
        (
            CALLS_BLEND,
            "namespace ops { void blend(int) {} }",
            "definition-left-out-of-the-link",
            "ops::blend(int)",
        ),
        (
            CALLS_BLEND,
            "void blend(long) {}",
            "signature-mismatch",
            "needed: blend(int)\nfound:  blend(long)",
        ),
        (
            CALLS_BLEND,
            'extern "C" void blend(int) {}',
            "extern-C-mismatch",
            "as a C++ function, but",
        ),
        (
            'extern "C" ' + CALLS_BLEND,
            "void blend(int) {}",
            "extern-C-mismatch",
            "as a C function, but",
        ),
        (CALLS_BLEND, "static void blend(int) {}", "symbol-not-exported", "static"),
        (
            "template <class T> void blend(T); auto use = blend<double>;",
            "template <class T> void blend(T) {} template void blend(float);",
            "template-not-instantiated",
            "found:  void blend<float>(float)",
        ),
        (
            "struct Base { virtual void run(); }; Base base;",
            "",
            "definition-left-out-of-the-link",
            "every virtual function of Base",
        ),
        (
            STRING + "void blend(std::string*); auto use = blend;",
            "#define _GLIBCXX_USE_CXX11_ABI 0" + STRING + "void blend(std::string*) {}",
            "C++-ABI-mismatch",
            "the object files of ext.so",
        ),
        (
            "void read(float); auto use = read;",
            "",
            "definition-left-out-of-the-link",
            "read(float)",
        ),
        (
            'extern "C" void PyGone_Call(); auto use = PyGone_Call;',
            "",
            "built-for-another-Python",
            "has no PyGone_Call",
        ),
    ],
)
def test_a_symbol_of_its_own(folder, caller, definition, rule, phrase):
    extension(folder / "ext.so", caller, definition)
    assert_cause(examine(), rule, phrase)


def test_its_own_function_in_a_namespace_of_torch_is_only_a_guess(folder):
    extension(folder / "ext.so", "namespace at::mine { void blend(); void use() { blend(); } }")
    failed, guess = examine()
    assert (failed.status, failed.cause) == ("error", "")
    assert (guess.status, guess.cause) == ("warning", "definition-left-out-of-the-link")


def test_an_overload_from_a_header_is_not_taken_for_its_own_definition(folder):
    declared = "namespace c10 { void check(int); inline void check() { check(0); } }"
    extension(folder / "ext.so", declared + "void use() { c10::check(); }")
    assert_cause(examine(), "built-for-another-torch", "found:  c10::check(int, bool)")


def test_another_torch_with_the_other_abi_too(folder):
    source = STRING + "namespace c10 { void check(std::string*); } auto use = c10::check;"
    extension(folder / "ext.so", source, flags=[OLD_ABI])
    assert_cause(examine(), "built-for-another-torch", "also has the other C++ ABI")


def test_a_second_cause_is_given_too(folder, cpu_torch):
    extension(
        folder / "ext.so",
        DEVICE,
        CALLS_BLEND.replace("use", "more"),
        flags=[OLD_ABI, f"-L{cpu_torch}", "-lc10"],
    )
    assert {each.cause for each in examine()} == {
        "C++-ABI-mismatch",
        "definition-left-out-of-the-link",
    }


def test_a_cuda_build_that_links_to_torchs_cuda_library(folder, old_cuda_torch):
    extension(folder / "ext.so", "", flags=[f"-L{old_cuda_torch}", "-lc10_cuda"])
    assert_cause(examine(), "CUDA-extension-with-a-CPU-torch", "libc10_cuda.so", "a CPU build")


@pytest.mark.parametrize("subject", ["ext", "ext.so"])
def test_a_bare_module_that_needs_torch_first_gets_a_warning(folder, cpu_torch, subject):
    extension(folder / "ext.so", DEVICE, flags=[f"-L{cpu_torch}", "-lc10"])
    assert_cause(examine(subject), "torch-not-imported-first", "libc10.so", status="warning")


def test_a_package_that_imports_torch_first_is_healthy(folder, cpu_torch):
    home = package(folder, "import torch\nfrom . import _C\n")
    extension(home / f"_C{MODULE_SUFFIX}", DEVICE, flags=[f"-L{cpu_torch}", "-lc10"])
    assert_cause(examine("pkg"), "", status="ok")
    assert_cause(examine("pkg._C"), "", status="ok")


def test_a_library_that_is_elsewhere_or_missing(folder):
    needed = library(folder / "lib/libblend.so.1", "void blend(int) {}")
    extension(folder / "ext.so", CALLS_BLEND, flags=[needed])
    assert_cause(examine(), "library-not-on-the-search-path", f"add {folder}/lib to")
    needed.rename(folder / "lib/libblend.so.2")
    assert_cause(examine(), "missing-library", "ext.so needs libblend.so.1", "libblend.so.2")


def test_a_library_that_is_too_old(folder):
    def build(script):
        (folder / "versions").write_text(script)
        flags = [f"-Wl,--version-script={folder}/versions"]
        return library(folder / "libblend.so", "void blend(int) {}", flags=flags)

    extension(
        folder / "ext.so",
        CALLS_BLEND,
        flags=[build("GLIBCXX_3.4.32 { *; };"), "-Wl,-rpath,$ORIGIN"],
    )
    build("GLIBCXX_3.4.9 {}; GLIBCXX_3.4.29 { *; };")
    assert_cause(examine(), "library-too-old", "needs GLIBCXX_3.4.32", "up to GLIBCXX_3.4.29")


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        (module_source("other"), "it has PyInit_other"),
        ("void PyInit_ext() {}", 'lacks extern "C"'),
        (
            "namespace torch { struct Library { Library(); }; Library::Library() {} }",
            "load_library",
        ),
    ],
)
def test_a_missing_init_function(folder, source, phrase):
    library(folder / "ext.so", source)
    assert_cause(examine(), "missing-PyInit-function", phrase)


def test_a_module_for_another_python(folder):
    file = "ext.cpython-36m-x86_64-linux-gnu.so"
    built = extension(package(folder, "from . import ext\n") / file, "")
    (folder / file).write_bytes(built.read_bytes())
    for subject in ("ext", "pkg", file):
        assert_cause(examine(subject), "built-for-another-Python", "for Python 3.6, but")


@pytest.mark.parametrize(
    ("handler", "rule"),
    [
        ("raise KeyError('no library') from error", "definition-left-out-of-the-link"),
        ("raise RuntimeError('please build it')", "definition-left-out-of-the-link"),
        ("1 / 0", ""),
    ],
)
def test_a_chain_is_followed_unless_the_handler_failed_by_itself(folder, handler, rule):
    load = "ctypes.CDLL(f'{__path__[0]}/ops.so')"
    init = f"import ctypes\ntry:\n    {load}\nexcept OSError as error:\n    {handler}\n"
    library(package(folder, init) / "ops.so", CALLS_BLEND)
    assert_cause(examine("pkg"), rule)


def test_a_package_that_hides_its_failure(folder):
    library(package(folder, "") / "ops.so", CALLS_BLEND + 'auto schema = "nms(Tensor a)";')
    rule = "definition-left-out-of-the-link"
    assert_cause(examine("pkg"), rule, "without any of its compiled", status="warning")
    package(folder, "raise RuntimeError('operator pkg::nms does not exist')")
    assert_cause(examine("pkg"), rule, "pkg::nms is missing because")
    package(folder, "raise RuntimeError('operator pkg::misspelt does not exist')")
    assert_cause(examine("pkg"), "")


def test_no_cause_is_given_that_the_files_do_not_show(folder):
    healthy = extension(folder / "ext.so", CALLS_BLEND, "void blend(int) {}")
    for path in (healthy, folder / "deleted.so"):
        error = LoadError(f"{path}: undefined symbol: _Z5blendi")
        (finding,) = causes.explain(Attempt([error], "3.11"))
        assert finding.severity == "note" and "blend(int)" in finding.message


def test_a_file_that_is_no_library_is_refused(folder):
    whole = library(folder / "whole.so", "").read_bytes()
    for name, content in {"empty.so": b"", "text.so": b"text" * 99, "cut.so": whole[:999]}.items():
        (folder / name).write_bytes(content)
        with pytest.raises(Error, match=f"{name} is not a shared library"):
            examine(name)
    with pytest.raises(Error, match="there is no such file"):
        examine("absent.so")
    with pytest.raises(Error, match="is not a shared library"):
        examine("/bin/sh")
