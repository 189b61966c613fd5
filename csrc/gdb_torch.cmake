# gdb_torch_debug(TARGET [LINE_INFO]) builds a target for debugging and links the helper into it.
function(gdb_torch_debug target)
  set(host -g)
  set(device -g -lineinfo)
  if(NOT "LINE_INFO" IN_LIST ARGN)
    set(host -g -O0)
    set(device -g -G -O0)
  endif()
  # Link-time optimisation hides variables, and nvcc refuses it beside -G.
  foreach(suffix "" _DEBUG _RELEASE _RELWITHDEBINFO _MINSIZEREL)
    set_property(TARGET ${target} PROPERTY INTERPROCEDURAL_OPTIMIZATION${suffix} OFF)
  endforeach()
  get_filename_component(loader "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../loader.py" ABSOLUTE)
  if(NOT EXISTS "${loader}")  # In a checkout, csrc is beside the package.
    get_filename_component(loader "${loader}/../gdb_torch/loader.py" ABSOLUTE)
  endif()
  string(HEX "${loader}" loader)
  target_sources(${target} PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/gdb_torch.cpp")
  target_compile_definitions(${target} PRIVATE "GDB_TORCH_LOADER=\"${loader}\"")
  target_compile_features(${target} PRIVATE cxx_std_17)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:C,CXX>:${host}>" "$<$<COMPILE_LANGUAGE:CUDA>:${device}>")
endfunction()
