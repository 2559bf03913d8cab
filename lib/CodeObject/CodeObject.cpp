//===- CodeObject.cpp - The contents of an AMD .hsaco file ----------------===//

#include "kernelgen/CodeObject/CodeObject.h"

#include "Lines.h"
#include "Metadata.h"
#include "Processors.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include "llvm/Object/ELF.h"
#include "llvm/Support/AMDHSAKernelDescriptor.h"

#include <algorithm>
#include <cstring>
#include <set>

namespace kernelgen {
namespace {

namespace ELF = llvm::ELF;
using ElfFile = llvm::object::ELF64LEFile;

constexpr uint64_t maxImageBytes = uint64_t{1} << 30;

template <typename... Parts>
[[noreturn]] void broken(const Parts &...parts) {
  badInput("the code object is broken or truncated: ", parts...);
}

template <typename T>
T unwrap(llvm::Expected<T> value) {
  if (!value)
    broken(toString(value.takeError()));
  return std::move(*value);
}

bool fits(uint64_t offset, uint64_t bytes, uint64_t limit) {
  return offset <= limit && bytes <= limit - offset;
}

ElfFile openElf(llvm::StringRef bytes) {
  if (!bytes.starts_with(ELF::ElfMagic))
    badInput("not a code object: it does not start as an ELF file does");
  ElfFile elf = unwrap(ElfFile::create(bytes));
  const auto &header = elf.getHeader();
  if (header.getFileClass() != ELF::ELFCLASS64 ||
      header.getDataEncoding() != ELF::ELFDATA2LSB ||
      header.e_machine != ELF::EM_AMDGPU)
    badInput("not a code object: it is an ELF file for another machine than "
             "AMDGPU");
  if (header.e_type != ELF::ET_DYN)
    badInput("the code object is not linked; link it with `ld.lld -shared`");
  return elf;
}

std::vector<std::byte> loadSegments(const ElfFile &elf) {
  std::vector<std::byte> image;
  for (const auto &segment : unwrap(elf.program_headers())) {
    if (segment.p_type != ELF::PT_LOAD)
      continue;
    if (!fits(segment.p_offset, segment.p_filesz, elf.getBufSize()) ||
        segment.p_filesz > segment.p_memsz)
      broken("a segment runs past the end of the file");
    if (!fits(segment.p_vaddr, segment.p_memsz, maxImageBytes))
      broken("a segment lies past the limit of 1 GiB");
    image.resize(
        std::max<uint64_t>(image.size(), segment.p_vaddr + segment.p_memsz));
    std::copy_n(reinterpret_cast<const std::byte *>(elf.base()) +
                    segment.p_offset,
                uint64_t{segment.p_filesz}, image.data() + segment.p_vaddr);
  }
  return image;
}

void readNotes(const ElfFile &elf, const ElfFile::Elf_Shdr &section,
               MetadataBySymbol &metadata) {
  // LLVM's walk over notes does not guard its own sum against overflow.
  if (!fits(section.sh_offset, section.sh_size, elf.getBufSize()))
    broken("a note runs past the end of the file");
  std::vector<llvm::StringRef> notes;
  llvm::Error error = llvm::Error::success();
  for (const auto &note : elf.notes(section, error))
    if (note.getName() == "AMDGPU" && note.getType() == ELF::NT_AMDGPU_METADATA)
      notes.push_back(
          note.getDescAsStringRef(std::max<uint64_t>(section.sh_addralign, 4)));
  if (error)
    broken(toString(std::move(error)));
  for (llvm::StringRef note : notes)
    readMetadata(note, metadata);
}

struct Symbols {
  std::map<std::string, uint64_t> descriptors;
  std::set<uint64_t> functions;
  /// Where a function starts or a section of code ends.
  std::set<uint64_t> codeBoundaries;
};

void readSymbols(const ElfFile &elf, const ElfFile::Elf_Shdr &section,
                 Symbols &symbols) {
  llvm::StringRef names = unwrap(elf.getStringTableForSymtab(section));
  for (const auto &symbol : unwrap(elf.symbols(&section))) {
    llvm::StringRef name = unwrap(symbol.getName(names));
    if (symbol.getType() == ELF::STT_FUNC)
      symbols.functions.insert(symbol.st_value);
    else if (name.ends_with(".kd") && symbol.isDefined())
      symbols.descriptors[name.str()] = symbol.st_value;
  }
}

KernelCode readKernel(std::span<const std::byte> image, const Symbols &symbols,
                      llvm::StringRef symbol, uint64_t address) {
  KernelCode kernel;
  kernel.name = symbol.drop_back(std::strlen(".kd"));
  llvm::amdhsa::kernel_descriptor_t raw;
  if (!fits(address, sizeof raw, image.size()))
    broken("the descriptor of ", kernel.name, " is outside every segment");
  std::memcpy(&raw, &image[address], sizeof raw);
  kernel.descriptor = {.ldsBytes = raw.group_segment_fixed_size,
                       .scratchBytes = raw.private_segment_fixed_size,
                       .kernargBytes = raw.kernarg_size,
                       .rsrc1 = raw.compute_pgm_rsrc1,
                       .rsrc2 = raw.compute_pgm_rsrc2,
                       .rsrc3 = raw.compute_pgm_rsrc3,
                       .properties = raw.kernel_code_properties,
                       .preload = raw.kernarg_preload};
  kernel.entry = address + raw.kernel_code_entry_byte_offset;
  auto end = symbols.codeBoundaries.upper_bound(kernel.entry);
  if (end == symbols.codeBoundaries.end() || *end > image.size())
    broken("the code of ", kernel.name, " is outside every segment");
  kernel.end = *end;
  return kernel;
}

CodeObject readElf(std::span<const std::byte> file) {
  // LLVM reads ELF structures in place, so they must be aligned.
  std::vector<uint64_t> aligned(file.size() / 8 + 1);
  std::ranges::copy(file, reinterpret_cast<std::byte *>(aligned.data()));
  ElfFile elf =
      openElf({reinterpret_cast<const char *>(aligned.data()), file.size()});

  CodeObject object;
  object.arch =
      processorOfMachine(elf.getHeader().e_flags & ELF::EF_AMDGPU_MACH).name;
  unsigned xnack = elf.getHeader().e_flags & ELF::EF_AMDGPU_FEATURE_XNACK_V4;
  object.allowsXnack = xnack == ELF::EF_AMDGPU_FEATURE_XNACK_ANY_V4 ||
                       xnack == ELF::EF_AMDGPU_FEATURE_XNACK_ON_V4;
  object.image = loadSegments(elf);

  Symbols symbols;
  MetadataBySymbol metadata;
  for (const auto &section : unwrap(elf.sections())) {
    if (section.sh_type == ELF::SHT_NOTE)
      readNotes(elf, section, metadata);
    else if (section.sh_type == ELF::SHT_DYNSYM ||
             section.sh_type == ELF::SHT_SYMTAB)
      readSymbols(elf, section, symbols);
    else if (section.sh_flags & ELF::SHF_EXECINSTR)
      symbols.codeBoundaries.insert(section.sh_addr + section.sh_size);
  }
  symbols.codeBoundaries.insert(symbols.functions.begin(),
                                symbols.functions.end());
  for (const auto &[symbol, address] : symbols.descriptors) {
    object.kernels.push_back(
        readKernel(object.image, symbols, symbol, address));
    object.kernels.back().metadata = std::move(metadata[symbol]);
    symbols.functions.erase(object.kernels.back().entry);
  }
  for (uint64_t entry : symbols.functions)
    if (auto end = symbols.codeBoundaries.upper_bound(entry);
        end != symbols.codeBoundaries.end() && *end <= object.image.size())
      object.functions.emplace_back(entry, *end);
  if (object.kernels.empty())
    badInput("the code object holds no kernel: no symbol ends in .kd");
  std::ranges::sort(object.kernels, {}, &KernelCode::entry);
  object.lines = readLines(elf);
  return object;
}

} // namespace

CodeObject CodeObject::read(std::span<const std::byte> file,
                            std::string_view source) {
  try {
    return readElf(file);
  } catch (const Error &error) {
    if (source.empty())
      throw;
    throw Error(error.kind(),
                strCat('\'', printable(source, 4096), "': ", error.what()));
  }
}

const KernelCode &CodeObject::kernel(std::string_view name) const {
  for (const KernelCode &kernel : kernels)
    if (kernel.name == name)
      return kernel;
  badInput("the code object has no kernel ", quote(name), "; it has ",
           printable(commaList(kernels, &KernelCode::name), 2000));
}

} // namespace kernelgen
