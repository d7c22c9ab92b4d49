#include "tests/sim/ptx/cubin.hpp"

#include <elf.h>

#include <algorithm>
#include <vector>

namespace convolt::sim {
namespace {

struct Reader {
  std::string_view rest;

  std::string_view bytes(size_t count) {
    const std::string_view taken = rest.substr(0, count);
    rest = rest.substr(count);
    return taken;
  }
  template <class T>
  T get() {
    return load<T>(bytes(sizeof(T)).data());
  }
  std::string_view text() {
    const std::string_view taken = bytes(rest.find('\0'));
    bytes(1);
    return taken;
  }
  s64 leb128(bool is_signed = false) {
    s64 value = 0;
    for (int shift = 0;; shift += 7) {
      const u8 byte = get<u8>();
      value |= s64{byte & 127} << shift;
      if (byte < 128) return is_signed && (byte & 64) ? value - (s64{128} << shift) : value;
    }
  }
};

struct LineRow {
  u32 sequence;  ///< Each kernel has its own, with addresses from 0.
  s64 address, line;
  std::string_view file;
};

/// Runs a DWARF 2 line program.
std::vector<LineRow> line_table(std::string_view section) {
  std::vector<LineRow> rows;
  if (section.empty()) return rows;
  Reader in{section.substr(6)};
  Reader header{in.bytes(in.get<u32>())};
  const s64 step = header.get<u16>() & 0xff, line_base = (header.get<u8>() ^ 128) - 128,
            line_range = header.get<u8>();
  const u8 first_special = header.get<u8>();
  const std::string_view argument_counts = header.bytes(first_special - 1);
  while (!header.text().empty()) {
  }
  std::vector<std::string_view> files = {""};
  while (!files.emplace_back(header.text()).empty()) {
    for (int field = 0; field < 3; ++field) header.leb128();
  }
  enum { extended, copy, advance_address, advance_line, set_file, add_constant = 8 };
  for (LineRow row{0, 0, 1, files[1]}; !in.rest.empty();) {
    const u8 code = in.get<u8>();
    if (code >= first_special) {
      row.address += (code - first_special) / line_range * step;
      row.line += line_base + (code - first_special) % line_range;
    } else if (code == extended) {
      const bool ends_sequence = in.bytes(in.leb128()).starts_with('\1');
      if (ends_sequence) row = {row.sequence + 1, 0, 1, files[1]};
    } else if (code == advance_address || code == add_constant) {
      row.address += (code == add_constant ? (255 - first_special) / line_range : in.leb128()) * step;
    } else if (code == advance_line) {
      row.line += in.leb128(true);
    } else if (code == set_file) {
      row.file = files.at(in.leb128());
    } else {
      for (int i = 0; i < argument_counts[code - 1]; ++i) in.leb128();
    }
    if (code == copy || code >= first_special) rows.push_back(row);
  }
  return rows;
}

}  // namespace

Cubin::Cubin(const void* image) {
  const auto* bytes = static_cast<const char*>(image);
  if (std::strncmp(bytes, ELFMAG, SELFMAG) != 0) fail(CUDA_ERROR_INVALID_IMAGE, "the image is not a cubin");
  const auto file = load<Elf64_Ehdr>(bytes);
  const auto header = [&](size_t i) { return load<Elf64_Shdr>(bytes + file.e_shoff + i * file.e_shentsize); };
  for (size_t i = 0; i < file.e_shnum; ++i) {
    const Elf64_Shdr entry = header(i);
    const std::string name = bytes + header(file.e_shstrndx).sh_offset + entry.sh_name;
    if (!(entry.sh_flags & SHF_ALLOC) && entry.sh_type != SHT_NOBITS) {
      sections_[name].assign(bytes + entry.sh_offset, entry.sh_size);
    }
  }
  ptx_ = section(".nv_debug_ptx_txt");
  if (ptx_.empty()) fail(CUDA_ERROR_INVALID_IMAGE, "the cubin carries no PTX; compile it with -lineinfo");
  std::ranges::replace(ptx_, '\0', '\n');
}

std::string_view Cubin::section(const std::string& name) const {
  return sections_.contains(name) ? std::string_view(sections_.at(name)) : "";
}

u32 Cubin::registers_per_thread(const std::string& kernel) const {
  constexpr u8 sized_format = 4, register_count = 0x2f;
  for (Reader in{section(".nv.info")}; !in.rest.empty();) {
    const u8 format = in.get<u8>(), attribute = in.get<u8>();
    const u16 size = in.get<u16>();
    Reader value{in.bytes(format == sized_format ? size : 0)};
    if (attribute != register_count) continue;
    const auto symbol =
        Reader{section(".symtab").substr(value.get<u32>() * sizeof(Elf64_Sym))}.get<Elf64_Sym>();
    if (Reader{section(".strtab").substr(symbol.st_name)}.text() == kernel) return value.get<u32>();
  }
  fail(CUDA_ERROR_INVALID_IMAGE, "the cubin gives no register count for {}", kernel);
}

std::string Cubin::describe_line(u32 line) const {
  Reader in{ptx_};
  for (u32 i = 1; i < line; ++i) in.bytes(in.rest.find('\n') + 1);
  std::string text = fmt::format("PTX line {} `{:.160}`", line, in.rest.substr(0, in.rest.find('\n')));

  // The text has lost its .loc lines, so go by way of the machine code: PTX line, address, source line.
  const LineRow* nearest = nullptr;
  const std::vector<LineRow> machine = line_table(section(".nv_debug_line_sass"));
  for (const LineRow& row : machine) {
    if (row.line <= line && (!nearest || row.line > nearest->line)) nearest = &row;
  }
  std::string source;
  s64 address = -1;
  for (const LineRow& row : line_table(section(".debug_line"))) {
    if (!nearest || row.sequence != nearest->sequence || row.address > nearest->address) continue;
    // Rows at one address go from a caller to the functions inlined into it.
    source = fmt::format("{}{}:{}", row.address == address ? source.append(" > ") : "", row.file, row.line);
    address = row.address;
  }
  return source.empty() ? text : text + ", from " + source;
}

}  // namespace convolt::sim
