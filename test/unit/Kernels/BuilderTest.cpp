//===- BuilderTest.cpp - What the builder has beyond the needs of our kernels
//-===//

#include "Helpers/Helpers.h"
#include "kernelgen/Driver/Compile.h"
#include "kernelgen/Driver/Pipeline.h"
#include "kernelgen/Emulator/Emulator.h"
#include "kernelgen/Kit/OnlineSoftmax.h"
#include "kernelgen/Runtime/Invocation.h"
#include "kernelgen/Support/Error.h"

#include <cmath>

using namespace kernelgen;
using enum DataType;

namespace {

class Builder : public testing::TestWithParam<std::string> {
protected:
  Builder() {
    mlir::DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.loadAllAvailableDialects();
    module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
    (*module)->setAttr(kg::targetKey,
                       mlir::StringAttr::get(&context, GetParam()));
  }

  Site site() { return {*module, "test", tensors}; }

  Bundle compile() {
    std::string text;
    llvm::raw_string_ostream(text) << *module;
    folder.write("test.mlir", text);
    auto [manifest, files] = compileFile(folder / "test.mlir", {});
    writeBundle(manifest, files, folder / "out");
    return Bundle::open(folder / "out");
  }

  static constexpr int64_t groups = 4, width = 128;
  std::vector<TensorSpec> tensors{{"counter", TensorRole::InOut, I32, {1}},
                                  {"out", TensorRole::Output, F32, {width}}};
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<mlir::ModuleOp> module;
  Scratch folder;
};

TEST_P(Builder, MixedWidthsAreRefusedAtTheirLine) {
  KernelBuilder k(site(), 1);
  Val narrow = k.blockId(0), wide = narrow.to(I64);
  auto add = [&] { return narrow + wide; };
  std::string line = strCat("BuilderTest.cpp:", __LINE__ - 1);
  EXPECT_THAT(
      add, testing::ThrowsMessage<Error>(testing::AllOf(
               testing::HasSubstr(line), testing::HasSubstr("i64 where i32"))));
}

/// Workgroup g has one score, the steps that the Collatz sequence takes from
/// g + 2, and the values g + column. The last to arrive merges them.
TEST_P(Builder, TheLastToArriveMergesEveryonesWork) {
  KernelBuilder k(site(), site().wavesOf(width));
  k.setGrid({groups});
  Memory counter = k.tensor("counter").array(1),
         out = k.tensor("out").array(width);
  Memory parts =
      k.tensor("parts", F32, {2 * groups, width}).matrix(2 * groups, width);
  Layout row = k.coalesced({1, width}, 1);
  Val group = k.blockId(0);
  Val steps = k.loopWhile(
      {group + 2, k.constant(I32, 0)},
      [](const Vals &now) { return now[0] > 1; },
      [](const Vals &now) -> Vals {
        return {select(now[0] % 2 == 0, now[0] / 2, now[0] * 3 + 1),
                now[1] + 1};
      })[1];
  auto throughShared = [&](Val tile) {
    Memory shared = k.shared({1, width}, F32);
    shared.store(tile, 0, 0, inside);
    k.barrier();
    Val loaded = shared.load(row, 0, 0, inside);
    shared.release();
    return loaded;
  };
  parts.store(throughShared(steps.to(F32).broadcast(row)), group * 2, 0);
  parts.store(throughShared((k.indices(row, Col) + group).to(F32)),
              group * 2 + 1, 0);

  k.when(counter.fetchAdd(1, 0) == groups - 1, [&] {
    auto partOf = [&](int64_t g) -> OnlineSoftmax::Partial {
      return {parts.load(row, 2 * g, 0), 1.0, parts.load(row, 2 * g + 1, 0)};
    };
    OnlineSoftmax::Partial all = partOf(0);
    for (int64_t g = 1; g < groups; ++g)
      all = OnlineSoftmax::merge({all, partOf(g)});
    out.store(all.values * all.sum.reciprocal(), 0, 0);
  });

  Bundle bundle = compile();
  if (GetParam() == "sm_90a") {
    EXPECT_LT(bundle.target("").kernels[0].dynamicSharedBytes,
              2 * width * sizeof(float));
    return;
  }
  std::unique_ptr<Device> device = createEmulator();
  Program program(bundle, bundle.target(""), *device);
  Invocation call(program, program.dispatcher().bindSizes(Sizes{}));
  call.buffer("counter").write(std::array<std::byte, 4>{});
  call.run();

  double sum = 0, mean = 0, g = 0;
  for (int score : {1, 7, 2, 5}) {
    sum += std::exp(score);
    mean += std::exp(score) * g++;
  }
  std::vector<float> result = call.buffer("out").readAll<float>();
  for (int64_t col = 0; col < width; ++col)
    EXPECT_NEAR(result[col], mean / sum + col, 1e-4);
  EXPECT_EQ(call.buffer("counter").readAll<int32_t>()[0], groups);
}

INSTANTIATE_TEST_SUITE_P(, Builder,
                         testing::Values("gfx942", "gfx1201", "gfx1250",
                                         "sm_90a"));

} // namespace
