//===- Toolchain.cpp - Builds code objects for tests ----------------------===//

#include "Toolchain.h"

#include "kernelgen/Support/File.h"

#include "llvm/Support/Program.h"

namespace kernelgen::test {
namespace {

std::string runClang(std::string_view arch, std::string_view source,
                     std::string_view fileName,
                     std::vector<llvm::StringRef> arguments) {
  TemporaryFolder folder(std::filesystem::temp_directory_path() / "kernel-");
  std::string input = folder.path() / fileName;
  std::string output = folder.path() / "kernel.hsaco";
  std::string processor = strCat("-mcpu=", arch);
  writeFile(input, source);
  arguments.insert(arguments.begin(),
                   {KERNELGEN_CLANG, "--target=amdgcn-amd-amdhsa", processor,
                    input, "-o", output});
  if (llvm::sys::ExecuteAndWait(KERNELGEN_CLANG, arguments) != 0)
    internalError("clang could not build this for ", arch, ":\n", source);
  return readFile(output, 1 << 24);
}

} // namespace

std::string assemble(std::string_view arch, std::string_view source) {
  return runClang(arch, source, "kernel.s", {});
}

std::string compileCpp(std::string_view arch, std::string_view source,
                       std::string_view level) {
  return runClang(arch, source, "kernel.cpp",
                  {"-std=c++20", level, "-ffp-contract=off", "-fno-math-errno",
                   "-nogpulib", "-nostdlib"});
}

} // namespace kernelgen::test
