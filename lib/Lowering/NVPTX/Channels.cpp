//===- Channels.cpp - Roles, and the barriers between them ----------------===//
//
// Each slot has an mbarrier that completes when it is full, and one that
// completes when it is empty. A thread keeps, for each channel, the next slot
// to wait for, the parity of its lap around the ring, and the oldest slot that
// it holds. These are stack slots, which LLVM turns into registers.
//
// In a pair, either workgroup may write to the other's slots, so a slot is
// empty only when the consumers of both have released it.
//
//===----------------------------------------------------------------------===//

#include "NVPTXLowering.h"

#include "kernelgen/Dialect/Holds.h"

using namespace mlir;

namespace kernelgen {
namespace {

constexpr unsigned lapPart = 2;
/// Each group of four consumer waves waits for its turn at a barrier of its
/// own.
constexpr int64_t firstTurnBarrier = 2;
constexpr int64_t voteBarrier = 4, publishBarrier = 6;

kg::ChannelOp opOf(Value channel) {
  return channel.getDefiningOp<kg::ChannelOp>();
}

/// Whether it is a copy that all of the producer's waves make, and not only its
/// first.
bool needsAllWaves(Operation *op) {
  auto copy = dyn_cast<kg::CopyOp>(op);
  return copy && (!copy.getMap() || kg::pagedViewOf(copy.getPlace()));
}

bool usesAllWaves(kg::KernelOp kernel) {
  return llvm::any_of(kernel.getOps<kg::ChannelOp>(), [](kg::ChannelOp op) {
    return llvm::any_of(op->getUsers(), needsAllWaves);
  });
}

/// The threads that run the consumer or the producer.
unsigned threadsOfBothRoles(kg::KernelOp kernel) {
  unsigned producers = usesAllWaves(kernel) ? kg::producerWaves : 1;
  return (kernel.getWaves() + producers) * kg::targetOf(kernel).arch().waveSize;
}

/// Whether the producer's lanes have addresses to keep, or pages to look up.
bool keepsAddresses(kg::KernelOp kernel) {
  auto keeps = [](kg::CopyOp op) {
    kg::ViewOp paged = kg::pagedViewOf(op.getPlace());
    return !op.getMap() && (!paged || paged.getTable())
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return kernel.walk(keeps).wasInterrupted();
}

/// Whether one of those ops may read a tile that is copied on the channel.
template <typename... Readers>
bool isReadBy(Value channel, bool onlyLanesCopies) {
  return llvm::any_of(channel.getUsers(), [&](Operation *user) {
    auto copy = dyn_cast<kg::CopyOp>(user);
    if (!copy || (onlyLanesCopies && copy.getMap()))
      return false;
    auto slot = copy.getSlot().getDefiningOp<kg::SliceOp>();
    return !slot ||
           llvm::any_of(slot.getRing().getUsers(), [](Operation *slice) {
             return llvm::any_of(slice->getUsers(), llvm::IsaPred<Readers...>);
           });
  });
}

} // namespace

LogicalResult NVPTXLowering::lower(kg::ChannelOp op) {
  if (!op.getOffset() || !sharedBase)
    return op.emitOpError("has no address; run kg-allocate-shared first");
  Values cells;
  for (unsigned i = 0; i <= lapPart; ++i) {
    cells.push_back(LLVM::AllocaOp::create(
        builder, LLVM::LLVMPointerType::get(builder.getContext()),
        builder.getI32Type(), i32(1).value(), /*alignment=*/4));
    LLVM::StoreOp::create(builder, i32(0).value(), cells.back());
  }
  parts[op] = cells;
  return success();
}

Val NVPTXLowering::barrierOf(Value channel, Side side, Val slot) {
  constexpr int64_t pair = kg::ChannelOp::bytesPerSlot;
  return sharedOffset(offsetBy(
      sharedBase, slot * pair + (*opOf(channel).getOffset() +
                                 (side == Side::Empty ? pair / 2 : 0))));
}

Val NVPTXLowering::slotAt(Value channel, Cursor cursor) {
  return wrap(LLVM::LoadOp::create(builder, builder.getI32Type(),
                                   parts.at(channel)[unsigned(cursor)]));
}

void NVPTXLowering::advance(Value channel, Cursor cursor) {
  Values cells = parts.at(channel);
  Val slot = slotAt(channel, cursor);
  Val wraps = slot == opOf(channel).getSlots() - 1;
  LLVM::StoreOp::create(builder, select(wraps, 0, slot + 1).value(),
                        cells[unsigned(cursor)]);
  if (cursor == Cursor::Oldest)
    return;
  Val lap =
      wrap(LLVM::LoadOp::create(builder, builder.getI32Type(), cells[lapPart]));
  LLVM::StoreOp::create(builder, (lap ^ wraps.to(DataType::I32)).value(),
                        cells[lapPart]);
}

/// A new barrier counts its phase before the first as complete, so on the first
/// lap every slot is empty.
void NVPTXLowering::awaitSlot(Value channel, Side side) {
  Val lap = wrap(LLVM::LoadOp::create(builder, builder.getI32Type(),
                                      parts.at(channel)[lapPart]));
  ptx("{ .reg .pred done; again: "
      "mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; "
      "@!done bra.uni again; }",
      {barrierOf(channel, side, slotAt(channel, Cursor::Next)).value(),
       (side == Side::Empty ? lap ^ 1 : lap).value()});
}

void NVPTXLowering::inFirstWave(function_ref<void()> body) {
  if (!usesAllWaves(kernel))
    return body();
  guarded((wave == 0).value(), [&] {
    body();
    return Values();
  });
}

void NVPTXLowering::lower(kg::ReserveOp op) {
  lookUpPagesAfter(op);
  // A wave that has nothing to copy could fall a lap behind, and wait for ever.
  auto await = [&] { awaitSlot(op.getChannel(), Side::Empty); };
  if (llvm::any_of(op.getChannel().getUsers(), needsAllWaves))
    await();
  else
    inFirstWave(await);
  parts[op] = {slotAt(op.getChannel(), Cursor::Next).value()};
}

void NVPTXLowering::lower(kg::CommitOp op) {
  kg::ChannelOp channel = opOf(op.getChannel());
  Value full =
      barrierOf(channel, Side::Full, slotAt(channel, Cursor::Next)).value();
  if (int64_t bytes = channel.getEngineBytes())
    inFirstWave([&] {
      ptxInOneLane("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], " +
                       Twine(bytes) + ";",
                   full);
    });
  if (channel.getByLanes())
    ptx("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];", full);
  advance(channel, Cursor::Next);
}

void NVPTXLowering::lower(kg::AcquireOp op) {
  awaitSlot(op.getChannel(), Side::Full);
  // The matrix unit does not read by the path on which lanes write.
  if (isReadBy<kg::MmaOp, kg::TransposeOp>(op.getChannel(),
                                           /*onlyLanesCopies=*/true))
    ptx("fence.proxy.async.shared::cta;");
  parts[op] = {slotAt(op.getChannel(), Cursor::Next).value()};
  advance(op.getChannel(), Cursor::Next);
}

void NVPTXLowering::lower(kg::ReleaseOp op) {
  Value channel = op.getChannel();
  // One lane speaks for all, so their reads must come before it.
  if (isReadBy<kg::LoadOp>(channel, /*onlyLanesCopies=*/false))
    ptx("bar.warp.sync -1;");
  Value empty =
      barrierOf(channel, Side::Empty, slotAt(channel, Cursor::Oldest)).value();
  if (kernel.getPaired())
    ptx("{ .reg .b32 there; mapa.shared::cluster.u32 there, $0, $1; "
        "@$2 mbarrier.arrive.shared::cluster.b64 _, [there]; }",
        {empty, (thread & 1).value(), ((thread & 31) < 2).value()});
  else
    ptxInOneLane("mbarrier.arrive.shared::cta.b64 _, [$0];", empty);
  advance(channel, Cursor::Oldest);
}

void NVPTXLowering::lower(kg::TakeTurnOp) {
  ptx("bar.sync $0, 256;", ((wave >> 2) + firstTurnBarrier).value());
}

void NVPTXLowering::lower(kg::PassTurnOp) {
  ptx("bar.arrive $0, 256;", (((wave >> 2) ^ 1) + firstTurnBarrier).value());
}

Value NVPTXLowering::vote(kg::AnyOp op, Val condition) {
  unsigned threads = op.getWithProducer()
                         ? threadsOfBothRoles(kernel)
                         : kernel.getWaves() * target.arch().waveSize;
  // The producer may be waiting at a later vote than the others.
  Value answer =
      ptx(builder.getI1Type(),
          "bar.red.or.pred $0, " + Twine(voteBarrier + op.getWithProducer()) +
              ", " + Twine(threads) + ", $1;",
          condition.value(), /*hasEffects=*/true);
  // ptxas must see that lanes agree, or all that follows loses its uniform
  // registers.
  return inAnyLane(answer);
}

void NVPTXLowering::publish(bool isGlobal) {
  if (kernel.getOps<kg::RolesOp>().empty())
    return barrier();
  // The copy engine does not read by the path on which lanes write.
  if (isGlobal)
    ptx("fence.proxy.async;");
  ptx("bar.sync " + Twine(publishBarrier) + ", " +
      Twine(threadsOfBothRoles(kernel)) + ";");
}

void NVPTXLowering::initialiseBarriers() {
  int64_t lanes = kg::producerWaves * target.arch().waveSize;
  int64_t emptiers =
      kernel.getPaired() ? 2 * kernel.getWaves() : kernel.getWaves();
  guarded((thread == 0).value(), [&] {
    for (auto channel : kernel.getOps<kg::ChannelOp>()) {
      int64_t fillers = (channel.getEngineBytes() ? 1 : 0) +
                        (channel.getByLanes() ? lanes : 0);
      for (unsigned slot = 0; slot < channel.getSlots(); ++slot)
        for (Side side : {Side::Full, Side::Empty})
          ptx("mbarrier.init.shared::cta.b64 [$0], " +
                  Twine(side == Side::Full ? fillers : emptiers) + ";",
              barrierOf(channel, side, i32(slot)).value());
    }
    ptx("fence.proxy.async.shared::cta;");
    for (BlockArgument argument : kernel.getArguments())
      if (isa<kg::TensorMapType>(argument.getType()))
        ptx("prefetch.tensormap [$0];", number(argument).value());
    return Values();
  });
  ptx(kernel.getPaired() ? "barrier.cluster.arrive; barrier.cluster.wait;"
                         : "bar.sync 0;");
}

LogicalResult NVPTXLowering::lower(kg::RolesOp op) {
  initialiseBarriers();
  awaitEarlierKernel();

  // The groups of four waves that share an SM share 512 registers a lane, and
  // start with equal parts. A producer needs few, unless its lanes copy.
  int64_t groups = kernel.getWaves() / kg::producerWaves + 1;
  int64_t resident =
      std::max<int64_t>(kernel.getOccupancy().value_or(1), groups);
  int64_t producerRegisters = keepsAddresses(kernel) ? 56 : 40;
  int64_t pool = 512 / resident / 8 * 8 * groups;
  int64_t consumerRegisters = (pool - producerRegisters) / (groups - 1) / 8 * 8;
  bool movesRegisters = resident > 2 && resident % groups == 0 &&
                        producerRegisters * groups < pool;
  bool isLowered = true;
  auto leave = [&] {
    // Its barriers must outlive the other workgroup's last releases.
    if (kernel.getPaired())
      ptx("barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
    scf::YieldOp::create(builder);
  };
  auto consume = [&](OpBuilder &, Location) {
    if (movesRegisters)
      ptx("setmaxnreg.inc.sync.aligned.u32 " + Twine(consumerRegisters) + ";");
    bool takesTurns = kg::holds<kg::TakeTurnOp>(&op.getConsumer());
    auto inGroup = [&](int64_t group, function_ref<void()> body) {
      if (takesTurns)
        guarded(((wave >> 2) == group).value(), [&] {
          body();
          return Values();
        });
    };
    inGroup(1, [&] { lower(kg::PassTurnOp()); });
    isLowered &= succeeded(lowerBlock(op.getConsumer().front()));
    inGroup(0, [&] { lower(kg::TakeTurnOp()); });
    leave();
  };
  auto produce = [&](OpBuilder &, Location) {
    if (movesRegisters)
      ptx("setmaxnreg.dec.sync.aligned.u32 " + Twine(producerRegisters) + ";");
    thread = thread & (kg::producerWaves * target.arch().waveSize - 1);
    wave = wave & (kg::producerWaves - 1);
    auto work = [&] {
      isLowered &= succeeded(lowerBlock(op.getProducer().front()));
      return Values();
    };
    if (usesAllWaves(kernel)) {
      work();
      ptx("cp.async.wait_all;");
    } else {
      guarded((wave == 0).value(), work);
    }
    leave();
  };
  scf::IfOp::create(builder, (wave < kernel.getWaves()).value(), consume,
                    produce);
  return success(isLowered);
}

} // namespace kernelgen
