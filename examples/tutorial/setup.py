from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(
    name="rownorm",
    ext_modules=[CppExtension("rownorm", ["rownorm.cpp"])],
    cmdclass={"build_ext": BuildExtension},
)
