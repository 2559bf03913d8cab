//===- Control.cpp - Branches, waits, barriers and modes ------------------===//

#include "Barrier.h"
#include "Decoders.h"

namespace kernelgen::emu {
namespace {

/// These affect only timing, caches, or the replay of faulted accesses.
constexpr std::string_view noOperations =
    "s_nop v_nop s_delay_alu s_clause s_setprio s_setprio_inc_wg s_wait_alu "
    "s_waitcnt_depctr s_wait_xcnt s_wait_expcnt s_wait_samplecnt s_wait_bvhcnt "
    "s_icache_inv s_dcache_inv s_prefetch_inst s_prefetch_inst_pc_rel "
    "s_prefetch_data s_prefetch_data_pc_rel s_inst_prefetch "
    "s_set_inst_prefetch_distance global_prefetch_b8 flat_prefetch_b8";

template <typename Condition>
Action branchIf(Statement &statement, Condition condition) {
  statement.word();
  return [condition, target = statement.context().branchTarget](Wave &wave) {
    if (!condition(wave))
      return;
    if (!target)
      failCheck("it branches to no instruction of the kernel");
    wave.next = target;
  };
}

Action decodeBranch(Statement &statement) {
  std::string_view name = statement.name();
  if (name == "s_branch")
    return branchIf(statement, [](const Wave &) { return true; });
  if (!consumePrefix(name, "s_cbranch_"))
    return {};
  if (isOneOf(name, "scc0 scc1"))
    return branchIf(statement, [wanted = name == "scc1"](const Wave &wave) {
      return wave.scc == wanted;
    });
  if (!isOneOf(name, "vccz vccnz execz execnz"))
    return {};
  Operand mask =
      statement.implicitMask(name.starts_with("vcc") ? sgpr::vcc : sgpr::exec);
  return branchIf(statement,
                  [mask, wanted = name.ends_with("nz")](const Wave &wave) {
                    return (wave.read(mask) != 0) == wanted;
                  });
}

Action decodeWait(Statement &statement) {
  constexpr std::pair<std::string_view, Counter> counters[] = {
      {"loadcnt", Counter::Load},   {"storecnt", Counter::Store},
      {"dscnt", Counter::Ds},       {"kmcnt", Counter::Scalar},
      {"asynccnt", Counter::Async}, {"tensorcnt", Counter::Tensor}};
  std::vector<std::pair<Counter, u64>> limits;
  std::string_view name = statement.name();
  if (name == "s_wait_idle")
    return [](Wave &wave) { wave.scoreboard.waitForAll(); };
  if (name == "s_waitcnt") {
    statement.value("expcnt");
    limits.emplace_back(Counter::Load, statement.number("vmcnt", -1));
    u64 shared = statement.number("lgkmcnt", -1);
    limits.emplace_back(Counter::Ds, shared);
    limits.emplace_back(Counter::Scalar, shared);
  } else if (consumePrefix(name, "s_wait_")) {
    bool alsoDs = consumeSuffix(name, "_dscnt");
    const auto *found = std::ranges::find(
        counters, name, &std::pair<std::string_view, Counter>::first);
    if (found == std::end(counters))
      return {};
    u64 count = parseInteger(statement.word());
    limits.emplace_back(found->second, bitField(count, alsoDs ? 8 : 0, 6));
    if (alsoDs)
      limits.emplace_back(Counter::Ds, bitField(count, 0, 6));
  } else {
    return {};
  }
  return [limits](Wave &wave) {
    for (auto [counter, left] : limits)
      wave.scoreboard.wait(counter, left);
  };
}

Action decodeBarrier(Statement &statement) {
  std::string_view name = statement.name();
  if (name == "s_barrier")
    return [](Wave &wave) {
      wave.barrier->signal(wave);
      wave.state = Wave::State::AtBarrier;
    };
  if (!isOneOf(name,
               "s_barrier_signal s_barrier_signal_isfirst s_barrier_wait"))
    return {};
  if (!isOneOf(statement.word(), "-1 0xffff"))
    unsupported("named and cluster barriers");
  if (name == "s_barrier_wait")
    return [](Wave &wave) { wave.state = Wave::State::AtBarrier; };
  return [setsScc = name.ends_with("isfirst")](Wave &wave) {
    bool isFirst = wave.barrier->signal(wave);
    if (setsScc)
      wave.scc = isFirst;
  };
}

/// MODE[19:12] holds the same four fields as s_set_vgpr_msb, in another order.
constexpr std::array slotsInMode = {Slot::Dst, Slot::Src0, Slot::Src1,
                                    Slot::Src2};

struct HardwareField {
  std::string_view name;
  unsigned first = 0;
  unsigned count = 32;
};

HardwareField parseHardwareField(Statement &statement) {
  std::vector parts = splitWords(statement.value("hwreg").value_or(""));
  if (parts.empty())
    unsupported("this hardware register");
  HardwareField field{parts[0]};
  consumePrefix(field.name, "HW_REG_");
  consumePrefix(field.name, "WAVE_");
  if (parts.size() == 3) {
    field.first = parseInteger(parts[1]);
    field.count = parseInteger(parts[2]);
  }
  return field;
}

u32 readMode(const Wave &wave) {
  u32 mode = wave.mode;
  for (unsigned at = 12; Slot slot : slotsInMode) {
    mode |= wave.vgprBase[unsigned(slot)] / 256 << at;
    at += 2;
  }
  return mode;
}

Action writeMode(const Statement &statement, Operand from, unsigned first,
                 unsigned count) {
  return [from, first, mask = static_cast<u32>(lowBits(count) << first),
          hasBanks = statement.arch().hasVgprBanks](Wave &wave) {
    u32 mode = (readMode(wave) & ~mask) | (wave.read(from) << first & mask);
    if (hasBanks) {
      for (unsigned at = 12; Slot slot : slotsInMode) {
        wave.vgprBase[unsigned(slot)] = 256 * bitField(mode, at, 2);
        at += 2;
      }
      mode &= ~0xFF000U;
    }
    setMode(wave, mode);
  };
}

Action decodeModeAccess(Statement &statement) {
  std::string_view name = statement.name();
  if (name == "s_round_mode")
    return writeMode(statement, statement.scalar(), 0, 4);
  if (name == "s_denorm_mode")
    return writeMode(statement, statement.scalar(), 4, 4);
  if (name == "s_set_vgpr_msb")
    return [fields = parseInteger(statement.word())](Wave &wave) {
      for (unsigned slot = 0; slot < 4; ++slot)
        wave.vgprBase[slot] = 256 * bitField(fields, 2 * slot, 2);
    };
  if (!isOneOf(name, "s_getreg_b32 s_setreg_b32 s_setreg_imm32_b32"))
    return {};

  HardwareField field = parseHardwareField(statement);
  bool isMode = field.name == "MODE";
  if (name == "s_getreg_b32") {
    // IB_STS2 is read for the cluster id, which is zero outside a cluster.
    if (!isMode && field.name != "IB_STS2")
      unsupported("reading the hardware register ", field.name);
    return [field, isMode, to = statement.scalarDestination()](Wave &wave) {
      wave.write(
          to, bitField(isMode ? readMode(wave) : 0, field.first, field.count));
    };
  }
  Operand from = statement.scalar();
  if (isMode)
    return writeMode(statement, from, field.first, field.count);
  if (field.name != "SCHED_MODE")
    unsupported("writing the hardware register ", field.name);
  return [](Wave &) {};
}

/// Cache operations move no data here, but they take a place in a counter.
Action decodeCacheOperation(Statement &statement) {
  std::string_view name = statement.name();
  bool writesBack = isOneOf(name, "global_wb global_wbinv");
  if (!writesBack && !isOneOf(name, "global_inv buffer_inv buffer_wbl2"))
    return {};
  statement.skipCachePolicy();
  return [counter = writesBack ? Counter::Store : Counter::Load](Wave &wave) {
    wave.scoreboard.issue(counter);
  };
}

} // namespace

void setMode(Wave &wave, u32 mode) {
  constexpr u32 rounding = 0xF, wideSubnormals = 0xC0, clampF16 = 1 << 23;
  if ((mode & (rounding | wideSubnormals | clampF16)) != wideSubnormals)
    unsupported("the float mode ", Hex{mode},
                "; it rounds to nearest, keeps f16 and f64 subnormals, and "
                "lets f16 overflow");
  wave.mode = mode;
}

Action decodeControl(Statement &statement) {
  std::string_view name = statement.name();
  if (isOneOf(name, noOperations)) {
    statement.skipRest();
    return [](Wave &) {};
  }
  if (name == "s_sendmsg" && statement.value("sendmsg") == "MSG_DEALLOC_VGPRS")
    return [](Wave &) {};
  if (name == "s_endpgm")
    return [](Wave &wave) {
      wave.scoreboard.waitForAll();
      wave.barrier->leave(wave);
      wave.state = Wave::State::Ended;
    };
  if (name == "s_sleep") {
    statement.word();
    return [](Wave &wave) { wave.state = Wave::State::Sleeping; };
  }
  if (name == "s_trap") {
    statement.word();
    return [](Wave &) { failCheck("the kernel trapped"); };
  }
  if (isOneOf(name, "s_getpc_b64 s_get_pc_i64"))
    return [to = statement.scalarDestination(),
            address = statement.context().nextAddress](Wave &wave) {
      wave.write(to, address);
    };
  for (auto *decoder : {decodeWait, decodeBranch, decodeBarrier,
                        decodeModeAccess, decodeCacheOperation})
    if (Action action = decoder(statement))
      return action;
  return {};
}

} // namespace kernelgen::emu
