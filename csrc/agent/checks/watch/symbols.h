// Looks up a local symbol, which only a library's file has.
#pragma once

#include <elf.h>

#include <fstream>
#include <optional>
#include <string>
#include <vector>

namespace gdb_torch {

// There are none if the file does not have them all.
template <typename Item>
std::vector<Item> items_in(std::ifstream& file, size_t offset, size_t count) {
  constexpr size_t kMost = 1 << 24;
  std::vector<Item> items(count <= kMost ? count : 0);
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(items.data()), std::streamsize(items.size() * sizeof(Item)));
  return file ? items : std::vector<Item>();
}

// Where a thread_local variable lies among those of its library.
inline std::optional<size_t> offset_of_thread_local(const char* path, const std::string& name) {
  std::ifstream file(path, std::ios::binary);
  const auto header = items_in<Elf64_Ehdr>(file, 0, 1);
  if (header.empty()) return std::nullopt;
  const auto sections = items_in<Elf64_Shdr>(file, header[0].e_shoff, header[0].e_shnum);
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_SYMTAB || table.sh_link >= sections.size()) continue;
    const size_t names = sections[table.sh_link].sh_offset;
    const size_t count = table.sh_size / sizeof(Elf64_Sym);
    for (const Elf64_Sym& symbol : items_in<Elf64_Sym>(file, table.sh_offset, count)) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_TLS) continue;
      const auto text = items_in<char>(file, names + symbol.st_name, name.size());
      if (std::string(text.begin(), text.end()) == name) return symbol.st_value;
    }
  }
  return std::nullopt;
}

}  // namespace gdb_torch
