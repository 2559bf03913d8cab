//===- CodeGenerator.cpp - From the LLVM dialect to a code object ---------===//

#include "CodeGenerator.h"

#include "kernelgen/Driver/CompileIr.h"
#include "kernelgen/Lowering/Passes.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/File.h"

#include "lld/Common/Driver.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/AsmParser/Parser.h"
#include "llvm/CodeGen/MachineModuleInfo.h"
#include "llvm/CodeGen/TargetPassConfig.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/PassInfo.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Utils/Cloning.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

namespace kernelgen {
namespace {

/// The IR arrives unrolled, vectorised and in order, so it needs only tidying.
/// The usual pipelines take several times as long, and reassociate the constant
/// parts of addresses away from the instructions that could hold them.
constexpr llvm::StringLiteral optimizations =
    "function(mem2reg,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),early-cse,instcombine<no-verify-fixpoint>,"
    "simplifycfg,adce)";

void initializeLLVM() {
  LLVMInitializeAMDGPUTargetInfo();
  LLVMInitializeAMDGPUTarget();
  LLVMInitializeAMDGPUTargetMC();
  LLVMInitializeAMDGPUAsmParser();
  LLVMInitializeAMDGPUAsmPrinter();
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
}

std::unique_ptr<llvm::TargetMachine> createMachine(const Target &target) {
  LLVMTarget spec = llvmTargetOf(target);
  static std::once_flag initialized;
  std::call_once(initialized, initializeLLVM);
  llvm::Triple triple(spec.triple);
  std::string error;
  const llvm::Target *backend =
      llvm::TargetRegistry::lookupTarget(triple, error);
  if (!backend)
    internalError("this LLVM cannot generate code for ", spec.triple, ": ",
                  error);
  llvm::TargetOptions options;
  options.MCOptions.AsmVerbose = true;
  return std::unique_ptr<llvm::TargetMachine>(backend->createTargetMachine(
      triple, spec.processor, spec.features, options, llvm::Reloc::PIC_,
      std::nullopt, llvm::CodeGenOptLevel::Default));
}

/// A machine works out which registers overlap as it meets them, which takes
/// as long as a small kernel does.
llvm::TargetMachine &machineFor(const Target &target) {
  thread_local std::map<std::string, std::unique_ptr<llvm::TargetMachine>>
      machines;
  std::unique_ptr<llvm::TargetMachine> &machine = machines[target.id()];
  if (!machine)
    machine = createMachine(target);
  return *machine;
}

void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager calls;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(calls);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, calls, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, optimizations));
  if (machine.getTargetTriple().isAMDGPU())
    llvm::cantFail(builder.parsePassPipeline(passes, "amdgpu-attributor"));
  passes.run(module, modules);
}

/// Straight-line strength reduction takes seconds over long chains of sums,
/// such as a router's ranks of many experts, so those kernels go without it.
class CodePasses : public llvm::legacy::PassManager {
public:
  explicit CodePasses(llvm::Module &module) {
    for (llvm::Function &function : module)
      for (llvm::Instruction &each : llvm::instructions(function))
        sums += each.getOpcode() == llvm::Instruction::Add;
  }

  void add(llvm::Pass *pass) override {
    constexpr int64_t mostSums = 300;
    const llvm::PassInfo *info = llvm::Pass::lookupPassInfo(pass->getPassID());
    if (info && info->getPassArgument() == "slsr" && sums > mostSums)
      delete pass;
    else
      llvm::legacy::PassManager::add(pass);
  }

private:
  int64_t sums = 0;
};

/// As TargetMachine::addPassesToEmitFile, whose passes cannot be changed.
std::string emit(llvm::Module &module, llvm::TargetMachine &machine,
                 const Target &target, Aim aim, llvm::CodeGenFileType type) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  CodePasses passes(module);
  llvm::TargetPassConfig *config = machine.createPassConfig(passes);
  auto *info = new llvm::MachineModuleInfoWrapperPass(&machine);
  passes.add(config);
  passes.add(info);
  config->setDisableVerify(true);
  if (target.arch().vendor == Vendor::Amd)
    adjustMachinePasses(target, aim, module, *config);
  bool failed = config->addISelPasses();
  config->addMachinePasses();
  config->setInitialized();
  if (failed || machine.addAsmPrinter(passes, stream, nullptr, type,
                                      info->getMMI().getContext()))
    internalError("this LLVM cannot write files for ", target.id());
  passes.run(module);
  return std::string(bytes);
}

std::string link(const std::string &object) {
  TemporaryFolder folder(std::filesystem::temp_directory_path() /
                         "kernel-gen-");
  std::string input = folder.path() / "kernel.o";
  std::string output = folder.path() / "kernel.hsaco";
  writeFile(input, object);

  // lld keeps its state in globals.
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  lld::Result result =
      lld::lldMain({"ld.lld", "-shared", "--no-undefined", "--threads=1",
                    input.c_str(), "-o", output.c_str()},
                   stream, stream, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0)
    internalError("lld failed: ", messages);
  return std::string(asText(MappedFile(output).bytes()));
}

/// The copy engine reads a map where the launch put it, so LLVM must not copy
/// it.
void markTensorMaps(llvm::Module &module) {
  for (llvm::Function &function : module)
    for (llvm::Argument &argument : function.args())
      if (argument.hasByValAttr())
        argument.addAttr(
            llvm::Attribute::get(module.getContext(), "nvvm.grid_constant"));
}

/// LLVM would copy inline PTX into both sides of a branch. A wave whose lanes
/// part there would reach a barrier twice.
void markConvergent(llvm::Module &module) {
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (auto *call = llvm::dyn_cast<llvm::CallInst>(&instruction);
          call && call->isInlineAsm() &&
          llvm::cast<llvm::InlineAsm>(call->getCalledOperand())
              ->hasSideEffects())
        call->setConvergent();
}

/// Without a handler, LLVM ends the process on the first error.
void collectError(const llvm::DiagnosticInfo *info, void *errors) {
  if (info->getSeverity() != llvm::DS_Error)
    return;
  llvm::raw_string_ostream stream(*static_cast<std::string *>(errors));
  llvm::DiagnosticPrinterRawOStream printer(stream);
  info->print(printer);
}

GeneratedCode generate(std::unique_ptr<llvm::Module> module,
                       const Target &target, Aim aim,
                       const CompileOptions &options) {
  llvm::TargetMachine &machine = machineFor(target);
  std::string errors;
  module->getContext().setDiagnosticHandlerCallBack(collectError, &errors);
  module->setTargetTriple(machine.getTargetTriple());
  module->setDataLayout(machine.createDataLayout());
  bool isPtx = target.arch().vendor == Vendor::Nvidia;
  if (isPtx) {
    markTensorMaps(*module);
    markConvergent(*module);
  } else {
    module->addModuleFlag(llvm::Module::Error, "amdhsa_code_object_version",
                          100 * options.codeObjectVersion);
  }

  GeneratedCode code;
  if (options.emitLlvm)
    llvm::raw_string_ostream(code.llvmIr) << *module;
  optimize(*module, machine);
  if (options.emitIsa && !isPtx)
    code.assembly = emit(*llvm::CloneModule(*module), machine, target, aim,
                         llvm::CodeGenFileType::AssemblyFile);
  std::string file = emit(*module, machine, target, aim,
                          isPtx ? llvm::CodeGenFileType::AssemblyFile
                                : llvm::CodeGenFileType::ObjectFile);
  if (!errors.empty())
    badInput("LLVM cannot compile the kernel: ", errors);
  code.codeObject = isPtx ? file : link(file);
  return code;
}

} // namespace

GeneratedCode generateCode(mlir::ModuleOp source, const Target &target, Aim aim,
                           const CompileOptions &options) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module =
      mlir::translateModuleToLLVMIR(source, context, "kernel");
  if (!module)
    internalError("the kernel could not be translated to LLVM IR");
  return generate(std::move(module), target, aim, options);
}

std::string compileLlvmIr(const std::string &text, const Target &target) {
  llvm::LLVMContext context;
  llvm::SMDiagnostic error;
  std::unique_ptr<llvm::Module> module =
      llvm::parseAssemblyString(text, error, context);
  if (!module)
    internalError("bad LLVM IR: ", error.getMessage().str());
  return generate(std::move(module), target, Aim::Overlap, {}).codeObject;
}

} // namespace kernelgen
