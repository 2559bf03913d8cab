//===- Verify.cpp - Checking every plan of a program ----------------------===//

#include "kernelgen/Reference/Verify.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"

#include <algorithm>

namespace kernelgen {
namespace {

/// Filling gaps touches every page, even those that no kernel reads.
constexpr int64_t maxGappedBytes = int64_t{16} << 20;

int64_t tileRowsOf(const Plan &plan) {
  constexpr int64_t withoutTile = 16;
  return plan.tileRows > 0 ? plan.tileRows : withoutTile;
}

} // namespace

Verifier::Verifier(const Program &program, const Plan &plan, uint64_t seed,
                   std::vector<Trial> &trials)
    : program(program), dispatcher(program.dispatcher()), plan(plan),
      tileRows(tileRowsOf(plan)), random(seed), trials(trials) {}

bool Verifier::hasTensor(std::string_view name) const {
  return std::ranges::count(dispatcher.tensors(), name, &TensorSpec::name) > 0;
}

Trial &Verifier::addTrial(const CallSizes &sizes) {
  return trials.emplace_back(Trial{&plan, shownSizes(sizes), !serves(sizes)});
}

Trial &Verifier::addTrial(Sizes sizes, const std::string &name, int64_t wanted,
                          int64_t cheap) {
  if (plan.packed)
    sizes.emplace(packedName, 1);
  wanted = std::min(wanted, limitOf(name));
  int64_t most = std::min(std::max(cheap, wanted), limitOf(name));
  std::optional<int64_t> served;
  for (int64_t value = 1; value <= most && served < wanted; ++value) {
    sizes[name] = value;
    if (dispatcher.findPlan(dispatcher.bindSizes(sizes)) == &plan)
      served = value;
  }
  sizes[name] = served.value_or(wanted);
  return trials.emplace_back(Trial{&plan, std::move(sizes), !served});
}

int64_t Verifier::limitOf(const std::string &name) const {
  for (const SizeSpec &size : dispatcher.target().sizes)
    if (size.name == name && size.max > 0)
      return size.max;
  badInput("the manifest lacks the size '", name, "', which its problem needs");
}

InvocationOptions Verifier::optionsFor(const Trial &trial) const {
  return {.forcedPlan = trial.forced ? &plan : nullptr, .pack = plan.packed};
}

InvocationOptions Verifier::withGaps(Trial &trial) const {
  InvocationOptions options = optionsFor(trial);
  CallSizes sizes = dispatcher.bindSizes(trial.sizes);
  for (const TensorSpec &tensor : dispatcher.tensors()) {
    std::vector<int64_t> shape = shapeOf(tensor, sizes);
    if (tensor.strided &&
        arrayBytes(shape, bytesOf(tensor.type)) <= maxGappedBytes)
      options.layouts[tensor.name] =
          layOut(tensor.type, shape, Spacing::Aligned, /*variety=*/0);
  }
  trial.strided = !options.layouts.empty();
  return options;
}

Sizes shownSizes(const CallSizes &bound) {
  Sizes sizes;
  for (const NamedSize &size : bound.shapeSizes())
    sizes.emplace(size.name, size.value);
  return sizes;
}

Trial verifySize(const Program &program, const Problem &problem, int64_t size,
                 uint64_t seed, bool pack) {
  std::shared_ptr<Reference> reference = problem.reference();
  CallContents contents = reference->contentsOf(
      program.dispatcher(),
      {.size = size, .seed = seed, .pack = pack, .isAwkward = true});
  Trial trial{&program.dispatcher().choosePlan(contents.sizes),
              shownSizes(contents.sizes)};
  // What the call lacks is not worth showing.
  std::erase_if(trial.sizes, [](const auto &each) {
    return each.second == 0 &&
           (each.first.starts_with("has_") || each.first == packedName);
  });
  Random random(seed);
  trial.coverage = reference->coverageOf(contents, tileRowsOf(*trial.plan));
  trial.verdict = reference->check(program, contents, random);
  return trial;
}

std::vector<Trial> verifyPlans(const Program &program, const Problem &problem,
                               uint64_t seed) {
  std::shared_ptr<Reference> reference = problem.reference();
  std::vector<Trial> trials;
  for (const Plan &plan : program.dispatcher().target().plans) {
    Verifier verifier(program, plan, seed, trials);
    reference->verify(verifier);
  }
  return trials;
}

} // namespace kernelgen
