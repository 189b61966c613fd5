"""Tiny libraries that fail to load, and a tiny torch for them to fail against."""

import sysconfig

from tests.support.processes import succeed

OLD_ABI = "-D_GLIBCXX_USE_CXX11_ABI=0"
MODULE_SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
# Mangled names depend only on these declarations, and the real header takes long to compile.
STRING = """
#include <bits/stringfwd.h>
"""
C10 = """
namespace c10 {
struct Device { Device(const std::string&); };
Device::Device(const std::string&) {}
void check(int, bool) {}
const char* label() { return ""; }
__attribute__((visibility("hidden"))) void internal() {}
}
"""
TORCH_CPU = """
namespace at {
void zeros(long) {}
struct Tensor { template <class T> T* data_ptr() const { return nullptr; } };
template long* Tensor::data_ptr<long>() const;
}
"""
TORCH_INIT = """
import ctypes
ctypes.CDLL(f"{__path__[0]}/lib/libtorch_python.so")
"""


def module_source(name):
    """The source of a Python module with nothing in it."""
    return f"""
    struct Definition {{ long head[5]; const char *name, *doc; long size, rest[5]; }};
    static Definition definition = {{{{1}}, "{name}", nullptr, -1}};
    extern "C" void* PyModule_Create2(Definition*, int);
    extern "C" void* PyInit_{name}() {{ return PyModule_Create2(&definition, 1013); }}
    """


def library(path, *sources, flags=()):
    """Link these sources, each compiled by itself, into a shared library."""
    path.parent.mkdir(parents=True, exist_ok=True)
    files = [path.with_name(f"{path.name}-{number}.cpp") for number in range(len(sources))]
    for file, source in zip(files, sources):
        file.write_text(source)
    options = ["-shared", "-fPIC", "-Wl,--no-as-needed", f"-Wl,-soname,{path.name}"]
    succeed("c++", *options, *files, *flags, "-o", path)
    return path


def tiny_torch(root, flags=(), cuda=None):
    """Write a package named torch under `root`, and return the folder of its libraries."""
    folder = root / "torch/lib"
    library(folder / "libc10.so", STRING + C10, flags=flags)
    library(folder / "libtorch_cpu.so", TORCH_CPU)
    links = [f"-L{folder}", "-Wl,-rpath,$ORIGIN", "-lc10", "-ltorch_cpu"]
    if cuda:
        library(folder / "libc10_cuda.so", "namespace c10::cuda { void SetDevice(char) {} }")
        links.append("-lc10_cuda")
    library(folder / "libtorch_python.so", "", flags=links)
    (root / "torch/__init__.py").write_text(TORCH_INIT)
    (root / "torch/version.py").write_text(f"__version__ = '9.1'\ncuda: str = {cuda!r}\n")
    return folder
