//===- StreamOnProducer.cpp - Other waves fill the rings ------------------===//
//
// The producer gets a copy of the fetches, of the loops and branches around
// them and of all that those depend on. The consumer keeps the kernel, in which
// each stream becomes a plain loop. Since both follow the same path, slots are
// filled and used in the same order, and the producer runs on into the next
// tile while the consumer finishes this one.
//
//===----------------------------------------------------------------------===//

#include "StreamOnProducer.h"

#include "TensorMaps.h"

#include "kernelgen/Builder/Val.h"
#include "kernelgen/Dialect/Facts.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// One fetch's way into shared memory.
struct Route {
  kg::FetchOp fetch;
  /// What the compute region calls the tile.
  Value tile;
  Value ring, map;
};

/// Tiles that are first read together share a channel.
struct Group {
  SmallVector<Route> routes;
  Operation *firstReader = nullptr, *lastReader = nullptr;
  Value channel;
};

/// Bounds cost the producer little, so it checks them on every step.
kg::Place placeOf(kg::FetchOp fetch) {
  kg::Place place = fetch.getPlace();
  if (cast<kg::StreamOp>(fetch->getParentOp()).getRagged())
    place.inside = {};
  return place;
}

class RoleSplitter {
public:
  explicit RoleSplitter(kg::KernelOp kernel)
      : kernel(kernel), builder(kernel.getLoc(), kernel.getContext()) {}

  LogicalResult run(ArrayRef<kg::StreamOp> streams);

private:
  void addRings(kg::StreamOp stream);
  void addChannels(kg::StreamOp stream);
  LogicalResult needPathTo(Operation *op);
  LogicalResult need(Value value);
  void produce(Block &block);
  void produce(scf::ForOp loop);
  void produce(kg::StreamOp stream);
  void fill(const Group &group);
  void consume(kg::StreamOp stream);
  Value slice(const Route &route, Value slot);
  Value number(int64_t value) {
    return Val(value).as(builder, builder.getI32Type());
  }

  kg::KernelOp kernel;
  ImplicitLocOpBuilder builder;
  llvm::MapVector<Operation *, SmallVector<Group>> groups;
  /// The producer copies the first whole, and of the second only the control
  /// flow.
  DenseSet<Operation *> needed, paths;
  /// What loops among the paths must carry for it.
  DenseSet<Value> carried;
  IRMapping produced;
};

void RoleSplitter::addRings(kg::StreamOp stream) {
  Block &compute = stream.getCompute().front();
  SmallVector<Group> &list = groups[stream];
  // What lanes read are scales or codes, which belong with the products' tiles.
  bool lanesRead =
      llvm::any_of(compute.getOps<kg::LoadOp>(), [](kg::LoadOp op) {
        return isa<BlockArgument>(op.getMemory());
      });
  for (auto [fetched, tile] :
       llvm::zip(stream.getFetch().front().back().getOperands(),
                 compute.getArguments().drop_front())) {
    SmallVector<Operation *> readers = kg::readersOf(tile);
    if (readers.empty())
      readers.push_back(&compute.back());
    llvm::sort(readers, [](Operation *a, Operation *b) {
      return a->isBeforeInBlock(b);
    });
    Operation *first = readers.front(), *last = readers.back();
    if (auto mma = dyn_cast<kg::MmaOp>(first))
      first = kg::runOf(mma).front();
    if (auto mma = dyn_cast<kg::MmaOp>(last))
      last = kg::runOf(mma).back();
    auto *group = llvm::find_if(list, [&](const Group &group) {
      return lanesRead || group.firstReader == first;
    });
    if (group == list.end())
      group = &list.emplace_back(Group{{}, first, last});
    if (first->isBeforeInBlock(group->firstReader))
      group->firstReader = first;
    if (group->lastReader->isBeforeInBlock(last))
      group->lastReader = last;

    auto fetch = fetched.getDefiningOp<kg::FetchOp>();
    kg::SharedType type = fetch.getType();
    type = type.withSwizzle(
        choosePanels(type.getShape(), kg::elementBytesOf(type)));
    Route route{
        fetch, tile,
        kg::AllocOp::create(builder, type.getRingType(stream.getSlots())),
        tensorMapFor(placeOf(fetch), type, kernel)};
    // The engine's copies need not queue behind the lanes'. Beside scales, that
    // order takes more registers than the producer has.
    group->routes.insert(llvm::find_if(group->routes,
                                       [&](const Route &other) {
                                         return route.map && !other.map &&
                                                !lanesRead;
                                       }),
                         route);
  }
  // The producer must not wait for a slot that is needed later than another.
  llvm::sort(list, [](const Group &a, const Group &b) {
    return a.firstReader->isBeforeInBlock(b.firstReader);
  });
}

void RoleSplitter::addChannels(kg::StreamOp stream) {
  for (Group &group : groups[stream]) {
    int64_t bytes = 0;
    bool byLanes = false;
    for (Route &route : group.routes) {
      bytes += route.map ? route.fetch.getType().getSlotBytes() : 0;
      byLanes |= !route.map;
    }
    group.channel = kg::ChannelOp::create(
        builder, kg::ChannelType::get(builder.getContext()), stream.getSlots(),
        bytes, byLanes, IntegerAttr());
  }
}

//===----------------------------------------------------------------------===//
// The producer
//===----------------------------------------------------------------------===//

/// Whether a kg.publish stands between the load and all writes of its tile.
bool readsPublished(kg::LoadOp load) {
  auto tile = load.getMemory().getDefiningOp<kg::AllocOp>();
  if (!tile)
    return false;
  Block &block = *tile->getBlock();
  return llvm::any_of(block.getOps<kg::PublishOp>(), [&](Operation *publish) {
    auto comesBefore = [&](Operation *op) {
      return block.findAncestorOpInBlock(*op)->isBeforeInBlock(publish);
    };
    return !comesBefore(load) &&
           llvm::all_of(tile->getUsers(), [&](Operation *user) {
             return isa<kg::LoadOp>(user) || comesBefore(user);
           });
  });
}

bool runsAhead(Operation *op) {
  // Only a load can need it, and is checked.
  if (isa<kg::AllocOp>(op))
    return true;
  if (auto load = dyn_cast<kg::LoadOp>(op)) {
    auto view = load.getMemory().getDefiningOp<kg::ViewOp>();
    return view ? kg::isReadOnly(view) : readsPublished(load);
  }
  // Only four waves are there, so no other's part of a tile can be had.
  if (isa<kg::ReduceOp, kg::ScanOp>(op))
    return llvm::all_of(kg::layoutOf(op->getOperand(0)).waves,
                        [](TileBit bit) { return !bit.axis; });
  return isa<scf::ForOp, scf::IfOp>(op) ||
         (isMemoryEffectFree(op) && !isa<kg::ConvertOp, kg::MmaOp>(op));
}

LogicalResult RoleSplitter::need(Value value) {
  auto refuse = [](Operation *op) {
    return op->emitOpError("decides what a stream fetches, but on this target "
                           "that may follow only from sizes, loop counters, "
                           "tensors that the kernel does not write and tiles "
                           "that it has published");
  };
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation *owner = argument.getOwner()->getParentOp();
    bool isCounter = argument.getArgNumber() == 0;
    if (owner == kernel || isCounter || needed.contains(owner))
      return success();
    auto loop = dyn_cast<scf::ForOp>(owner);
    if (!loop)
      return refuse(owner);
    return success(
        !carried.insert(argument).second ||
        (succeeded(need(loop.getTiedLoopInit(argument)->get())) &&
         succeeded(need(loop.getTiedLoopYieldedValue(argument)->get()))));
  }
  Operation *op = value.getDefiningOp();
  if (!needed.insert(op).second)
    return success();
  WalkResult walk = op->walk<WalkOrder::PreOrder>([&](Operation *nested) {
    needed.insert(nested);
    if (auto vote = dyn_cast<kg::AnyOp>(nested); vote && !vote.getInWave()) {
      vote.setWithProducer(true);
      return WalkResult::advance();
    }
    if (!runsAhead(nested))
      return WalkResult(refuse(nested));
    return WalkResult(success(llvm::all_of(
        nested->getOperands(), [&](Value v) { return succeeded(need(v)); })));
  });
  return failure(walk.wasInterrupted());
}

LogicalResult RoleSplitter::needPathTo(Operation *op) {
  for (; op != kernel && paths.insert(op).second; op = op->getParentOp()) {
    if (isa<scf::WhileOp>(op))
      return op->emitOpError("cannot hold a stream on this target");
    size_t controls = isa<kg::FetchOp, scf::ForOp>(op) ? 3 : 1;
    for (Value operand : op->getOperands().take_front(controls))
      if (failed(need(operand)))
        return failure();
  }
  return success();
}

Value RoleSplitter::slice(const Route &route, Value slot) {
  return kg::SliceOp::create(
      builder, cast<kg::SharedType>(route.ring.getType()).getSlotType(),
      route.ring, slot);
}

void RoleSplitter::fill(const Group &group) {
  Value slot = kg::ReserveOp::create(builder, group.channel);
  for (Route route : group.routes) {
    kg::Place place = placeOf(route.fetch);
    Value tile = slice(route, slot);
    kg::CopyOp::create(
        builder, route.fetch.getLoc(), produced.lookup(place.memory),
        produced.lookupOrDefault(place.coordinates[Row]),
        produced.lookupOrDefault(place.coordinates[Col]), place.inside[Row],
        place.inside[Col], place.nontemporal, tile, group.channel, route.map,
        route.map && route.fetch.getCommon());
  }
  kg::CommitOp::create(builder, group.channel);
}

void RoleSplitter::produce(scf::ForOp loop) {
  auto kept = llvm::filter_to_vector(
      loop.getRegionIterArgs(), [&](Value v) { return carried.contains(v); });
  auto ours = [&](Value value) { return produced.lookupOrDefault(value); };
  scf::ForOp::create(
      builder, ours(loop.getLowerBound()), ours(loop.getUpperBound()),
      ours(loop.getStep()),
      llvm::map_to_vector(kept,
                          [&](BlockArgument v) {
                            return ours(loop.getTiedLoopInit(v)->get());
                          }),
      [&](OpBuilder &, Location, Value counter, ValueRange values) {
        produced.map(loop.getInductionVar(), counter);
        produced.map(kept, values);
        produce(*loop.getBody());
        scf::YieldOp::create(
            builder, llvm::map_to_vector(kept, [&](BlockArgument v) {
              return ours(loop.getTiedLoopYieldedValue(v)->get());
            }));
      });
}

void RoleSplitter::produce(kg::StreamOp stream) {
  Value zero = number(0), one = number(1);
  auto loop = scf::ForOp::create(
      builder, zero, produced.lookupOrDefault(stream.getSteps()), one);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBody());
  for (Region &region : stream->getRegions())
    produced.map(region.getArgument(0), loop.getInductionVar());
  produce(stream.getFetch().front());
  for (const Group &group : groups[stream])
    fill(group);
  produce(stream.getCompute().front());
}

void RoleSplitter::produce(Block &block) {
  for (Operation &op : block) {
    if (needed.contains(&op) || isa<kg::PublishOp>(op)) {
      builder.clone(op, produced);
    } else if (!paths.contains(&op)) {
      continue;
    } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
      produce(loop);
    } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
      auto copy = scf::IfOp::create(
          builder, produced.lookupOrDefault(branch.getCondition()),
          /*withElseRegion=*/branch.elseBlock() != nullptr);
      OpBuilder::InsertionGuard guard(builder);
      for (auto [from, to] : llvm::zip(op.getRegions(), copy->getRegions()))
        if (!from.empty()) {
          builder.setInsertionPointToStart(&to.front());
          produce(from.front());
        }
    } else if (auto stream = dyn_cast<kg::StreamOp>(op)) {
      produce(stream);
    }
  }
}

//===----------------------------------------------------------------------===//
// The consumer
//===----------------------------------------------------------------------===//

void RoleSplitter::consume(kg::StreamOp stream) {
  Block &compute = stream.getCompute().front();
  for (const Group &group : groups[stream]) {
    builder.setInsertionPoint(group.firstReader);
    Value slot = kg::AcquireOp::create(builder, group.channel);
    for (Route route : group.routes) {
      Value tile = slice(route, slot);
      route.tile.replaceAllUsesWith(tile);
      for (Operation *user : tile.getUsers())
        if (isa<kg::TransposeOp>(user) && user->getBlock() == &compute)
          user->moveBefore(group.firstReader);
    }
    if (!isa<kg::YieldOp>(group.lastReader))
      builder.setInsertionPointAfter(group.lastReader);
    kg::ReleaseOp::create(builder, group.channel);
  }
}

/// This comes after `consume` of all streams, which may name each other's ops.
void turnIntoLoop(kg::StreamOp stream) {
  Block &compute = stream.getCompute().front();
  ImplicitLocOpBuilder builder(stream.getLoc(), stream);
  Value zero = Val(0).as(builder, builder.getI32Type());
  Value one = Val(1).as(builder, builder.getI32Type());
  auto loop = scf::ForOp::create(builder, zero, stream.getSteps(), one,
                                 stream.getInits());
  compute.eraseArguments(1, compute.getNumArguments() - 1 -
                                stream.getNumResults());
  loop.getRegion().takeBody(stream.getCompute());
  Operation *yield = &compute.back();
  builder.setInsertionPoint(yield);
  scf::YieldOp::create(builder, yield->getOperands());
  yield->erase();
  stream.replaceAllUsesWith(loop.getResults());
  stream.erase();
}

LogicalResult checkIndices(kg::FetchOp fetch, kg::KernelOp kernel) {
  if (!fetch.getPlace().isIndexed(Row))
    return success();
  Layout column = kg::fetchLayout(kg::targetOf(kernel).arch(),
                                  kernel.getWaves(), fetch.getType())
                      .collapsed(Col);
  if (column.sameThreads(kg::layoutOf(fetch.getRow())))
    return success();
  return fetch.emitOpError() << "needs its indices to have the layout "
                             << kg::LayoutAttr::get(fetch.getContext(), column)
                             << " on this target";
}

LogicalResult RoleSplitter::run(ArrayRef<kg::StreamOp> streams) {
  for (kg::StreamOp stream : streams) {
    // The last product of a step is still reading when the next one starts.
    if (stream.getSlots() < 2 && !matchPattern(stream.getSteps(), m_One()))
      return stream.emitOpError("has 1 slot, but this target takes at least 2");
    for (auto fetch : stream.getFetch().getOps<kg::FetchOp>())
      if (failed(checkIndices(fetch, kernel)) || failed(needPathTo(fetch)))
        return failure();
  }

  Block &body = *kernel.getBody();
  Block::iterator first = body.begin();
  builder.setInsertionPointToStart(&body);
  for (kg::StreamOp stream : streams)
    addRings(stream);
  for (kg::StreamOp stream : streams)
    addChannels(stream);
  auto roles = kg::RolesOp::create(builder);
  Block &consumer = roles.getConsumer().emplaceBlock();
  consumer.getOperations().splice(consumer.end(), body.getOperations(), first,
                                  body.end());
  for (auto tile : llvm::to_vector(consumer.getOps<kg::AllocOp>()))
    if (needed.contains(tile))
      tile->moveBefore(roles);
  builder.createBlock(&roles.getProducer());
  produce(consumer);
  roles.getProducer().walk(
      [](kg::AnyOp vote) { vote.getSourceMutable().clear(); });
  for (kg::StreamOp stream : streams)
    consume(stream);
  for (kg::StreamOp stream : streams)
    turnIntoLoop(stream);
  return success();
}

} // namespace

LogicalResult splitIntoRoles(kg::KernelOp kernel,
                             ArrayRef<kg::StreamOp> streams) {
  return RoleSplitter(kernel).run(streams);
}

} // namespace kernelgen
