//===- CompiledCodeTest.cpp - Ordinary code, as clang compiles it ---------===//

#include "Expressions.h"
#include "Harness.h"
#include "kernelgen/Support/File.h"

#include <gtest/gtest.h>
#include <numeric>
#include <random>
#include <set>

namespace kernelgen::test {
namespace {

constexpr uint32_t caseCount = 2000;

/// Edge values, floats near 1, and any bits at all.
Words randomOperands() {
  constexpr uint32_t edges[] = {
      0,          1,          2,          31,         32,         0xFFFF,
      0x8000,     0x7C00,     0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, 0x007FFFFF,
      0x00800000, 0x3F000000, 0x3F800000, 0x3F808000, 0x40200000, 0x477FF000,
      0x33000000, 0x7F7FFFFF, 0x7F800000, 0xFF800000, 0x7FC00000};
  std::mt19937 random(1);
  Words words(3 * caseCount);
  for (uint32_t &word : words) {
    uint32_t kind = random() % 4;
    word = random();
    if (kind == 0)
      word = edges[word % std::size(edges)];
    else if (kind == 1)
      word = (word & 0x87FFFFFF) + 0x3C000000;
  }
  return words;
}

class CompiledCode : public testing::TestWithParam<std::string> {};

TEST_P(CompiledCode, GivesTheHostsBits) {
  Words operands = randomOperands();
  std::vector<const char *> texts;
  std::vector<uint64_t> expected;
  for (uint32_t i = 0; i < caseCount; ++i) {
    texts.clear();
    expressions::evaluate(operands[3 * i], operands[3 * i + 1],
                          operands[3 * i + 2],
                          [&](const char *text, uint64_t bits) {
                            texts.push_back(text);
                            expected.push_back(bits);
                          });
  }

  std::string object = compileCpp(
      GetParam(), readFile(KERNELGEN_SOURCES "/Expressions.h", 1 << 20));
  std::unique_ptr<Device> device = createEmulator();
  for (uint32_t threads : {100, 1}) {
    std::vector<uint64_t> actual(expected.size());
    std::array<uint64_t, 3> arguments = {
        device->allocate("in", 4 * operands.size(), std::nullopt),
        device->allocate("out", 8 * actual.size(), std::nullopt), texts.size()};
    device->write(arguments[0], std::as_bytes(std::span(operands)));
    const char *kernel = threads > 1 ? "perThread" : "perWorkgroup";
    device->loadKernel(asBytes(object), kernel)
        ->launch({{caseCount / threads, 1, 1}, {threads, 1, 1}},
                 std::as_bytes(std::span(arguments)));
    device->read(arguments[1], std::as_writable_bytes(std::span(actual)));

    std::set<size_t> reported;
    for (size_t at = 0; at < actual.size(); ++at) {
      size_t column = at % texts.size();
      const uint32_t *in = &operands[at / texts.size() * 3];
      if (actual[at] != expected[at] && reported.insert(column).second)
        ADD_FAILURE() << strCat(kernel, ": ", texts[column], std::hex, " is ",
                                actual[at], ", not ", expected[at], ", for ",
                                in[0], ' ', in[1], ' ', in[2]);
    }
  }
}

/// What Cooperation.hip must write, a row for each of its parts.
Words cooperationResults(const Words &in, unsigned waveSize) {
  constexpr uint32_t threads = 128;
  Words out;
  auto addRow = [&](auto valueOf) {
    for (uint32_t t = 0; t < threads; ++t)
      out.push_back(valueOf(t));
  };
  auto sumIf = [&](auto counts) {
    uint32_t sum = 0;
    for (uint32_t other = 0; other < threads; ++other)
      sum += counts(other) ? in[other] : 0;
    return sum;
  };
  addRow([&](uint32_t t) { return in[threads - 1 - t]; });
  addRow([&](uint32_t t) {
    return sumIf([&](uint32_t o) { return in[o] % 16 == t % 16; });
  });
  addRow([&](uint32_t t) {
    return sumIf([&](uint32_t o) { return o / waveSize == t / waveSize; });
  });
  addRow([&](uint32_t t) {
    return sumIf([&](uint32_t o) { return o / 16 == t / 16 && o <= t; });
  });
  addRow([&](uint32_t t) {
    return std::count_if(&in[t - t % waveSize], &in[t],
                         [](uint32_t x) { return x % 2; });
  });
  addRow([&](uint32_t t) { return in[t] * (in[t] % 40); });
  addRow([&](uint32_t t) { return in[t] + in[0] % 16; });
  addRow([&](uint32_t t) {
    return in[t % 3 == 1 ? threads - 1 - t : t] + (t % 3 == 2);
  });
  addRow([&](uint32_t t) { return std::gcd(in[t], 5040U); });
  addRow([&](uint32_t t) {
    return sumIf([&](uint32_t o) { return o % 4 == t; });
  });
  addRow([&](uint32_t t) { return in[t ^ 64] + 1; });
  return out;
}

TEST_P(CompiledCode, ThreadsCooperate) {
  if (GetParam() == "gfx90a")
    GTEST_SKIP() << "gfx90a reaches scratch through swizzled buffers";
  Words in(128);
  std::ranges::generate(in, std::mt19937(1));
  Words expected = cooperationResults(in, waveSizeOf(GetParam()));
  for (const char *level : {"-O0", "-O2"}) {
    std::string object = compileCpp(
        GetParam(), readFile(KERNELGEN_SOURCES "/Cooperation.hip", 1 << 20),
        level);
    std::unique_ptr<Device> device = createEmulator();
    Words actual(expected.size());
    std::array arguments = {
        device->allocate("in", 4 * in.size(), std::nullopt),
        device->allocate("out", 4 * actual.size(), std::nullopt)};
    device->write(arguments[0], std::as_bytes(std::span(in)));
    device->loadKernel(asBytes(object), "cooperate")
        ->launch({.block = {128, 1, 1}}, std::as_bytes(std::span(arguments)));
    device->read(arguments[1], std::as_writable_bytes(std::span(actual)));
    for (size_t at = 0; at < actual.size(); ++at)
      ASSERT_EQ(actual[at], expected[at])
          << level << ", row " << at / 128 << ", thread " << at % 128;
  }
}

INSTANTIATE_TEST_SUITE_P(Emulator, CompiledCode,
                         testing::Values("gfx90a", "gfx942", "gfx950",
                                         "gfx1100", "gfx1151", "gfx1201",
                                         "gfx1250"),
                         [](const auto &info) { return info.param; });

} // namespace
} // namespace kernelgen::test
