//===- Harness.cpp - Runs a few lines of assembly -------------------------===//

#include "Harness.h"

#include "kernelgen/Support/File.h"

namespace kernelgen::test {

unsigned waveSizeOf(std::string_view arch) {
  return arch.starts_with("gfx9") ? 64 : 32;
}

std::string waitForAll(std::string_view arch) {
  return arch.starts_with("gfx12") ? "\ns_wait_idle\n" : "\ns_waitcnt 0\n";
}

static std::string sourceOf(const Snippet &snippet) {
  bool isCdna = waveSizeOf(snippet.arch) == 64;
  return strCat(".globl k\n.p2align 8\n.type k,@function\nk:\n",
                "s_load_dwordx2 s[4:5], s[0:1], 0\nv_lshlrev_b32 v1, 2, v0\n",
                waitForAll(snippet.arch), snippet.code, R"(
s_endpgm
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_user_sgpr_kernarg_segment_ptr 1
.amdhsa_kernarg_size 8
.amdhsa_float_denorm_mode_32 3
.amdhsa_next_free_sgpr 64
.amdhsa_next_free_vgpr )",
                snippet.arch == "gfx1250" ? 512 : 128,
                isCdna ? "\n.amdhsa_accum_offset 64" : "", '\n',
                snippet.directives, "\n.end_amdhsa_kernel\n");
}

Words Snippet::run() const {
  std::unique_ptr<Device> device = createEmulator(options);
  Words words = data;
  std::span bytes = std::as_writable_bytes(std::span(words));
  DeviceAddress address = device->allocate("data", bytes.size(), place);
  device->write(address, bytes);
  device->loadKernel(asBytes(assemble(arch, sourceOf(*this))), "k")
      ->launch({{workgroups, 1, 1}, {waves * waveSizeOf(arch), 1, 1}, ldsBytes},
               std::as_bytes(std::span(&address, 1)));
  device->read(address, bytes);
  return words;
}

Words Snippet::resultLanes() const {
  Snippet storing = *this;
  storing.code += strCat(waveSizeOf(arch) == 64 ? "\ns_mov_b64 exec, -1"
                                                : "\ns_mov_b32 exec_lo, -1",
                         waitForAll(arch), "global_store_dword v1, v2, s[4:5]");
  Words words = storing.run();
  words.resize(waves * waveSizeOf(arch));
  return words;
}

std::string Snippet::fault(ErrorKind kind) const {
  return messageOf(kind, [&] { run(); });
}

std::string without(std::string code, std::string_view text) {
  size_t at = code.find(text);
  if (at == std::string::npos || at != code.rfind(text))
    internalError("'", text, "' is not on exactly one line");
  size_t start = code.rfind('\n', at) + 1;
  return code.erase(start, code.find('\n', at) - start);
}

} // namespace kernelgen::test
