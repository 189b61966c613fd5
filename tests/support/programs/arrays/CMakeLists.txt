# A project of scikit-build-core and nanobind. As it stands, it builds small and stripped.
cmake_minimum_required(VERSION 3.18)
project(arrays LANGUAGES CXX)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
nanobind_add_module(arrays LTO arrays.cpp)
add_custom_command(TARGET arrays POST_BUILD COMMAND ${CMAKE_STRIP} $<TARGET_FILE:arrays>)
install(TARGETS arrays DESTINATION .)
