//===- RaceTest.cpp - Races and waits between workgroups ------------------===//

#include "Harness.h"
#include "kernelgen/CodeObject/Disassembler.h"
#include "kernelgen/Support/File.h"

#include <gmock/gmock.h>
#include <set>

namespace kernelgen::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

const std::string clean = "(no error)", race = "race between workgroups";

/// The kernels of Sharing.hip.
class Sharing {
public:
  explicit Sharing(const std::string &arch)
      : file(compileCpp(arch,
                        readFile(KERNELGEN_SOURCES "/Sharing.hip", 1 << 20))),
        object(CodeObject::read(asBytes(file))) {}

  std::string fault(const std::string &kernel, const EmulatorOptions &options) {
    std::unique_ptr<Device> device = createEmulator(options);
    std::array arguments = {device->allocate("data", 2048, std::nullopt),
                            device->allocate("flags", 16, std::nullopt),
                            device->allocate("out", 2048, std::nullopt)};
    return messageOf(ErrorKind::CheckFailed, [&] {
      device->loadKernel(asBytes(file), kernel)
          ->launch({{4, 1, 1}, {128, 1, 1}},
                   std::as_bytes(std::span(arguments)));
      device->read(arguments[2], std::as_writable_bytes(std::span(out)));
    });
  }

  /// Without the waits for LDS and scalar loads.
  std::vector<std::string> codeOf(const std::string &kernel) const {
    std::vector<std::string> texts;
    for (const auto &instruction : disassemble(object, object.kernel(kernel))) {
      std::string_view text = instruction.text;
      if (!text.starts_with("s_") ||
          testing::Value(std::string(text),
                         testing::ContainsRegex("(vm|vs|load|store)cnt")))
        texts.emplace_back(text.substr(0, text.find(" lgkmcnt")));
    }
    return texts;
  }

  Words out = Words(512);

private:
  std::string file;
  CodeObject object;
};

class Races : public testing::TestWithParam<std::string> {};

TEST_P(Races, EachWeakeningThatChangesTheCodeIsReported) {
  Sharing sharing(GetParam());
  const std::map<std::string, std::vector<std::string>> weakenings = {
      {"message", {"RelaxedWrite", "RelaxedRead", "NarrowWrite", "NarrowRead"}},
      {"counter", {"NoRelease", "NoAcquire", "Relaxed", "Narrow"}},
      {"lock", {"NoAcquire", "NoRelease", "Narrow"}},
      {"messageInSystem", {}},
      {"counterInSystem", {}}};
  for (const auto &[right, suffixes] : weakenings)
    for (unsigned threads : {1, 3}) {
      EmulatorOptions options{.threads = threads, .seed = threads};
      EXPECT_EQ(sharing.fault(right, options), clean);
      for (const std::string &suffix : suffixes) {
        bool differs = sharing.codeOf(right + suffix) != sharing.codeOf(right);
        EXPECT_THAT(sharing.fault(right + suffix, options),
                    HasSubstr(differs ? race : clean))
            << right << suffix;
      }
    }

  EXPECT_THAT(sharing.fault("meet", {.threads = 4}),
              HasSubstr("it waits for another workgroup"));
  std::string warnings;
  EmulatorOptions lenient{.warn = [&](auto &text) { warnings += text; }};
  EXPECT_EQ(sharing.fault("counter", lenient), clean);
  EXPECT_EQ(sharing.out[127], 4);
  EXPECT_EQ(warnings, "");
  EXPECT_EQ(sharing.fault("dirtyCounter", lenient), clean);
  EXPECT_THAT(warnings, HasSubstr("does not restore"));
  EXPECT_EQ(sharing.fault("meet", lenient), clean);
  EXPECT_EQ(sharing.out[256], 3);
  EXPECT_THAT(warnings, HasSubstr("waits for another workgroup"));
  EXPECT_THAT(sharing.fault("meetTooMany", lenient), HasSubstr("deadlock"));
}

INSTANTIATE_TEST_SUITE_P(Emulator, Races,
                         testing::Values("gfx90a", "gfx942", "gfx950",
                                         "gfx1100", "gfx1151", "gfx1201",
                                         "gfx1250"),
                         [](const auto &info) { return info.param; });

/// Two workgroups, whose numbers are in s2.
Snippet pair(const std::string &code, const std::string &arch = "gfx942") {
  return {.arch = arch,
          .code = "v_mov_b32 v3, 0\nv_mov_b32 v4, s2\n" + code,
          .workgroups = 2,
          .options = {.threads = 1}};
}

TEST(Workgroups, UnorderedWritesRaceUnlessTheyAgree) {
  for (const char *arch : {"gfx90a", "gfx942"}) {
    EXPECT_THAT(
        pair("global_store_dword v3, v4, s[4:5] offset:8", arch).fault(),
        AllOf(HasSubstr(race), HasSubstr("writes byte 8 of 'data'"),
              HasSubstr("workgroup (0, 0, 0)"),
              HasSubstr("workgroup (1, 0, 0)")));
    EXPECT_EQ(pair("global_store_dword v1, v0, s[4:5]", arch).fault(), clean);
    EXPECT_EQ(pair("global_store_byte v4, v4, s[4:5]", arch).fault(), clean);
    EXPECT_EQ(pair("global_atomic_add v3, v4, s[4:5]", arch).fault(), clean);
  }
  EXPECT_EQ(pair("global_store_dword v3, v4, s[4:5] sc1").fault(), clean);
}

TEST(Workgroups, AReadRacesWithAWriteInEitherOrder) {
  for (const char *read :
       {"global_load_dword v2, v3, s[4:5]", "s_load_dword s8, s[4:5], 0"}) {
    Snippet snippet = pair(strCat(read, R"(
      s_waitcnt 0
      s_cmp_eq_u32 s2, 0
      s_cbranch_scc1 done
      global_store_dword v3, v4, s[4:5]
    done:)"));
    std::set<std::string> faults;
    for (snippet.options.seed = 0; snippet.options.seed < 4;
         ++snippet.options.seed)
      faults.insert(snippet.fault());
    EXPECT_THAT(faults, testing::UnorderedElementsAre(
                            HasSubstr("workgroups: it reads"),
                            HasSubstr("workgroups: it writes")));
  }
}

TEST(Workgroups, AnAtomicDoesNotHideThePlainWriteBeforeIt) {
  Snippet snippet = pair(R"(
      s_cmp_eq_u32 s2, 0
      s_cbranch_scc1 add
      global_store_dword v3, v3, s[4:5]
    add:
      global_atomic_add v3, v4, s[4:5])");
  for (uint64_t seed = 0; seed < 4; ++seed) {
    snippet.options.seed = seed;
    EXPECT_THAT(snippet.fault(), HasSubstr(race));
  }
}

TEST(Workgroups, RacesMayBeAllowed) {
  std::string warnings;
  Snippet snippet = pair("global_store_dword v3, v4, s[4:5]");
  snippet.options.warn = [&](auto &text) { warnings += text; };
  EXPECT_THAT(snippet.fault(), HasSubstr(race));
  snippet.options.allowsRaces = true;
  EXPECT_EQ(snippet.fault(), clean);
  EXPECT_THAT(warnings, HasSubstr("races with another workgroup"));
}

TEST(Workgroups, ScalarLoadsHaveACacheOfTheirOwn) {
  Snippet snippet = pair(R"(
      v_lshlrev_b32 v5, 2, v4
      s_mov_b64 exec, 1
      global_store_dword v5, v4, s[4:5] offset:16
      buffer_wbl2 sc1
      s_waitcnt vmcnt(0)
      global_atomic_swap v6, v3, v5, s[4:5] sc0
      s_waitcnt vmcnt(0)
      buffer_inv sc1
      s_dcache_inv
      v_readfirstlane_b32 s8, v6
      s_load_dword s8, s[4:5], s8 offset:16)");
  snippet.data[0] = 8;
  EXPECT_EQ(snippet.fault(), clean);
  snippet.code = without(snippet.code, "s_dcache_inv");
  EXPECT_THAT(snippet.fault(), HasSubstr("a scalar load may find old data"));
  EXPECT_THAT((Snippet{"gfx942", "global_store_dword v1, v0, s[4:5]\n"
                                 "s_waitcnt 0\ns_load_dword s8, s[4:5], 0"}
                   .fault()),
              HasSubstr("stale scalar load"));
}

TEST(Workgroups, ALoopThatComparesAndSwapsMayStartFromAGuess) {
  Snippet snippet = pair(R"(
      s_mov_b64 exec, 1
      global_load_dword v7, v3, s[4:5]
      s_waitcnt vmcnt(0)
      v_add_u32 v6, 1, v7
      global_atomic_cmpswap v6, v3, v[6:7], s[4:5] sc0)");
  EXPECT_EQ(snippet.run()[0], 2);
}

TEST(Workgroups, ACounterThatALaunchSetsUpMustEndAsItStarted) {
  Snippet snippet = pair(R"(
      s_mov_b64 exec, 1
      v_mov_b32 v6, 10
      v_mov_b32 v7, 0
      v_mov_b32 v8, 1
      global_atomic_cmpswap v3, v[6:7], s[4:5]
      global_atomic_add v2, v3, v8, s[4:5] sc0
      s_waitcnt vmcnt(0)
      v_cmp_eq_u32 vcc, 11, v2
      s_cbranch_vccz done
      global_store_dword v3, v6, s[4:5] sc1
    done:)");
  EXPECT_EQ(snippet.fault(), clean);
  snippet.workgroups = 3;
  EXPECT_THAT(snippet.fault(),
              AllOf(HasSubstr("dirty counter"), HasSubstr("will find 0xb")));
}

TEST(Workgroups, TheSeedAloneChoosesTheirOrder) {
  Snippet snippet = pair(R"(
      s_mov_b64 exec, 1
      v_mov_b32 v5, 4
      global_atomic_add v2, v3, v5, s[4:5] sc0
      s_waitcnt vmcnt(0)
      global_store_dword v2, v4, s[4:5] offset:4)");
  snippet.workgroups = 12;
  std::set<Words> orders;
  for (uint64_t seed = 0; seed < 3; ++seed) {
    snippet.options = {.threads = 1, .seed = seed};
    Words order = snippet.run();
    snippet.options.threads = 4;
    EXPECT_EQ(snippet.run(), order);
    EXPECT_EQ(std::set(&order[1], &order[13]).size(), 12);
    orders.insert(order);
  }
  EXPECT_EQ(orders.size(), 3);
}

} // namespace
} // namespace kernelgen::test
