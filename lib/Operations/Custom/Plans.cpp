//===- Plans.cpp - A user's kernel, for each schedule ---------------------===//

#include "Replay.h"

#include "Operations/Attention/Kernel.h"
#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Kit/Planner.h"
#include "kernelgen/Kit/WorkItems.h"
#include "kernelgen/Support/Json.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Iterators.h"
#include "llvm/ADT/ScopeExit.h"

using namespace mlir;

namespace kernelgen {
namespace custom {
namespace {

void removeDeadOps(kg::KernelOp kernel) {
  kernel.getBody()->walk<WalkOrder::PostOrder, ReverseIterator>(
      [](Operation *op) {
        if (isOpTriviallyDead(op))
          op->erase();
      });
}

/// The op whose tile has the most bytes, and those.
std::pair<Operation *, int64_t> largestTileOf(kg::KernelOp kernel) {
  std::pair<Operation *, int64_t> largest{nullptr, 0};
  kernel.walk([&](Operation *op) {
    for (Type type : llvm::make_filter_range(op->getResultTypes(), kg::isTile))
      if (int64_t bytes = cast<ShapedType>(type).getNumElements() *
                          std::max(kg::elementBytesOf(type), 2U);
          bytes > largest.second)
        largest = {op, bytes};
  });
  return largest;
}

/// 32 bytes for each of up to 256 threads, and then up to 128 for each.
unsigned wavesFor(const Site &site, int64_t bytes) {
  int64_t threads = std::max(std::min<int64_t>(bytes / 32, 256), bytes / 128);
  return site.wavesOf(std::clamp<int64_t>(threads, 1, maxWorkgroupThreads));
}

void checkFit(KernelBuilder &k) {
  auto [op, bytes] = largestTileOf(k.op());
  const Architecture &arch = k.target().arch();
  int64_t needed = bytes / 4 / k.threads();
  int64_t most =
      std::min(arch.registersPerWave, arch.registersPerSimd * 4 / k.waves());
  if (needed <= most)
    return;
  auto line = op->getLoc()->findInstanceOf<FileLineColLoc>();
  badInput(line.getFilename().str(), ':', line.getLine(), ": a ",
           spell(kg::shapeOf(op->getResult(0).getType())),
           " tile does not fit ", k.target().chip().name, ": each of ",
           k.threads(), " threads would need ", needed,
           " registers for it, and has ", most);
}

/// A wave must not overwrite what another has yet to read. Where their shares
/// of a tensor may differ, all vote on what they have read, which is a barrier
/// that the data has passed.
void finishReadsBeforeWrites(KernelBuilder &k) {
  if (k.waves() == 1)
    return;
  auto baseOf = [](Value memory) {
    auto view = memory.getDefiningOp<kg::ViewOp>();
    return view ? view.getBase() : Value();
  };
  SmallVector<kg::StoreOp> stores;
  k.op().walk([&](kg::StoreOp store) { stores.push_back(store); });
  k.op().walk([&](kg::LoadOp load) {
    Val data(k.ops(), load);
    Value base = baseOf(load.getMemory());
    auto mayOvertake = [&](kg::StoreOp store) {
      if (!base || base != baseOf(store.getMemory()))
        return false;
      auto strideOf = [](Value memory) {
        return memory.getDefiningOp<kg::ViewOp>().getStride();
      };
      return !data.isTile() ||
             !isEqualConstantIntOrValue(load.getRow(), store.getRow()) ||
             !isEqualConstantIntOrValue(load.getCol(), store.getCol()) ||
             (data.layout().shape()[Row] > 1 &&
              !isEqualConstantIntOrValue(strideOf(load.getMemory()),
                                         strideOf(store.getMemory()))) ||
             llvm::is_contained(data.layout().waves, TileBit{}) ||
             !data.layout().sameThreads(kg::layoutOf(store.getValue()));
    };
    if (llvm::none_of(stores, mayOvertake))
      return;
    k.ops().setInsertionPointAfter(load);
    k.ops().setLoc(load.getLoc());
    ((data.isTile() ? data : data.broadcast(k.coalesced({1, 1}, 1))) < 1).any();
  });
}

struct Choice {
  Schedule schedule;
  Expr when = 1;
  std::string reason;
};

/// See RecordedKernel::tile.
struct Wish {
  std::string kind;
  DataType type = DataType::BF16;
  std::array<Expr, 4> sizes;

  int64_t constant(size_t index, std::string_view what) const {
    if (sizes[index].asConstant() < 1)
      badInput(what, " must be above 0, and known when the kernel is built");
    return *sizes[index].asConstant();
  }
};

Wish wishOf(const RecordedKernel &kernel, const Statement &tile) {
  tile.expect(4, 3);
  auto [kind, type] = StringRef(tile.word).split(':');
  Wish wish{kind.str()};
  if (!kind.empty())
    wish.type = Statement{.word = type.str()}.type();
  if (wish.type != DataType::BF16 && wish.type != DataType::F16 &&
      (wish.type != DataType::I8 || kind != "gemm"))
    badInput("no product takes ", nameOf(wish.type), " here");
  for (auto [size, id] : llvm::zip(wish.sizes, tile.in)) {
    if (!kernel.sizes.contains(id))
      badInput("a tile is chosen by integers and the tensors' shapes alone");
    size = kernel.sizes.at(id);
  }
  return wish;
}

/// The largest tile that is at least half full, and keeps half of the device
/// busy.
std::vector<Choice> gemmChoices(const Planner &planner, const Wish &wish) {
  const Target &target = planner.target();
  const auto &[m, n, depth, flops] = wish.sizes;
  ProductKind kind{wish.type};
  int64_t lower = 0;
  std::vector<Choice> choices;
  for (auto [schedule, rows, reason] : productSchedules(target.arch(), kind)) {
    constexpr int64_t leastCols = 64;
    TileSize tile = schedule.tile;
    while (n.asConstant() && *n.asConstant() <= tile.n / 2 &&
           tile.n > leastCols)
      tile.n /= 2;
    if (tile != schedule.tile)
      schedule = parseSchedule("tile=" + tile.str(), target, kind);
    if (std::optional<int64_t> known = depth.asConstant(); known > 0)
      schedule = fitToDepth(schedule, *known, target.arch(), kind);
    schedule.split = schedule.cluster = 1;
    if (planner.avoids(tile) && !choices.empty())
      continue;
    if (!choices.empty() && m.asConstant() && m.asConstant() <= lower)
      break;
    Expr when = m.asConstant() || choices.empty() ? Expr(1) : m > lower;
    // Only the smallest tile wastes so much of the matrix unit as to lose
    // whatever the grid.
    if (lower > 16)
      when = when && ceilDiv(m, tile.m) * ceilDiv(n, tile.n) * 2 >=
                         Expr::named("units");
    else if (m.asConstant())
      choices.clear();
    lower = tile.m;
    choices.insert(choices.begin(), {schedule, when, std::string(reason)});
  }
  return choices;
}

AttentionProblem attentionOf(const Wish &wish) {
  int64_t width = wish.constant(1, "the width of a head");
  if (width > maxHeadDim)
    badInput("the width of a head is ", width, "; it must be at most ",
             maxHeadDim);
  return {.type = wish.type, .headDim = width, .valueDim = width};
}

std::vector<Choice> attentionChoices(const Planner &planner, const Wish &wish) {
  constexpr int64_t fewestKeys = 32;
  std::vector<Choice> choices;
  for (auto [schedule, rows, reason] :
       attentionSchedules(planner.target().arch().family, attentionOf(wish))) {
    while (planner.avoids(schedule.tile) && schedule.tile.n > fewestKeys)
      schedule.tile.n /= 2;
    if (choices.empty() || !planner.avoids(schedule.tile))
      choices.push_back(
          {schedule, wish.sizes[0] <= rows.value_or(0), std::string(reason)});
  }
  choices.back().when = 1;
  return choices;
}

std::vector<Choice> choicesOf(const Planner &planner, const Wish &wish,
                              const std::string &given) {
  const Target &target = planner.target();
  if (given.empty() && wish.kind == "gemm")
    return gemmChoices(planner, wish);
  if (given.empty() && !wish.kind.empty())
    return attentionChoices(planner, wish);
  if (given.empty())
    return {{{.tile = {wish.constant(0, "m"), wish.constant(1, "n"),
                       wish.constant(2, "k")},
              .waves = {0, 1}},
             1,
             "the kernel's own tile"}};

  Schedule s;
  if (wish.kind == "gemm") {
    s = parseSchedule(given, target, {wish.type});
  } else if (!wish.kind.empty()) {
    s = parseAttentionSchedule(given, target, attentionOf(wish));
  } else {
    auto plain = [](TileSize tile, std::optional<int64_t>) {
      return Schedule{.tile = tile, .waves = {0, 1}};
    };
    s = readSchedule(given, plain);
    if (s.str() != Schedule{.tile = s.tile, .waves = s.waves}.str() ||
        StringRef(given).contains_insensitive("atom"))
      badInput("without products, a schedule takes only tile and waves");
    if (s.waveCount() != 0 &&
        (!isPowerOfTwo(s.waveCount()) ||
         s.waveCount() * target.arch().waveSize > maxWorkgroupThreads))
      badInput("the waves must be a power of two, of at most ",
               maxWorkgroupThreads, " threads");
  }
  if (s.split > 1 || s.cluster > 1)
    badInput("a kernel in Python takes no split and no cluster");
  return {{s, 1, "the given schedule"}};
}

} // namespace

int64_t buildLaunch(const Site &site, const Request &request) {
  const Schedule &schedule = request.schedule;
  unsigned waves = std::max(schedule.waveCount(), 1U);
  Lessons lessons;
  while (true) {
    Replay replay(site, request, waves, lessons);
    kg::KernelOp kernel = replay.k.op();
    llvm::scope_exit discard([&] { kernel.erase(); });
    try {
      replay.run();
    } catch (const Replay::Again &) {
      continue;
    }
    removeDeadOps(kernel);
    if (unsigned wanted = wavesFor(site, largestTileOf(kernel).second);
        schedule.waveCount() == 0 && wanted > waves) {
      waves = wanted;
      lessons.clear();
      continue;
    }
    checkFit(replay.k);
    finishReadsBeforeWrites(replay.k);
    if (const Statement *tile = request.kernel.tile()) {
      kernel.setTile(schedule.tile.str());
      kernel.setSchedule(
          tile->word.empty()
              ? strCat("tile=", schedule.tile.str(), ",waves=", waves, "x1")
              : schedule.str());
    }
    reserveForPersistent(replay.k, schedule);
    discard.release();
    return replay.longestSpan;
  }
}

} // namespace custom

void planCustom(Planner &planner) {
  using namespace custom;
  const auto &problem = planner.problem<CustomProblem>();
  const RecordedKernel &kernel = *problem.recorded;
  recorded::Lines lines;
  if (!problem.lines.empty())
    lines = recorded::Lines(JsonField::parse(problem.lines, "the lines"));
  if (kernel.grids().empty() || kernel.tensors.empty())
    badInput("the kernel ", kernel.name, " needs a tensor and a grid");

  std::vector<Choice> choices{{{.waves = {0, 1}}, 1, "the kernel as written"}};
  const Statement *tile = kernel.tile();
  if (tile)
    lines.blame(tile->at, [&] {
      choices = choicesOf(planner, wishOf(kernel, *tile), problem.schedule);
    });
  Expr misfit = 0;
  for (const std::string &name : kernel.rowNames)
    misfit = misfit + Expr::named(name) % rowMultiple;

  auto addPlan = [&](const Choice &choice, bool hasVectors) {
    std::string name =
        strCat(tile ? "tile" + choice.schedule.tile.str() : "all",
               hasVectors ? vectorsSuffix : "");
    std::vector<std::string> launches;
    int64_t rows = choice.schedule.tile.m;
    for (const Statement *grid : kernel.grids())
      launches.push_back(planner.kernel(
          strCat(kernel.name, '_', launches.size(), '_', name),
          [&](const Site &site) {
            rows = std::max(rows,
                            buildLaunch(site, {kernel, lines, *grid,
                                               choice.schedule, hasVectors}));
          }));
    planner.plan(
        name, hasVectors ? isEqual(misfit, 0) && choice.when : choice.when,
        launches,
        choice.reason + (hasVectors ? "; rows are whole vectors" : ""), rows);
  };
  for (const Choice &choice : choices) {
    if (!kernel.rowNames.empty())
      addPlan(choice, /*hasVectors=*/true);
    addPlan(choice, /*hasVectors=*/false);
  }
  for (const std::string &name : kernel.sizeNames)
    planner.limit(name, maxCustomSize);
}

} // namespace kernelgen
