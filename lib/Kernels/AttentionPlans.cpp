//===- AttentionPlans.cpp - Variants of softmax and attention -------------===//

#include "Kernels.h"
#include "Planner.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Target/Exp2Policy.h"

using namespace mlir;

namespace kernelgen {
namespace {

void forceExp2(kg::KernelOp kernel, StringRef arm) {
  if (arm != "auto")
    kernel.setExp2(arm);
}

/// One tile with one row of the exp2 policy.
struct Variant {
  ScheduleRow tile;
  Exp2Rule rule;
  std::optional<int64_t> keysUpTo;

  bool serves(int64_t length) const {
    return length <= tile.rowsUpTo.value_or(length) &&
           length <= keysUpTo.value_or(length);
  }
};

/// A call takes the first that serves it.
std::vector<Variant> variantsOf(kg::AttentionOp op, const AttentionProblem &p,
                                const Target &target) {
  std::vector<ScheduleRow> tiles =
      attentionSchedules(target.arch().family, p.headDim);
  if (std::optional<StringRef> schedule = op.getSchedule())
    tiles = {{parseAttentionSchedule(*schedule, target, p), std::nullopt,
              "the given schedule"}};
  std::vector<Exp2Rule> rules =
      exp2Rules(target.arch().family, p.type, p.headDim);
  if (std::optional<Exp2Arm> arm = parseExp2Arm(op.getExp2()))
    rules = {{0, *arm, "it was asked for"}};

  std::vector<Variant> variants;
  for (ScheduleRow &tile : tiles) {
    if (op.getPersistent() && !tile.schedule.persistent)
      tile.schedule.persistent = 1;
    for (size_t i = 0; i < rules.size(); ++i) {
      variants.push_back({tile, rules[i]});
      if (i + 1 < rules.size())
        variants.back().keysUpTo = rules[i + 1].fromLength - 1;
    }
  }
  return variants;
}

/// Any variant is right at any length, so the last that is kept takes the rest.
std::vector<Variant> keepFor(ArrayRef<int64_t> lengths,
                             ArrayRef<Variant> variants) {
  std::vector<Variant> kept;
  for (const Variant &variant : variants)
    if (llvm::any_of(lengths, [&](int64_t length) {
          return &variant == llvm::find_if(variants, [&](const Variant &other) {
            return other.serves(length);
          });
        }))
      kept.push_back(variant);
  kept.back().tile.rowsUpTo = kept.back().keysUpTo = std::nullopt;
  return kept;
}

/// Packed sequences count by their mean length.
Expr predicateOf(const Variant &variant, bool isPacked) {
  auto lengthOf = [&](StringRef side) {
    return isPacked ? Expr::named("total_" + side.str()) /
                          max(Expr::named("bounds") - 1, Expr(1))
                    : Expr::named("seq_" + side.str());
  };
  std::optional<Expr> when;
  for (auto [side, limit] :
       {std::pair("q", variant.tile.rowsUpTo), {"k", variant.keysUpTo}})
    if (limit)
      when =
          when ? *when && lengthOf(side) <= *limit : lengthOf(side) <= *limit;
  return when.value_or(1);
}

} // namespace

void addPlans(Planner &planner, kg::SoftmaxOp op) {
  constexpr int64_t vectorBytes = 16;
  auto problem = std::get<SoftmaxProblem>(op.getProblem());
  auto add = [&](StringRef name, int64_t alignment, const Expr &when,
                 StringRef reason) {
    auto build = [&](ModuleOp module, StringRef symbol) {
      forceExp2(buildSoftmax(module, symbol, problem, alignment), op.getExp2());
    };
    planner.plan(name, when, planner.kernel("softmax_" + name.str(), build),
                 reason, 0);
  };
  if (problem.cols * bytesOf(problem.type) % vectorBytes == 0)
    add("vectors", vectorBytes,
        min(Expr::named("x_align"), Expr::named("out_align")) >= vectorBytes,
        "rows start and end at multiples of 16 bytes");
  add("elements", bytesOf(problem.type), 1, "rows may start anywhere");
}

void addPlans(Planner &planner, kg::AttentionOp op) {
  auto problem = std::get<AttentionProblem>(op.getProblem());
  std::vector<Variant> variants = variantsOf(op, problem, planner.target());
  if (auto lengths = op.getLengths(); lengths && !lengths->empty())
    variants = keepFor(*lengths, variants);

  for (StringRef size : problem.packed ? std::array{"total_q", "total_k"}
                                       : std::array{"seq_q", "seq_k"})
    planner.limit(size, maxSequenceLength);
  for (const Variant &variant : variants) {
    const Schedule &schedule = variant.tile.schedule;
    int64_t from = variant.rule.fromLength;
    std::string suffix = from ? strCat("_from", from) : "";
    auto build = [&](ModuleOp module, StringRef name) {
      kg::KernelOp kernel = buildAttention(module, name, problem, schedule);
      kernel.setExp2KeyAttr(kg::Exp2KeyAttr::get(op.getContext(), op.getType(),
                                                 problem.headDim, from));
      forceExp2(kernel, op.getExp2());
    };
    planner.plan(
        strCat("rows", schedule.tile.m, suffix),
        predicateOf(variant, problem.packed),
        planner.kernel("attention_" + schedule.tile.str() + suffix, build),
        strCat(variant.tile.reason, "; exp2 is ", nameOf(variant.rule.arm),
               ": ", variant.rule.source),
        schedule.tile.m);
  }
}

} // namespace kernelgen
