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

class CustomReference : public Reference {
public:
  explicit CustomReference(const RecordedKernel &kernel)
      : Reference({*kernel.declaration, {{"kernel", kernel.text}}}),
        kernel(kernel) {}

  /// Sizes that differ from each other and end in partial tiles, and then the
  /// least that leave no tensor empty.
  void verify(Verifier &v) const override {
    int64_t multiple = v.plan.name.ends_with(vectorsSuffix) ? rowMultiple : 1;
    auto near = [&](int64_t first) {
      Sizes sizes;
      for (const std::string &name : kernel.sizeNames) {
        bool isRow = std::ranges::count(kernel.rowNames, name) != 0;
        int64_t size = name == "batch" ? 2 : std::exchange(first, first + 3);
        sizes[name] = roundUp(size, isRow ? multiple : 1);
      }
      return sizes;
    };
    int64_t wanted = v.tileRows + v.tileRows / 2 + 1, large = wanted, least = 1;
    // An image's sides multiply.
    while (large > 16 &&
           reachOf(near(large)) > std::max<int64_t>(8 * wanted, 4096))
      large = large / 2 + 1;
    while (least < Verifier::maxCheapRows && reachOf(near(least)) == 0)
      ++least;
    for (const Sizes &sizes :
         std::set{near(std::max(large, least)), near(least)}) {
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
