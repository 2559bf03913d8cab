//===- Shadows.cpp - Hiding arithmetic under products ---------------------===//
//
// Where a product runs beside later vector instructions, a lone wave on a SIMD
// has idle cycles after each. LLVM's scheduler does not fill them: it computes
// all of softmax's weights, and then multiplies. This is a list scheduler that
// leaves products and accesses in their order, and moves only the arithmetic.
//
//===----------------------------------------------------------------------===//

#include "Shadows.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/IntrinsicsAMDGPU.h"

#include <list>

using namespace llvm;

namespace kernelgen {
namespace {

// In cycles. A product's result also waits for the instructions that must lie
// between it and a reader.
constexpr double productCycles = 8, productLatency = 16, vectorLatency = 4;

bool calls(const Instruction &instruction, StringRef prefix) {
  const auto *call = dyn_cast<CallInst>(&instruction);
  return call && call->getCalledOperand()->getName().starts_with(prefix);
}

/// Of 16-bit floats, whose cycles those are.
bool isProduct(const Instruction &each) {
  return calls(each, "llvm.amdgcn.wmma.f32.16x16x32");
}

bool isLine(const Instruction &each) {
  return calls(each, "llvm.amdgcn.sched.barrier");
}

double cyclesOf(const Instruction &each) {
  if (isLine(each) || isa<BitCastInst, ExtractElementInst, GetElementPtrInst,
                          InsertElementInst, ShuffleVectorInst>(each))
    return 0;
  // One instruction takes the greatest of three.
  if (calls(each, "llvm.maxnum"))
    return 0.5;
  return calls(each, "llvm.amdgcn.exp2") ? 2 : 1;
}

bool isPure(const Instruction &each) {
  const auto *call = dyn_cast<CallInst>(&each);
  return !isa<PHINode>(each) && isSafeToSpeculativelyExecute(&each) &&
         !each.mayReadFromMemory() && !(call && call->isConvergent());
}

/// LLVM sinks a reduction of the products into the side of a branch that keeps
/// its result, where nothing hides it.
void hoistReductions(BasicBlock &block) {
  auto reduces = [](const Instruction &each) {
    return isPure(each) && cyclesOf(each) < 1;
  };
  for (BasicBlock *side : successors(&block)) {
    auto body = drop_end(*side);
    if (side->getSinglePredecessor() && all_of(body, reduces))
      block.splice(block.getTerminator()->getIterator(), side, body.begin(),
                   body.end());
  }
}

/// A row's greatest is one long chain, which would outlast the products. Each
/// eight numbers get a tree of their own, of as many instructions.
void shortenChains(BasicBlock &block) {
  auto isLink = [&](Value *value) {
    auto *each = dyn_cast<Instruction>(value);
    return each && each->getParent() == &block && calls(*each, "llvm.maxnum");
  };
  for (Instruction &last : block) {
    if (!isLink(&last) || (last.hasOneUse() && isLink(last.user_back())))
      continue;
    SmallVector<Instruction *> links{&last};
    while (isLink(links.back()->getOperand(0)) &&
           links.back()->getOperand(0)->hasOneUse())
      links.push_back(cast<Instruction>(links.back()->getOperand(0)));
    for (; links.size() >= 8; links.pop_back_n(8)) {
      std::array<Instruction *, 8> run;
      std::array<Value *, 8> x;
      for (size_t i = 0; i < run.size(); ++i) {
        run[i] = links[links.size() - 1 - i];
        x[i] = run[i]->getOperand(1);
      }
      std::array<std::array<Value *, 2>, 8> tree{
          {{x[0], x[1]},
           {run[0], x[2]},
           {x[3], x[4]},
           {run[2], x[5]},
           {run[1], x[6]},
           {run[4], x[7]},
           {run[0]->getOperand(0), run[3]},
           {run[6], run[5]}}};
      for (auto [link, operands] : zip(run, tree)) {
        if (link != run.back())
          link->moveBefore(run.back()->getIterator());
        link->setOperand(0, operands[0]);
        link->setOperand(1, operands[1]);
      }
    }
  }
}

class BlockScheduler {
public:
  explicit BlockScheduler(BasicBlock &block);
  bool isWorthIt() const;
  void run();

private:
  bool isMovable(Instruction &each) const;
  void enqueue(Value *value);
  /// When its operands will be there; never, if one has yet to be placed.
  double readyAt(const Instruction &each) const;
  /// Places the most urgent instruction that is ready, or else lets time pass.
  void fillBefore(Instruction &next);

  SmallVector<Instruction *> fixed;
  SetVector<Instruction *> movable;
  /// In the order in which `fixed` needs them.
  std::list<Instruction *> waiting;
  /// When the result of each that is waiting or placed can be used.
  DenseMap<const Value *, double> doneAt;
  double now = 0;
};

BlockScheduler::BlockScheduler(BasicBlock &block) {
  for (Instruction &each : make_range(block.getFirstNonPHIIt(), block.end()))
    if (isMovable(each))
      movable.insert(&each);
    else
      fixed.push_back(&each);
}

bool BlockScheduler::isMovable(Instruction &each) const {
  return isPure(each) && any_of(each.operand_values(), [&](Value *operand) {
           return operand->getType()->isFPOrFPVectorTy() ||
                  movable.contains(dyn_cast<Instruction>(operand));
         });
}

bool BlockScheduler::isWorthIt() const {
  double cycles = 0;
  for (Instruction *each : movable)
    cycles += cyclesOf(*each);
  // Far more than fits is bound by its own latencies, which LLVM hides better.
  double products = count_if(make_pointee_range(fixed), isProduct);
  return 2 * cycles >= products && cycles <= productCycles * products;
}

void BlockScheduler::enqueue(Value *value) {
  auto *each = dyn_cast<Instruction>(value);
  if (!movable.contains(each) || !doneAt.try_emplace(each, INFINITY).second)
    return;
  for (Value *operand : each->operand_values())
    enqueue(operand);
  waiting.push_back(each);
}

double BlockScheduler::readyAt(const Instruction &each) const {
  double ready = 0;
  for (const Value *operand : each.operand_values())
    ready = std::max(ready, doneAt.lookup(operand));
  return ready;
}

void BlockScheduler::fillBefore(Instruction &next) {
  auto found = find_if(
      waiting, [&](Instruction *each) { return readyAt(*each) <= now; });
  if (found == waiting.end()) {
    ++now;
    return;
  }
  Instruction *chosen = *found;
  waiting.erase(found);
  chosen->moveBefore(next.getIterator());
  double cycles = cyclesOf(*chosen);
  now += cycles;
  doneAt[chosen] = now + std::min(cycles, 1.0) * vectorLatency;
}

void BlockScheduler::run() {
  for (Instruction *each : fixed) {
    doneAt[each] = INFINITY;
    for (Value *operand : each->operand_values())
      enqueue(operand);
  }
  for (Instruction *each : movable)
    enqueue(each);

  double unitFree = 0;
  for (Instruction *each : fixed) {
    while (readyAt(*each) > now || (isProduct(*each) && now < unitFree) ||
           (each->isTerminator() && !waiting.empty()))
      fillBefore(*each);
    doneAt[each] = 0;
    if (isProduct(*each)) {
      unitFree = now + productCycles;
      doneAt[each] = now + productLatency;
      for (Instruction *place : {each, each->getNextNode()}) {
        IRBuilder<> builder(place);
        builder.CreateIntrinsic(Intrinsic::amdgcn_sched_barrier,
                                builder.getInt32(0));
      }
    }
    now += cyclesOf(*each);
  }
}

} // namespace

void hideArithmetic(Function &function) {
  for (BasicBlock &block : function) {
    if (none_of(block, isLine) || none_of(block, isProduct))
      continue;
    hoistReductions(block);
    shortenChains(block);
    if (BlockScheduler scheduler(block); scheduler.isWorthIt())
      scheduler.run();
  }
}

} // namespace kernelgen
