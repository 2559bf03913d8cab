//===- Control.cpp - Branches, waits, barriers and modes ------------------===//

#include "Barrier.h"
#include "Decoders.h"
#include "Program.h"
#include "Visibility.h"

namespace kernelgen::emu {
namespace {

/// These affect only timing and caches.
constexpr std::string_view noOperations =
    "s_nop v_nop s_delay_alu s_clause s_setprio s_setprio_inc_wg s_wait_alu "
    "s_waitcnt_depctr s_wait_expcnt s_waitcnt_expcnt s_wait_samplecnt "
    "s_wait_bvhcnt s_icache_inv s_dcache_wb "
    "s_prefetch_inst s_prefetch_inst_pc_rel s_prefetch_data "
    "s_prefetch_data_pc_rel s_inst_prefetch s_set_inst_prefetch_distance "
    "global_prefetch_b8 flat_prefetch_b8 buffer_invl2 s_version s_wakeup";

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

void jump(Wave &wave, u64 address) {
  wave.next = wave.program->instructionAt(address - imageAddress);
  if (!wave.next)
    failCheck("it jumps to ", Hex{address}, ", where there is no instruction");
}

Action decodeJump(Statement &statement) {
  std::string_view name = statement.name();
  u64 next = statement.context().nextAddress;
  if (isOneOf(name, "s_getpc_b64 s_get_pc_i64"))
    return [=, to = statement.scalarDestination()](Wave &wave) {
      wave.write(to, next);
    };
  bool calls = isOneOf(name, "s_swappc_b64 s_swap_pc_i64");
  if (!calls && !isOneOf(name, "s_setpc_b64 s_set_pc_i64 s_add_pc_i64"))
    return {};
  Operand link = calls ? statement.scalarDestination() : Operand();
  return [=, base = name == "s_add_pc_i64" ? next : 0,
          target = statement.scalar(Type::I64)](Wave &wave) {
    jump(wave, base + wave.read(target));
    wave.write(link, next);
  };
}

/// Each counter, and how many of its operations may stay in flight.
using Limits = std::vector<std::pair<Counter, u64>>;

Limits limitsOn(std::string_view counter, u64 left) {
  using enum Counter;
  constexpr std::pair<std::string_view, Counter> counters[] = {
      {"loadcnt vmcnt", Load}, {"storecnt vscnt", Store},
      {"dscnt lgkmcnt", Ds},   {"kmcnt lgkmcnt", Scalar},
      {"asynccnt", AsyncLoad}, {"asynccnt", AsyncStore},
      {"tensorcnt", Tensor}};
  Limits limits;
  for (auto [names, meaning] : counters)
    if (isOneOf(counter, names))
      limits.emplace_back(meaning, left);
  return limits;
}

Limits takeLimits(Statement &statement) {
  std::string_view name = statement.name();
  Limits limits;
  if (name == "s_waitcnt") {
    statement.value("expcnt");
    limits = limitsOn("lgkmcnt", statement.number("lgkmcnt", -1));
    limits.emplace_back(Counter::Load, statement.number("vmcnt", -1));
  } else if (consumePrefix(name, "s_waitcnt_")) {
    if (!statement.scalar().isNone())
      unsupported("a count in an SGPR");
    limits = limitsOn(name, parseInteger(statement.word()));
  } else if (consumePrefix(name, "s_wait_")) {
    bool alsoDs = consumeSuffix(name, "_dscnt");
    u64 count = parseInteger(statement.word());
    limits = limitsOn(name, bitField(count, alsoDs ? 8 : 0, 6));
    if (alsoDs)
      limits.emplace_back(Counter::Ds, bitField(count, 0, 6));
  }
  return limits;
}

Action decodeWait(Statement &statement) {
  if (statement.name() == "s_wait_idle")
    return [](Wave &wave) { wave.scoreboard.waitForAll(); };
  if (statement.name() == "s_wait_xcnt")
    return [left = parseInteger(statement.word())](Wave &wave) {
      wave.counts->operationsAwaited += wave.replay.wait(left);
    };
  Limits limits = takeLimits(statement);
  if (limits.empty())
    return {};
  return [limits](Wave &wave) {
    for (auto [counter, left] : limits)
      wave.counts->operationsAwaited += wave.scoreboard.wait(counter, left);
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
  std::string_view barrier = statement.word();
  // The cluster's barrier does nothing outside a cluster.
  if (isOneOf(barrier, "-3 0xfffd") && !name.ends_with("isfirst"))
    return [](Wave &) {};
  if (!isOneOf(barrier, "-1 0xffff"))
    unsupported("named barriers");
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

constexpr u32 replayMode = 1 << 25;

Action writeMode(const Statement &statement, Operand from, unsigned first,
                 unsigned count) {
  return [from, first, mask = static_cast<u32>(lowBits(count) << first),
          hasBanks = statement.arch().hasVgprBanks](Wave &wave) {
    u32 mode = (readMode(wave) & ~mask) | (wave.read(from) << first & mask);
    if (!hasBanks) {
      mode &= ~replayMode;
    } else {
      for (unsigned at = 12; Slot slot : slotsInMode) {
        wave.vgprBase[unsigned(slot)] = 256 * bitField(mode, at, 2);
        at += 2;
      }
      mode &= ~0xFF000U;
    }
    setMode(wave, mode);
  };
}

/// gfx9 adds an index to the VGPRs of the operands that this names.
Action takeIndexMode(Statement &statement) {
  Operand index = statement.scalar();
  std::vector names = splitWords(statement.value("gpr_idx").value_or(""));
  std::vector<unsigned> slots;
  for (unsigned slot = 0; auto name : {"SRC0", "SRC1", "SRC2", "DST"}) {
    if (std::ranges::count(names, name))
      slots.push_back(slot);
    ++slot;
  }
  return [=](Wave &wave) {
    wave.vgprBase = {};
    for (unsigned slot : slots)
      wave.vgprBase[slot] = wave.read(index) & 0xFF;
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
  if (name == "s_set_gpr_idx_off")
    return [](Wave &wave) { wave.vgprBase = {}; };
  if (name == "s_set_gpr_idx_on")
    return takeIndexMode(statement);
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

/// Cache operations move no data here. They decide what counts as a race.
Action decodeCacheOperation(Statement &statement) {
  auto operation = CacheOperation::parse(statement.text(), statement.arch());
  if (!operation)
    return {};
  statement.skipCachePolicy();
  return [operation = *operation](Wave &wave) {
    if (operation.counter)
      wave.scoreboard.issue(*operation.counter);
    wave.visibility->apply(wave, operation);
  };
}

} // namespace

void setMode(Wave &wave, u32 mode) {
  constexpr u32 rounding = 0xF, wideSubnormals = 0xC0;
  if ((mode & (rounding | wideSubnormals)) != wideSubnormals)
    unsupported("the float mode ", Hex{mode},
                "; it rounds to nearest, and keeps f16 and f64 subnormals");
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
  if (name == "s_code_end")
    return [](Wave &) { failCheck("it ran past the kernel's end"); };
  for (auto *decoder : {decodeWait, decodeBranch, decodeJump, decodeBarrier,
                        decodeModeAccess, decodeCacheOperation})
    if (Action action = decoder(statement))
      return action;
  return {};
}

} // namespace kernelgen::emu
