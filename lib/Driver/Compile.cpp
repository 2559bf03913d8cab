//===- Compile.cpp - From a problem or a file to a bundle -----------------===//

#include "kernelgen/Driver/Compile.h"

#include "CodeGenerator.h"
#include "Describe.h"
#include "Ptxas.h"
#include "Session.h"

#include "kernelgen/CodeObject/Hazards.h"
#include "kernelgen/CodeObject/Summary.h"
#include "kernelgen/Driver/Pipeline.h"
#include "kernelgen/Operations/Expand.h"
#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Text.h"

#include "mlir/Dialect/LLVMIR/Transforms/Passes.h"
#include "mlir/IR/Threading.h"
#include "mlir/IR/Verifier.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/ThreadPool.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// One kernel, alone in a module, on its way to its files.
struct Job {
  OwningOpRef<ModuleOp> module;
  std::string file, chip, tile, schedule;
  BundleFiles files;
  std::exception_ptr error;
  bool spills = false;
};

/// What a selector must do without if the kernel spills: the "MxN" of its tile,
/// or only that tile's unsorted plans.
std::string withdrawnWith(const Job &job) {
  return job.schedule.find("unsorted") != std::string::npos
             ? "unsorted"
             : job.tile.substr(0, job.tile.rfind('x'));
}

/// By chip, the tiles that its selector must do without.
using SpillingTiles = std::map<std::string, std::set<std::string>>;

/// What is compiled: a problem, or else the kernels of the module.
struct Source {
  ModuleOp module;
  std::optional<Problem> problem;
};

/// Kernels are written for one target; a problem may name a default.
std::vector<Target> chooseTargets(ModuleOp module, bool isProblem,
                                  std::vector<Target> targets) {
  if (module->hasAttr(kg::targetKey)) {
    Target named = kg::targetOf(module);
    if (targets.empty())
      return {named};
    for (const Target &target : targets)
      if (!isProblem && target.chip().name != named.chip().name)
        badInput("the file's kernels are written for ", named.id(),
                 ", so they cannot be built for ", target.id());
  }
  if (targets.empty())
    badInput("no target is given; pass --arch with any of ",
             commaList(allChips(), &Chip::name));
  std::set<std::string_view> seen;
  for (const Target &target : targets)
    if (!seen.insert(target.chip().name).second)
      badInput("the target ", target.chip().name, " is given twice");
  return targets;
}

std::optional<std::string> findSpills(const std::string &codeObject) {
  for (const KernelSummary &kernel : summarizeMetadata(asBytes(codeObject)))
    if (kernel.vgprSpills || kernel.sgprSpills || kernel.scratchBytes)
      return strCat(kernel.name, " does not fit the registers of ", kernel.arch,
                    ": it would spill ", kernel.vgprSpills, " VGPRs and ",
                    kernel.sgprSpills, " SGPRs");
  return std::nullopt;
}

GeneratedCode generateWithoutSpills(ModuleOp module, const Target &target,
                                    const CompileOptions &options) {
  GeneratedCode code = generateCode(module, target, Aim::Overlap, options);
  // The switches exist to show what a pass changes, spills included.
  if (target.arch().vendor != Vendor::Amd || !options.hoistDescriptors ||
      !options.pinSgprs || !findSpills(code.codeObject))
    return code;
  for (Aim aim : {Aim::ShortLives, Aim::FewRegisters})
    if (GeneratedCode lean = generateCode(module, target, aim, options);
        !findSpills(lean.codeObject))
      return lean;
  throw Spill(*findSpills(code.codeObject));
}

/// No emulator shows a hazard, so a kernel that has one must not be written.
void refuseHazards(const std::string &codeObject) {
  CodeObject object = CodeObject::read(asBytes(codeObject));
  for (const KernelCode &kernel : object.kernels) {
    std::vector<DecodedInstruction> code = disassemble(object, kernel);
    std::vector<std::string> found = findHazards(object, code);
    if (std::optional<std::string> entry = findOldEntry(object.arch, code))
      found.push_back(*entry);
    if (!found.empty())
      internalError("the compiler left a hazard in kernel ", kernel.name,
                    " on ", object.arch, ": ", found.front());
  }
}

void compileKernel(Session &session, Job &job, const CompileOptions &options) {
  std::string stem = std::filesystem::path(job.file).replace_extension();
  if (options.emitMlir) {
    // Unlike <<, this gives each layout a name.
    llvm::raw_string_ostream listing(job.files[stem + ".mlir"]);
    job.module->print(listing);
  }

  Target target = kg::targetOf(*job.module);
  PassManager passes(&session.context());
  passes.enableVerifier(false);
  addLoweringPasses(passes);
  // A user's kernel names its own line. With a table of those, so can the
  // emulator and a debugger.
  if (target.arch().vendor == Vendor::Amd &&
      isa<NameLoc>(job.module->getBody()->front().getLoc()) &&
      job.module->getBody()->front().getLoc()->findInstanceOf<FileLineColLoc>())
    passes.addPass(LLVM::createDIScopeForLLVMFuncOpPass());
  session.check(passes.run(*job.module));
  GeneratedCode code = generateWithoutSpills(*job.module, target, options);
  job.module = nullptr;
  if (target.arch().vendor == Vendor::Amd)
    refuseHazards(code.codeObject);
  if (target.arch().vendor == Vendor::Nvidia)
    if (std::optional<std::string> cubin =
            assemblePtx(code.codeObject, target, job.file))
      job.files[stem + ".cubin"] = std::move(*cubin);
  job.files[job.file] = std::move(code.codeObject);
  if (options.emitLlvm)
    job.files[stem + ".ll"] = std::move(code.llvmIr);
  if (!code.assembly.empty())
    job.files[stem + ".s"] = std::move(code.assembly);
}

/// Schedules a copy of `source` for one target, and adds a job for each kernel.
TargetSpec scheduleFor(const Target &target, Session &session, Source source,
                       const CompileOptions &options,
                       const std::set<std::string> &spilling,
                       Manifest &manifest, std::vector<Job> &jobs) {
  OwningOpRef<ModuleOp> module = source.module.clone();
  (*module)->setAttr(kg::targetKey,
                     StringAttr::get(&session.context(), target.id()));
  if (source.problem) {
    Guidance guidance;
    guidance.avoided.assign(spilling.begin(), spilling.end());
    if (options.tuned)
      guidance.tuned = options.tuned(*source.problem, manifest, target);
    expandProblem(*module, *source.problem, guidance);
  }
  PassManager passes(&session.context());
  addSchedulingPasses(passes, {options.hoistDescriptors, options.pinSgprs});
  session.check(passes.run(*module));

  ModuleDescription description = describeModule(*module);
  for (const KernelSpec &kernel : description.target.kernels) {
    ModuleOp own = ModuleOp::create(module->getLoc());
    own->setAttr(kg::targetKey, (*module)->getAttr(kg::targetKey));
    module->lookupSymbol(kernel.name)->moveBefore(own.getBody(), own.end());
    jobs.push_back({own, kernel.file, description.target.arch, kernel.tile,
                    kernel.schedule});
  }
  manifest.tensors =
      source.problem ? source.problem->tensors() : description.tensors;
  manifest.scalars =
      source.problem ? source.problem->scalars() : description.scalars;
  return std::move(description.target);
}

/// Every target is scheduled first, so that bad input costs no time in LLVM. A
/// tile that a selector chose, and that then spills, is withdrawn from it, and
/// that target is built again.
std::vector<Job> compileTargets(Session &session, const Source &source,
                                ArrayRef<Target> targets,
                                const CompileOptions &options,
                                Manifest &manifest) {
  auto wasSelected = [&](const std::string &tile) {
    return source.problem && !tile.empty() &&
           textOf(source.problem->settings()["schedule"]).find(tile) ==
               std::string::npos;
  };
  SpillingTiles spilling;
  std::vector<Job> jobs;
  manifest.targets.resize(targets.size());
  while (true) {
    for (auto [target, spec] : llvm::zip(targets, manifest.targets))
      if (std::string chip(target.chip().name);
          std::ranges::count(jobs, chip, &Job::chip) == 0)
        spec = scheduleFor(target, session, source, options, spilling[chip],
                           manifest, jobs);
    (void)failableParallelForEach(&session.context(), jobs, [&](Job &job) {
      try {
        if (job.files.empty())
          compileKernel(session, job, options);
      } catch (const std::exception &error) {
        job.error = std::current_exception();
        job.spills = dynamic_cast<const Spill *>(&error) != nullptr;
      }
      return failure(job.error && !job.spills);
    });

    SpillingTiles before = spilling;
    for (const Job &job : jobs) {
      if (!job.error)
        continue;
      if (!job.spills || !wasSelected(job.tile) ||
          before[job.chip].contains(withdrawnWith(job)))
        std::rethrow_exception(job.error);
      spilling[job.chip].insert(withdrawnWith(job));
    }
    if (spilling == before)
      return jobs;
    std::erase_if(jobs, [&](const Job &job) {
      return spilling[job.chip] != before[job.chip];
    });
  }
}

CompiledBundle compileSource(Session &session, Source source,
                             const CompileOptions &options) {
  if (options.codeObjectVersion < 4 || options.codeObjectVersion > 6)
    badInput("the code object version is ", options.codeObjectVersion,
             "; it must be 4, 5 or 6");
  if (options.schedule) {
    if (!source.problem || source.problem->declaration().scheduleFields.empty())
      badInput(
          "only an operation with products has a tile or a schedule to choose");
    if (options.schedule->empty())
      badInput("the schedule is empty; it needs at least a tile");
    source.problem = source.problem->with({{"schedule", *options.schedule}});
  }

  CompiledBundle bundle;
  bundle.manifest.generator =
      "kernel-gen " KERNELGEN_VERSION ", LLVM " LLVM_VERSION_STRING;
  if (source.problem)
    bundle.manifest.problem = source.problem->toJson();
  for (Job &job :
       compileTargets(session, source,
                      chooseTargets(source.module, source.problem.has_value(),
                                    options.targets),
                      options, bundle.manifest))
    bundle.files.merge(job.files);
  for (TargetSpec &target : bundle.manifest.targets)
    for (KernelSpec &kernel : target.kernels)
      if (std::string cubin =
              std::filesystem::path(kernel.file).replace_extension(".cubin");
          bundle.files.contains(cubin))
        kernel.cubin = cubin;
  return bundle;
}

CompiledBundle compileOn(llvm::ThreadPoolInterface *threads,
                         const Problem &problem,
                         const CompileOptions &options) {
  problem.check();
  Session session(threads);
  OwningOpRef<ModuleOp> module =
      ModuleOp::create(UnknownLoc::get(&session.context()));
  return compileSource(session, {*module, problem}, options);
}

} // namespace

CompiledBundle compileProblem(const Problem &problem,
                              const CompileOptions &options) {
  return compileOn(nullptr, problem, options);
}

std::vector<std::future<CompiledBundle>>
compileProblems(std::span<const Problem> problems,
                const CompileOptions &options) {
  llvm::DefaultThreadPool threads;
  std::vector<std::packaged_task<CompiledBundle()>> tasks;
  std::vector<std::future<CompiledBundle>> results;
  for (const Problem &problem : problems)
    results.push_back(
        tasks
            .emplace_back([&] { return compileOn(&threads, problem, options); })
            .get_future());
  llvm::ThreadPoolTaskGroup group(threads);
  for (auto &task : tasks)
    group.async([&task] { task(); });
  group.wait();
  return results;
}

CompiledBundle compileFile(const std::filesystem::path &path,
                           const CompileOptions &options) {
  Session session;
  OwningOpRef<ModuleOp> module = session.parse(path);
  Block &body = *module->getBody();
  if (llvm::hasSingleElement(body) && isProblemOp(&body.front())) {
    Problem problem = problemOf(&body.front());
    body.clear();
    return compileSource(session, {*module, problem}, options);
  }
  for (Operation &op : body)
    if (!isa<kg::KernelOp, kg::PlanOp, kg::SizeOp>(op)) {
      // The message is reported at the end of its own statement.
      op.emitOpError(
          isProblemOp(&op)
              ? "must be alone in its module, since a bundle solves one problem"
              : "cannot stand at the top of a file, which holds one "
                "problem op, or kernels and plans");
      session.check(failure());
    }
  if (module->getOps<kg::KernelOp>().empty())
    badInput("the file holds neither a problem op nor a kernel");
  return compileSource(session, {*module}, options);
}

} // namespace kernelgen
