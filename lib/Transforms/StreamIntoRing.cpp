//===- StreamIntoRing.cpp - Copies fill a ring while waves compute --------===//
//
// All slots but one are in flight. Each trip waits for the oldest, and then one
// barrier says both that every wave's part of it has landed and that every wave
// has finished with the slot before it, which is refilled at once.
//
//===----------------------------------------------------------------------===//

#include "StreamExpander.h"

#include "kernelgen/Dialect/Facts.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// Whether two places differ only in their views' offsets, as those of gate and
/// up do. One descriptor then serves both.
bool areTwins(const kg::Place &a, const kg::Place &b) {
  auto ours = a.memory.getDefiningOp<kg::ViewOp>();
  auto theirs = b.memory.getDefiningOp<kg::ViewOp>();
  return !a.isIndexed(Row) && !theirs.getPageRows() &&
         a.coordinates == b.coordinates && a.inside == b.inside &&
         a.nontemporal == b.nontemporal && ours.getBase() == theirs.getBase() &&
         llvm::equal(ours.getOperands().drop_front(2),
                     theirs.getOperands().drop_front(2), [](Value x, Value y) {
                       return isEqualConstantIntOrValue(x, y);
                     });
}

} // namespace

Value StreamExpander::describe(const Fetch &fetch, const Fetch *twin) {
  const kg::Place &place = fetch.place;
  Value rows = place.coordinates[Row], valid;
  int64_t group = 0;
  if (place.isIndexed(Row)) {
    int64_t stripe = std::max<int64_t>(fetch.tile.getShape()[Row] / waves, 1);
    group = std::min(stripe, kg::hasShortIndices(place.memory)
                                 ? kg::maxGatherRows
                                 : kg::maxGatherRows / 2);
    Val groups =
        rowsOf(fetch, kg::fetchLayout(arch, waves, fetch.tile)).reshape(group);
    Val extent = wrap(place.memory.getDefiningOp<kg::ViewOp>().getRows());
    rows = groups.value();
    // The manual defines no gather of zero rows; one that is out of bounds
    // reads no memory.
    valid = max(inRange(groups, extent).to(DataType::I32).sum(Col), 1).value();
  }
  auto type = kg::DescriptorType::get(builder.getContext(), fetch.tile, group,
                                      place.inside[Row], place.inside[Col]);
  auto offsetOf = [&](const Fetch &of) {
    return wrap(of.place.memory.getDefiningOp<kg::ViewOp>().getOffset());
  };
  return kg::DescriptorOp::create(
      builder, type, place.memory, rows, place.coordinates[Col], valid,
      twin ? (offsetOf(*twin) - offsetOf(fetch)).value() : Value());
}

unsigned StreamExpander::issueTiles(ArrayRef<Fetch> fetches, Slot slot) {
  unsigned transfers = 0;
  slot.position = number(slot.position);
  while (!fetches.empty()) {
    const Fetch &fetch = fetches.consume_front();
    if (const kg::Place &place = fetch.place;
        staging == Staging::Direct || kg::pagedViewOf(place)) {
      Value rows =
          rowsOf(fetch, kg::fetchLayout(arch, waves, fetch.tile)).value();
      kg::LoadToSharedOp::create(builder, place.memory, rows,
                                 place.coordinates[Col], place.inside[Row],
                                 place.inside[Col], place.nontemporal,
                                 slotOf(fetch.ring, slot).value());
      transfers += staging == Staging::Direct
                       ? kg::loadsToShared(arch, waves, fetch.tile)
                       : fetch.tile.getShape()[Row] / waves /
                             kg::rowsPerTransfer(place, fetch.tile, waves,
                                                 /*gathers=*/true);
      continue;
    }
    const Fetch *twin = nullptr;
    if (waves > 1 && !fetches.empty() && fetches.front().tile == fetch.tile &&
        areTwins(fetch.place, fetches.front().place))
      twin = &fetches.consume_front();
    Value descriptor = describe(fetch, twin);
    Value own = slotOf(fetch.ring, slot).value();
    kg::IssueOp::create(builder, descriptor, own,
                        twin ? slotOf(twin->ring, slot).value() : Value(),
                        fetch.place.nontemporal);
    transfers +=
        cast<kg::DescriptorType>(descriptor.getType()).getTransfers(waves);
  }
  return transfers;
}

Values StreamExpander::expandIntoRing() {
  int64_t ahead = slots - 1;
  unsigned transfers = 0;
  for (int64_t step = 0; step < ahead; ++step)
    when(wrap(steps()) > step, {}, [&] {
      transfers = issueTiles(fetchesOf(step, step == 0), {step});
      return Values();
    });
  auto awaitAllBut = [&](int64_t newerSteps) {
    kg::WaitOp::create(builder, newerSteps * transfers);
    barrier();
  };
  auto advance = [&](Val step, Slot slot, Slot refilled, ValueRange values) {
    awaitAllBut(ahead - 1);
    issueTiles(fetchesOf(step + ahead, false), refilled);
    return compute(step, slot, values);
  };

  Val firstDrained = wrap(steps()) - ahead;
  Values carried;
  if (plainSteps) {
    carried = loopOverSlots(
        std::max<int64_t>(*plainSteps - ahead, 0), stream.getInits(),
        [&](Val step, int64_t slot, ValueRange values) {
          Values sums = advance(step, {slot}, {(slot + ahead) % slots}, values);
          // Else the next step's operands would join this one's in registers.
          kg::PhaseOp::create(builder);
          return sums;
        });
  } else {
    // The loop also carries the offsets of the slots to read and to refill.
    Val stride = wrap(kg::SlotStrideOp::create(builder, rings.front().memory));
    Val last = stride * ahead;
    Values inits{number(0).value(), last.value()};
    llvm::append_range(inits, stream.getInits());
    carried = loop(firstDrained, inits, [&](Val step, ValueRange values) {
      Val slot = wrap(values[0]);
      Val next =
          slots == 2 ? slot ^ stride : select(slot == last, 0, slot + stride);
      Values results{next.value(), slot.value()};
      results.append(
          advance(step, {slot, /*inBytes=*/true},
                  {slots == 2 ? next : wrap(values[1]), /*inBytes=*/true},
                  values.drop_front(2)));
      return results;
    });
    carried.erase(carried.begin(), carried.begin() + 2);
  }

  for (int64_t i = 0; i < ahead; ++i) {
    Val step = firstDrained + i;
    carried = when(step >= 0, carried, [&] {
      awaitAllBut(ahead - 1 - i);
      return compute(step, {step % slots}, carried);
    });
    if (plainSteps)
      kg::PhaseOp::create(builder);
  }
  return carried;
}

} // namespace kernelgen
