// Finds the variables of the extensions, and of the libraries that only they need.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "checks/watch/heap_blocks.h"
#include "checks/watch/symbols.h"
#include "hooks/imports.h"

namespace gdb_torch {

constexpr size_t kMostBytesOfPointers = 8 << 20;  // No more of one place is searched for them.

inline bool is_among(Word address, const std::vector<Bytes>& places) {
  const auto has_it = [&](Bytes place) { return address - Word(place.start) < place.size; };
  return std::any_of(places.begin(), places.end(), has_it);
}

class KeptVariables {
 public:
  std::vector<Bytes> own;     // Those of the extensions themselves.
  std::vector<Bytes> others;  // This thread's, and those of the libraries that they need.
  std::vector<Bytes> own_code, torchs_code;
  std::vector<Bytes> files;  // All that is loaded. A word in one may look like the size of a block.
  std::set<Word> shared;     // What torch points to as well, such as the tables of pybind11.
  bool may_have_surface = false;  // Kernels write to one by a handle, and it has no address.

  void find() {
    Libraries libraries;
    dl_iterate_phdr(note_library, &libraries);
    std::set<std::string> of_torch, of_extensions;
    for (const auto& [name, library] : libraries) {
      if (library.is_torchs) add_with_needed(libraries, name, of_torch);
      if (library.is_extension) add_with_needed(libraries, name, of_extensions);
    }
    for (const auto& [name, library] : libraries) {
      files.push_back(library.whole);
      if (library.is_torchs && name.rfind("libtorch", 0) == 0) torchs_code.push_back(library.code);
      if (name == "libtorch_python.so") {
        for (const Word word : words_in(library.variables)) {
          if (may_be_block(word)) shared.insert(word);
        }
      }
      const bool is_helper = of_extensions.count(name) && !of_torch.count(name);
      if (!library.is_extension && (!is_helper || is_runtime(name))) continue;
      std::vector<Bytes>& places = library.is_extension ? own : others;
      places.insert(places.end(), library.variables.begin(), library.variables.end());
      may_have_surface |= library.makes_surfaces;
      if (library.is_extension) own_code.push_back(library.code);
      if (library.of_thread.start) add_thread_locals(library);
    }
  }

 private:
  struct Library {
    const char* path;
    char* base;
    bool is_torchs, is_extension, makes_surfaces;
    std::vector<std::string> needed;
    std::vector<Bytes> variables;
    Bytes code{}, whole{};
    Bytes of_thread{};  // Its thread_local variables. They have no start before their first use.
  };

  using Libraries = std::multimap<std::string, Library>;

  static int note_library(dl_phdr_info* file, size_t, void* libraries) {
    const std::string_view path = file->dlpi_name;
    Library library{
        file->dlpi_name, as_address(file->dlpi_addr),
        path.empty() || path.find("/torch/lib/") != path.npos || is_ours(*file)};
    library.is_extension = !library.is_torchs && needs_torch(*file);
    library.makes_surfaces = library.is_extension && imports(*file, "cudaCreateSurfaceObject");
    for (const char* name : libraries_needed_by(*file)) library.needed.emplace_back(name);
    for (int at = 0; at < file->dlpi_phnum; ++at) {
      const auto& part = file->dlpi_phdr[at];
      if (part.p_type == PT_TLS) {
        char* start = static_cast<char*>(file->dlpi_tls_data);
        library.of_thread = {start, round_up(part.p_memsz, sizeof(Word))};
      }
      if (part.p_type == PT_LOAD) {
        char* start = as_address(file->dlpi_addr + part.p_vaddr);
        if (!library.whole.start) library.whole.start = start;
        library.whole.size = start + part.p_memsz - library.whole.start;
      }
      if (part.p_type == PT_LOAD && part.p_flags & PF_X) {
        const Word code = file->dlpi_addr + part.p_vaddr;
        library.code = {as_address(code), part.p_memsz};
      }
      if (part.p_type != PT_LOAD || !(part.p_flags & PF_W)) continue;
      const Word start = (file->dlpi_addr + part.p_vaddr) / sizeof(Word) * sizeof(Word);
      const size_t size = round_up(std::min(part.p_memsz, kMostBytesOfPointers), sizeof(Word));
      library.variables.push_back({as_address(start), size});
    }
    static_cast<Libraries*>(libraries)->emplace(file_name_in(path), std::move(library));
    return 0;
  }

  // Unless NDEBUG is defined, pybind11 counts the references that each thread takes.
  void add_thread_locals(const Library& library) {
    const auto [start, size] = library.of_thread;
    const char* name = "_ZZN8pybind116handle15inc_ref_counterEmE7counter";
    const size_t counter =
        std::min(size, find_symbol(library.path, library.base, name).value_or(size));
    const size_t after = counter + sizeof(size_t);
    if (counter) others.push_back({start, counter});
    if (after < size) others.push_back({start + after, size - after});
  }

  static std::string file_name_in(std::string_view path) {
    return std::string(path.substr(path.rfind('/') + 1));
  }

  static void add_with_needed(
      const Libraries& libraries, const std::string& name, std::set<std::string>& names) {
    if (!names.insert(name).second) return;
    for (auto [at, end] = libraries.equal_range(name); at != end; ++at) {
      for (const std::string& needed : at->second.needed) {
        add_with_needed(libraries, file_name_in(needed), names);
      }
    }
  }

  // An extension may bring its own copy of one, whose state is no part of any result.
  static bool is_runtime(const std::string& name) {
    for (const char* start : {"libcudart", "libcuda.", "libgomp", "libomp", "libiomp", "libtbb"}) {
      if (!name.rfind(start, 0)) return true;
    }
    return false;
  }
};

}  // namespace gdb_torch
