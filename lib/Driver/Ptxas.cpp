//===- Ptxas.cpp - NVIDIA's assembler, where it is installed --------------===//

#include "Ptxas.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Text.h"

#include "llvm/Support/Program.h"

namespace kernelgen {

std::optional<std::string> assemblePtx(const std::string &ptx,
                                       const Target &target,
                                       const std::string &file) {
  llvm::ErrorOr<std::string> program = llvm::sys::findProgramByName("ptxas");
  if (!program)
    return std::nullopt;
  TemporaryFolder folder(std::filesystem::temp_directory_path() /
                         "kernel-gen-");
  std::string input = folder.path() / "kernel.ptx";
  std::string output = folder.path() / "kernel.cubin";
  std::string log = folder.path() / "log";
  writeFile(input, ptx);

  auto spills = [&](llvm::ArrayRef<llvm::StringRef> options) {
    llvm::SmallVector<llvm::StringRef> words{
        "ptxas", "-arch", target.chip().name, "--warn-on-spills", input,
        "-o",    output};
    llvm::append_range(words, options);
    // The log is not emptied by being written again.
    std::filesystem::remove(log);
    int status = llvm::sys::ExecuteAndWait(*program, words, std::nullopt,
                                           {llvm::StringRef(), log, log});
    constexpr size_t mostBytes = 1 << 20, mostShown = 1000;
    std::string messages = readFile(log, mostBytes);
    if (status != 0)
      internalError(*program, " failed on ", file, ": ",
                    printable(messages, mostShown),
                    ". Without it on the PATH, the bundle holds only PTX");
    return llvm::StringRef(messages).contains("spilled");
  };
  // Unless a kernel states its occupancy, ptxas may spill to raise it.
  if (spills({}) && (llvm::StringRef(ptx).contains(".minnctapersm") ||
                     spills({"--minnctapersm", "1"})))
    throw Spill(strCat(file, " does not fit the registers of ",
                       target.chip().name, ": it would spill"));
  return std::string(asText(MappedFile(output).bytes()));
}

} // namespace kernelgen
