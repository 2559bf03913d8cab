//===- Reference.cpp - Asking Python what is right ------------------------===//
//
// A bundle never names code to run. The Python process that has the reference
// starts kernel-gen, and names in KERNELGEN_REFERENCE a socket on which it
// listens. A request has a line each for the kernel's name, its settings, the
// sizes, a seed and a folder. Python writes a trial's inputs and outputs there,
// and replies with nothing or with what went wrong.
//
//===----------------------------------------------------------------------===//

#include "Operation.h"

#include "kernelgen/Reference/Verify.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"
#include "kernelgen/Support/Text.h"

#include <sstream>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <utility>

namespace kernelgen {
namespace {

std::string ask(std::string_view path, const std::string &request) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  bool isSent = connect(link, reinterpret_cast<sockaddr *>(&address),
                        sizeof address) == 0 &&
                send(link, request.data(), request.size(), MSG_NOSIGNAL) ==
                    std::ssize(request);
  std::string reply;
  std::array<char, 4096> piece{};
  for (ssize_t count = 0;
       isSent && (count = ::read(link, piece.data(), piece.size())) > 0;)
    reply.append(piece.data(), count);
  close(link);
  if (!isSent)
    badInput("no reference answers at KERNELGEN_REFERENCE, ", quote(path));
  return reply;
}

bool multiplies(const recorded::Statement &statement) {
  return statement.op == "dot" || statement.op == "softmax" ||
         std::ranges::any_of(statement.blocks, [](const auto &block) {
           return std::ranges::any_of(block.body, multiplies);
         });
}

/// An extent that the kernel takes in steps.
struct Walk {
  /// Two whole steps, and a part of a third.
  int64_t wanted() const { return 2 * step + step / 2 + 1; }

  Expr extent;
  int64_t step;
};

/// Of one plan: the extents of its grids and loops, and the axes of tensors
/// that it indexes, which also stand for extents that only the GPU knows.
class WalkFinder {
public:
  WalkFinder(const RecordedKernel &kernel, const Verifier &v) : kernel(kernel) {
    for (const KernelSpec &spec : v.dispatcher.target().kernels)
      if (spec.name == v.plan.launches.at(0).kernel) {
        std::istringstream extents(spec.tile);
        for (const char *name : {"tile_m", "tile_n", "tile_k"})
          (extents >> tile.emplace(name, 1).first->second).ignore();
      }
    visit(kernel.block);
  }

  std::vector<Walk> walks;

private:
  std::optional<Expr> sizeOf(size_t id) const {
    auto found = kernel.sizes.find(id);
    if (found == kernel.sizes.end())
      return std::nullopt;
    return found->second.given(tile);
  }

  int64_t lengthOf(size_t id) const {
    return sizeOf(id).value_or(0).asConstant().value_or(0);
  }

  void add(const std::optional<Expr> &extent, int64_t step) {
    if (extent && !extent->asConstant())
      walks.push_back({*extent, std::max<int64_t>(step, 1)});
  }

  /// See Replay::Axes.
  void visitAxes(const recorded::Statement &loop) {
    const recorded::Ids &takes = loop.blocks.at(0).takes;
    size_t count = (loop.in.size() - loop.out.size()) / 2, next = 0;
    for (size_t i = 0; i < count; ++i, ++next) {
      std::optional<Expr> extent = sizeOf(loop.in.at(1 + 2 * i));
      if (extent && i + 1 == count)
        extent = *extent - max(sizeOf(loop.in[0]).value_or(0), Expr(0));
      int64_t step = lengthOf(loop.in.at(2 + 2 * i));
      add(extent, step);
      if (step > 0)
        spans[takes.at(++next)] = step;
    }
  }

  void visitAccess(const recorded::Statement &access) {
    for (const TensorSpec &tensor : kernel.tensors)
      if (size_t rank = tensor.shape.size(); tensor.name == access.word)
        for (size_t i = 0; i < rank; ++i)
          add(tensor.shape[i],
              spans[access.in.at(access.in.size() - rank + i)]);
  }

  void visit(const recorded::Block &block) {
    for (const recorded::Statement &each : block.body) {
      auto isOneOf = [&](std::initializer_list<std::string_view> ops) {
        return std::ranges::count(ops, each.op) > 0;
      };
      if (isOneOf({"grid", "loop", "stream"}))
        visitAxes(each);
      else if (isOneOf({"load", "store", "atomic_add", "fetch_add"}))
        visitAccess(each);
      else if (each.op == "span")
        spans[each.out.at(0)] = lengthOf(each.in.at(1));
      else if (isOneOf({"add", "sub", "mul", "min", "max", "where", "neg",
                        "transpose"}))
        for (int64_t &length = spans[each.out.at(0)]; size_t id : each.in)
          length = std::max(length, spans[id]);
      for (const recorded::Block &inner : each.blocks)
        visit(inner);
    }
  }

  const RecordedKernel &kernel;
  Sizes tile;
  /// The length of each span, and of indices that follow from one.
  std::map<size_t, int64_t> spans;
};

class CustomReference : public Reference {
public:
  explicit CustomReference(const RecordedKernel &kernel)
      : Reference({*kernel.declaration, {{"kernel", kernel.text}}}),
        kernel(kernel) {}

  /// The least sizes that leave no tensor empty; sizes that all grow together,
  /// differ, and end in partial tiles; and then one long size at a time, for
  /// each walk that those leave short.
  void verify(Verifier &v) const override {
    int64_t multiple = v.plan.name.ends_with(vectorsSuffix) ? rowMultiple : 1;
    auto unitOf = [&](const std::string &name) {
      return std::ranges::count(kernel.rowNames, name) ? multiple : 1;
    };
    auto near = [&](int64_t first) {
      Sizes sizes;
      for (const std::string &name : kernel.sizeNames) {
        int64_t size = name == "batch" ? 2 : std::exchange(first, first + 3);
        sizes[name] = roundUp(size, unitOf(name));
      }
      return sizes;
    };
    int64_t wanted = Walk{0, v.tileRows}.wanted(), large = wanted, least = 1;
    // An image's sides multiply.
    while (large > 16 &&
           reachOf(near(large)) > std::max<int64_t>(4 * wanted, 4096))
      large = large / 2 + 1;
    while (least < Verifier::maxCheapRows && reachOf(near(least)) == 0)
      ++least;
    std::set trials{near(std::max(large, least)), near(least)};

    std::vector<Walk> walks = WalkFinder(kernel, v).walks;
    std::ranges::sort(walks, std::greater(), &Walk::step);
    for (const Walk &walk : walks)
      for (const std::string &name : walk.extent.names()) {
        if (std::ranges::any_of(trials, [&](const Sizes &sizes) {
              return walk.extent.evaluate(sizes) > 2 * walk.step;
            }))
          break;
        if (std::optional<Sizes> sizes =
                lengthen(near(least + 1), name, unitOf(name), walk))
          trials.insert(*sizes);
      }

    for (const Sizes &sizes : trials) {
      CallSizes bound = v.dispatcher.bindSizes(sizes);
      Trial &trial = v.addTrial(bound);
      trial.verdict = run(v.program, bound, v.random, v.optionsFor(trial));
    }
  }

  Verdict check(const Program &program, const CallContents &contents,
                Random &random) const override {
    return run(program, contents.sizes, random, {});
  }

  Tolerance toleranceFor(const TensorSpec &output) const override {
    return {kernel.tolerance > 0 ? kernel.tolerance : toleranceOf(output.type),
            kernel.leastScale};
  }

  CallContents contentsOf(const Dispatcher &dispatcher,
                          const Workload &workload) const override {
    if (!std::ranges::count(kernel.sizeNames, "batch"))
      checkNoBatch(workload);
    return {dispatcher.bindSizes(sizesOf(workload))};
  }

  /// The kernel says its flops, and its grid says how much padding they get.
  void addProducts(Stage &stage, Tile tile,
                   const CallContents &contents) const override {
    std::vector<const recorded::Statement *> grids = kernel.grids();
    auto grid = std::ranges::find_if(
        grids, [](const auto *each) { return multiplies(*each); });
    if (grid == grids.end() || !kernel.tile() ||
        !stage.kernel->name.starts_with(
            strCat(kernel.name, '_', grid - grids.begin(), '_')))
      return;
    Sizes sizes = shownSizes(contents.sizes);
    sizes.insert({{"tile_m", tile.m}, {"tile_n", tile.n}, {"tile_k", tile.k}});
    auto valueOf = [&](size_t id) {
      return std::max<int64_t>(kernel.sizes.at(id).evaluate(sizes), 1);
    };
    const recorded::Statement &wish = *kernel.tile();
    double flops = stage.work.flops = valueOf(wish.in.at(3));
    auto cut = [&](int64_t extent, int64_t step) {
      flops = flops * roundUp(extent, step) / extent;
      return divideUp(extent, step);
    };
    stage.tiled.tiles = 1;
    const recorded::Ids &axes = (*grid)->in;
    for (size_t i = 1; i + 1 < axes.size(); i += 2)
      stage.tiled.tiles *= cut(valueOf(axes[i]), valueOf(axes[i + 1]));
    // Attention fetches its queries only once.
    double reads = 1.0 / tile.m;
    if (wish.word.starts_with("gemm")) {
      cut(valueOf(wish.in[2]), tile.k);
      reads += 1.0 / tile.n;
    }
    stage.work.operandBits = wish.word.ends_with("i8") ? 8 : 16;
    stage.tiled.flops = flops;
    stage.tiled.operandBytes = flops / 2 * reads * stage.work.operandBits / 8;
  }

  std::vector<int64_t> usualSizes() const override {
    if (kernel.sizeNames.empty())
      return {1};
    std::vector<int64_t> sizes = Reference::usualSizes();
    std::erase_if(sizes, [&](int64_t size) {
      int64_t reach = reachOf(sizesOf({size}));
      return reach == 0 || reach > (1 << 20);
    });
    return sizes;
  }

  std::vector<Expr> extents() const override {
    const std::string &size = problem.declaration().size;
    return {size.empty() ? Expr(1) : Expr::named(size)};
  }

private:
  Sizes sizesOf(const Workload &workload) const {
    Sizes sizes;
    for (const std::string &name : kernel.sizeNames)
      sizes[name] = name == "batch" && name != problem.declaration().size
                        ? workload.batch
                        : workload.size;
    return sizes;
  }

  /// With `name` raised, by whole units, just as far as the walk wants. None if
  /// its extent does not grow so far before a tensor has `maxReach` elements.
  std::optional<Sizes> lengthen(Sizes sizes, const std::string &name,
                                int64_t unit, const Walk &walk) const {
    constexpr int64_t maxReach = 1 << 24;
    int64_t &size = sizes.at(name), jump = unit;
    auto isShort = [&] { return walk.extent.evaluate(sizes) < walk.wanted(); };
    for (; isShort(); jump *= 2) {
      if (size > maxReach || reachOf(sizes) > maxReach)
        return std::nullopt;
      size += jump;
    }
    for (jump /= 4; jump >= unit; jump /= 2) {
      size -= jump;
      if (isShort())
        size += jump;
    }
    return sizes;
  }

  /// The greatest product of a tensor's run-time extents; 0 if one is empty.
  int64_t reachOf(const Sizes &sizes) const {
    double most = 1;
    for (const TensorSpec &tensor : kernel.tensors) {
      double product = 1;
      for (const Expr &extent : tensor.shape)
        if (!extent.asConstant())
          product *= std::max<int64_t>(extent.evaluate(sizes), 0);
      if (product == 0)
        return 0;
      most = std::max(most, product);
    }
    return static_cast<int64_t>(std::min(most, 0x1p62));
  }

  Verdict run(const Program &program, const CallSizes &sizes, Random &random,
              const InvocationOptions &options) const {
    const char *path = std::getenv("KERNELGEN_REFERENCE");
    if (!path)
      badInput("the reference of ", kernel.name,
               " is in Python; in place of `kernel-gen`, start this command "
               "with `python -m kernelgen.language FILE.py`, or give --inputs "
               "and --expected");
    TemporaryFolder folder(std::filesystem::temp_directory_path() /
                           "kernel-gen-");
    std::string request =
        strCat(kernel.name, '\n', kernel.settings, '\n', sizes.str(), '\n',
               random.below(INT32_MAX), '\n', folder.path().string(), '\n');
    if (std::string reply = ask(path, request); !reply.empty())
      badInput(reply);
    TensorFile inputs(folder.path() / "inputs.safetensors");
    Invocation call(program, inputs, options);
    return checkExpected(
        call, TensorFile(folder.path() / "expected.safetensors"), problem);
  }

  const RecordedKernel &kernel;
};

} // namespace

std::shared_ptr<Reference> CustomProblem::reference() const {
  return std::make_shared<CustomReference>(*recorded);
}

} // namespace kernelgen
