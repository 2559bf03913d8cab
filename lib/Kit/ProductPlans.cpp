//===- ProductPlans.cpp - Plans for a product, from its selector ----------===//

#include "kernelgen/Kit/ProductPlans.h"

using namespace mlir;

namespace kernelgen {

Selection forAllSizes(const ProductShape &shape, const Schedule &schedule,
                      std::string reason, std::string suffix) {
  return {schedule, Expr::named(shape.size) <= shape.maxSize, shape.maxSize,
          std::move(reason), std::move(suffix)};
}

Selection givenSchedule(const Target &target, const ProductShape &shape,
                        StringRef schedule) {
  return forAllSizes(
      shape,
      parseSchedule(schedule, target, shape.kind, shape.routing.has_value()),
      "the given schedule");
}

std::string nameOf(const Schedule &schedule) {
  return schedule.tile.str() +
         (schedule.split > 1 ? strCat("_split", schedule.split) : "");
}

void addProductPlans(Planner &planner, ArrayRef<Selection> choices,
                     ProductKind kind,
                     function_ref<Launches(const Selection &)> launches) {
  std::string remark = Arithmetic(kind, planner.target().arch()).remark();
  for (const Selection &choice : choices) {
    int64_t rows = choice.schedule.blockRows();
    int64_t few = choice.schedule.unsorted;
    planner.plan(strCat(few ? strCat("tokens", few)
                            : strCat("rows", rows, choice.suffix),
                        choice.schedule.split > 1 ? "_split" : "",
                        kind.packed ? "_packed" : ""),
                 kind.packed ? Expr::named("packed") && choice.when
                             : choice.when,
                 launches(choice), choice.reason + remark, rows);
  }
}

} // namespace kernelgen
