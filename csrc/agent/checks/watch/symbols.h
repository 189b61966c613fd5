// Looks up a local symbol, which only a library's file has.
#pragma once

#include <elf.h>

#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/copies.h"
#include "core/runtime.h"

namespace gdb_torch {

// There are none if the file does not have them all.
template <typename Item>
std::vector<Item> items_in(std::ifstream& file, size_t offset, size_t count) {
  constexpr size_t kMost = 1 << 28;
  std::vector<Item> items(count <= kMost ? count : 0);
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(items.data()), std::streamsize(items.size() * sizeof(Item)));
  return file ? items : std::vector<Item>();
}

// Its offset in the library or, if it is thread_local, among those variables. It is nothing unless
// the library itself defines it, and nothing if its file has been built anew since it was loaded.
inline std::optional<size_t> value_of_symbol(const char* path, char* base, std::string_view name) {
  std::ifstream file(path, std::ios::binary);
  const auto header = items_in<Elf64_Ehdr>(file, 0, 1);
  Elf64_Ehdr loaded{};
  read_own_memory({base, sizeof loaded}, reinterpret_cast<char*>(&loaded));
  if (header.empty() || header[0].e_shoff != loaded.e_shoff) return std::nullopt;
  const auto sections = items_in<Elf64_Shdr>(file, header[0].e_shoff, header[0].e_shnum);
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_SYMTAB || table.sh_link >= sections.size()) continue;
    const Elf64_Shdr& texts = sections[table.sh_link];
    auto names = items_in<char>(file, texts.sh_offset, texts.sh_size);
    names.push_back('\0');
    const size_t count = table.sh_size / sizeof(Elf64_Sym);
    for (const Elf64_Sym& symbol : items_in<Elf64_Sym>(file, table.sh_offset, count)) {
      const bool is_defined = symbol.st_shndx != SHN_UNDEF && symbol.st_name < names.size();
      if (is_defined && name == &names[symbol.st_name]) return symbol.st_value;
    }
  }
  return std::nullopt;
}

// It reads a file only once for each name.
inline std::optional<size_t> find_symbol(const char* path, void* base, const char* name) {
  static auto& known = *new std::map<std::pair<std::string, std::string>, std::optional<size_t>>;
  const Locked locked(runtime.lock);
  const auto [entry, is_new] = known.try_emplace({path, name});
  if (is_new) entry->second = value_of_symbol(path, static_cast<char*>(base), name);
  return entry->second;
}

}  // namespace gdb_torch
