//===- Phases.cpp - Hiding memory instructions under products -------------===//
//
// A wave issues in order, so a burst of shared-memory instructions leaves its
// matrix unit idle. LLVM's scheduler makes such bursts. Here they are dealt out
// between the products instead, behind lines that it may not cross.
//
//===----------------------------------------------------------------------===//

#include "AMDGPULowering.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// What may cross a line between two groups: scalar and vector arithmetic.
constexpr unsigned arithmeticMayCross = 0x6;

/// An instruction that does not multiply, with the arithmetic that leads up to
/// it. A barrier takes along its waits and fences. The last op comes first.
struct Chore {
  enum Kind { Read, Write, Fetch, Barrier } kind;
  SmallVector<Operation *> ops;
};

std::optional<Chore::Kind> kindOf(Operation *op) {
  if (isa<LLVM::LoadOp, LLVM::StoreOp, ROCDL::DsLoadTr16_B128,
          ROCDL::ds_read_tr16_b64>(op)) {
    Type pointer = op->getOperands().back().getType();
    if (cast<LLVM::LLVMPointerType>(pointer).getAddressSpace() !=
        sharedAddressSpace)
      return std::nullopt;
    return isa<LLVM::StoreOp>(op) ? Chore::Write : Chore::Read;
  }
  if (isa<ROCDL::RawPtrBufferLoadOp, ROCDL::RawPtrBufferLoadLdsOp,
          ROCDL::TensorLoadToLDSOp, ROCDL::TensorLoadToLDSD2Op>(op))
    return Chore::Fetch;
  if (isa<LLVM::FenceOp, ROCDL::SWaitcntOp, ROCDL::WaitDscntOp,
          ROCDL::WaitTensorcntOp, ROCDL::SBarrierOp, ROCDL::BarrierSignalOp,
          ROCDL::BarrierWaitOp>(op))
    return Chore::Barrier;
  return std::nullopt;
}

struct Phase {
  SmallVector<Operation *> products;
  SmallVector<Chore> chores;

  bool has(Chore::Kind kind) const {
    return std::ranges::count(chores, kind, &Chore::kind) != 0;
  }
};

/// Walks back over the products, then over the chores that none of them needs.
Phase findPhase(Block &block) {
  Phase phase;
  auto &[products, chores] = phase;
  DenseSet<Operation *> taken;
  auto isTaken = [&](Operation *op) { return taken.contains(op); };
  for (Operation &op : llvm::reverse(block)) {
    if (isa<LLVM::CallIntrinsicOp>(op) && chores.empty()) {
      products.push_back(&op);
      continue;
    }
    // A buffer's words are cast to their type at once.
    bool isCast = op.hasOneUse() && isa<LLVM::BitcastOp>(*op.user_begin()) &&
                  op.user_begin()->use_empty();
    if (std::optional<Chore::Kind> kind = kindOf(&op);
        kind && (op.use_empty() || isCast)) {
      // A wait for the mover's queue belongs to the transfer after it.
      bool continues = kind == Chore::Barrier && !chores.empty() &&
                       (chores.back().kind == Chore::Barrier ||
                        isa<ROCDL::WaitTensorcntOp>(op));
      if (!continues)
        chores.push_back({*kind, {op.user_begin(), op.user_end()}});
    } else if (!isMemoryEffectFree(&op)) {
      break;
    } else if (op.use_empty() || !llvm::all_of(op.getUsers(), isTaken)) {
      continue;
    }
    chores.back().ops.push_back(&op);
    taken.insert(&op);
  }
  // Unless operands are read ahead, no product can go before a barrier.
  if (!phase.has(Chore::Read))
    chores.erase(llvm::find_if(chores,
                               [](const Chore &chore) {
                                 return chore.kind != Chore::Write;
                               }),
                 chores.end());
  std::ranges::reverse(products);
  std::ranges::reverse(chores);
  return phase;
}

/// The registers that hold what the products multiply.
int64_t operandRegisters(ArrayRef<Operation *> products) {
  DenseSet<Value> seen;
  int64_t bytes = 0;
  for (Operation *product : products)
    for (Value operand : product->getOperands()) {
      auto type = dyn_cast<VectorType>(operand.getType());
      if (auto cast = operand.getDefiningOp<LLVM::BitcastOp>())
        operand = cast.getArg();
      if (type && type != product->getResult(0).getType() &&
          seen.insert(operand).second)
        bytes += type.getNumElements() * kg::elementBytesOf(type);
    }
  return bytes / 4;
}

struct Pace {
  /// How many products pass while shared memory serves one read of each SIMD.
  unsigned products;
  /// How many chores go together.
  unsigned burst;
};

Pace paceOf(kg::PhaseOp op, const Architecture &arch) {
  Pace pace{64 / arch.banks.banks, arch.accessesPerBurst};
  // These products outrun shared memory, so reads queue however they are dealt.
  auto last = dyn_cast_if_present<kg::MmaOp>(op->getPrevNode());
  if (last && last.findAtom()->factors.isScaled && pace.burst > 1)
    return {2 * pace.products, 2 * pace.burst};
  return pace;
}

/// Spreads the chores evenly, and leaves the last quarter of the products to
/// cover the last one's latency. Returns after which product each goes.
SmallVector<size_t> spread(const Phase &phase, Pace pace) {
  size_t span = phase.products.size() * 3 / 4, count = phase.chores.size();
  size_t bursts = std::min(span, llvm::divideCeil(count, pace.burst));
  SmallVector<size_t> places;
  for (size_t burst = 0; burst < bursts; ++burst)
    places.resize((burst + 1) * count / bursts, burst * span / bursts);
  return places;
}

/// Packs the chores as closely as shared memory can follow. Those that lead to
/// a barrier go early, so that the refill does. Those that start with one go
/// late, which leaves the refill the longest time to land.
SmallVector<size_t> pack(const Phase &phase, Pace pace) {
  // Times count products.
  constexpr double latency = 4;
  SmallVector<double> times;
  double end = 0;
  unsigned inBurst = 0;
  for (const Chore &chore : phase.chores) {
    if (chore.kind == Chore::Barrier) {
      end += times.empty() ? 0 : latency;
      inBurst = 0;
    }
    times.push_back(inBurst ? times.back() : end);
    if (chore.kind != Chore::Barrier) {
      end += chore.kind == Chore::Fetch ? 2 * pace.products : pace.products;
      inBurst = (inBurst + 1) % pace.burst;
    }
  }
  bool goesLate = phase.chores.front().kind == Chore::Barrier;
  double span = phase.products.size() * (goesLate ? 7.0 / 8 : 1.0);
  double start = goesLate ? std::max(span - end, 0.0) : 0;
  return llvm::map_to_vector(times, [&](double time) {
    return std::min<size_t>(start + time * std::min(span / end, 1.0),
                            phase.products.size() - 1);
  });
}

} // namespace

void AMDGPULowering::lower(kg::PhaseOp op) {
  const Architecture &arch = target.arch();
  Phase phase = findPhase(*builder.getInsertionBlock());
  auto &[products, chores] = phase;

  // All operands are read before the first store. Products that come before it
  // too need not keep theirs.
  while (!chores.empty() && chores.front().kind == Chore::Write &&
         operandRegisters(products) >= arch.registersPerWave / 4)
    products.erase(products.begin(), products.begin() + products.size() / 2);

  Pace pace = paceOf(op, arch);
  SmallVector<size_t> places;
  if (!products.empty())
    places =
        phase.has(Chore::Barrier) ? pack(phase, pace) : spread(phase, pace);
  Operation *end = nullptr;
  for (auto [i, place] : llvm::enumerate(places)) {
    if (i == 0 || place != places[i - 1]) {
      OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointAfter(products[place]);
      ROCDL::SchedBarrier::create(builder, arithmeticMayCross);
      end = ROCDL::SchedBarrier::create(builder, arithmeticMayCross);
    }
    for (Operation *op : llvm::reverse(chores[i].ops))
      op->moveBefore(end);
  }
  ROCDL::SchedBarrier::create(builder, /*mask=*/0);
}

} // namespace kernelgen
