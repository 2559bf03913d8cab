//===- WorkItems.cpp - Which workgroup takes which tile -------------------===//

#include "kernelgen/Kit/WorkItems.h"

#include "kernelgen/Dialect/Facts.h"

namespace kernelgen {

void forEachItem(KernelBuilder &k, const Schedule &schedule,
                 const Expr &maxCount, Val count,
                 llvm::function_ref<void(Val)> body) {
  auto carryNothing = [&](Val item, const Vals &none) {
    body(item);
    return none;
  };
  forEachItem(k, schedule, maxCount, count, {}, carryNothing, false);
}

Vals forEachItem(KernelBuilder &k, const Schedule &schedule,
                 const Expr &maxCount, Val count, const Vals &inits,
                 llvm::function_ref<Vals(Val, const Vals &)> body,
                 bool inPairs) {
  int64_t cluster = schedule.cluster;
  Val group = k.blockId(0) / cluster;
  if (!schedule.persistent) {
    k.setGrid({maxCount * cluster});
    return k.when(group < count, inits, [&] { return body(group, inits); });
  }
  Expr grid =
      min(maxCount, Expr::named("units") * schedule.persistent / cluster);
  k.setGrid({grid * cluster});
  Val groups = k.size(grid);
  if (!inPairs)
    return k.loop(group, count, groups, inits, body);
  Val run = (count > groups).to(DataType::I32) + 1;
  return k.loop(group * run, count, groups * run, inits,
                [&](Val first, const Vals &carried) {
                  return k.loop(first, min(first + run, count), 1, carried,
                                body);
                });
}

void reserveForPersistent(KernelBuilder &k, const Schedule &schedule) {
  if (schedule.persistent > 1 && k.target().arch().staging == Staging::Producer)
    k.op().setOccupancy(schedule.persistent * (k.waves() + kg::producerWaves) /
                        4);
}

Val groupByDie(KernelBuilder &k, Val item, Val count) {
  int64_t dies = k.target().chip().dies;
  if (dies == 1)
    return item;
  Val die = item % dies;
  return die * (count / dies) + min(die, count % dies) + item / dies;
}

std::pair<Val, Val> walkInBands(Val item, Val rows, Val cols, int64_t band) {
  if (band == 1)
    return {item / cols, item % cols};
  Val top = item / (cols * band) * band, within = item % (cols * band);
  Val height = min(rows - top, band);
  return {top + within % height, within / height};
}

} // namespace kernelgen
