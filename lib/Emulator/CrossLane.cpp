//===- CrossLane.cpp - Instructions that move data between lanes ----------===//

#include "Decoders.h"
#include "VectorAlu.h"

namespace kernelgen::emu {
namespace {

/// A DPP control, and the lane that `lane` reads under it.
struct DppPattern {
  std::string_view name;
  int (*sourceOf)(int lane, int amount);
};

/// Lane `position` of the row of 16 that holds `lane`, if there is one.
int inRow(int lane, int position) {
  return position >= 0 && position < 16 ? (lane & ~15) + position : -1;
}

constexpr DppPattern dppPatterns[] = {
    {"row_shl", [](int l, int n) { return inRow(l, l % 16 + n); }},
    {"row_shr", [](int l, int n) { return inRow(l, l % 16 - n); }},
    {"row_ror", [](int l, int n) { return inRow(l, (l - n) & 15); }},
    {"row_share", inRow},
    {"row_newbcast", inRow},
    {"row_xmask", [](int l, int n) { return l ^ n; }},
    {"row_mirror", [](int l, int) { return l ^ 15; }},
    {"row_half_mirror", [](int l, int) { return l ^ 7; }},
    {"row_bcast", [](int l, int n) { return (l & ~n) - 1; }},
    {"wave_shl", [](int l, int) { return l < 63 ? l + 1 : -1; }},
    {"wave_shr", [](int l, int) { return l - 1; }},
    {"wave_rol", [](int l, int) { return (l + 1) & 63; }},
    {"wave_ror", [](int l, int) { return (l - 1) & 63; }},
};

std::optional<Dpp> takeDppPattern(Statement &statement) {
  Dpp dpp;
  for (std::string_view name : {"quad_perm", "dpp8"}) {
    std::vector<unsigned> choices = statement.list(name);
    if (choices.empty())
      continue;
    for (unsigned lane = 0; lane < maxLanes; ++lane) {
      unsigned position = lane % choices.size();
      dpp.sourceLane[lane] = lane - position + choices[position];
    }
    dpp.readsZero = name == "dpp8";
    return dpp;
  }
  for (auto [name, sourceOf] : dppPatterns) {
    std::optional<std::string_view> text = statement.value(name);
    if (!text)
      continue;
    int amount = text->empty() ? 0 : static_cast<int>(parseInteger(*text));
    for (int lane = 0; lane < int{maxLanes}; ++lane) {
      int source = sourceOf(lane, amount);
      dpp.sourceLane[lane] = std::max(source, 0);
      dpp.hasSource ^= u64{source < 0} << lane;
    }
    return dpp;
  }
  return std::nullopt;
}

/// Each active lane takes `from` of the lane that `sourceOf` names. It takes
/// zero if that lane is not among `readable`, or with `keepOld`, nothing.
template <typename SourceOf>
void gather(Wave &wave, const Operand &to, const Operand &from, u64 readable,
            bool keepOld, SourceOf sourceOf) {
  const u32 *values = wave.vgpr(from);
  u32 *destination = wave.vgpr(to);
  PerLane<u32> results;
  for (unsigned lane = 0; lane < wave.lanes; ++lane) {
    unsigned source = sourceOf(lane) & (wave.lanes - 1);
    u32 otherwise = keepOld ? destination[lane] : 0;
    results[lane] = bitField(readable, source, 1) ? values[source] : otherwise;
  }
  wave.writeLanes(destination, results.data(), wave.exec());
}

Action decodeLaneAccess(Statement &statement) {
  std::string_view name = statement.name();
  if (name == "v_writelane_b32") {
    Operand to = statement.vectorDestination(), value = statement.scalar();
    return [=, lane = statement.scalar()](Wave &wave) {
      wave.vgpr(to)[wave.read(lane) % wave.lanes] = wave.read(value);
    };
  }
  if (!isOneOf(name, "v_readlane_b32 v_readfirstlane_b32"))
    return {};
  Operand to = statement.scalarDestination();
  Operand from = statement.vector(Slot::Src0);
  if (name == "v_readlane_b32")
    return [=, lane = statement.scalar()](Wave &wave) {
      wave.write(to, wave.vgpr(from)[wave.read(lane) % wave.lanes]);
    };
  return [=](Wave &wave) {
    wave.write(to, wave.vgpr(from)[std::max(trailingZeros(wave.exec()), 0)]);
  };
}

Action decodeRowPermute(Statement &statement) {
  std::string_view name = statement.name();
  unsigned otherRow = consumePrefix(name, "v_permlanex16") ? 16 : 0;
  if (!otherRow && !consumePrefix(name, "v_permlane16"))
    return {};
  if (!isOneOf(name, "_b32 _var_b32"))
    return {};
  Operand to = statement.vectorDestination(),
          from = statement.vector(Slot::Src0);
  bool perLane = name == "_var_b32";
  Operand low = perLane ? statement.vector(Slot::Src1) : statement.scalar();
  Operand high = perLane ? Operand() : statement.scalar();
  std::vector<unsigned> controls = statement.list("op_sel");
  controls.resize(2);
  return [=, readsInactive = controls[0], readsZero = controls[1]](Wave &wave) {
    u64 choices = wave.read(high) << 32 | static_cast<u32>(wave.read(low));
    gather(wave, to, from, readsInactive ? wave.allLanes() : wave.exec(),
           !readsZero, [&](unsigned lane) {
             unsigned position = perLane ? wave.vgpr(low)[lane] % 16
                                         : bitField(choices, lane % 16 * 4, 4);
             return ((lane & ~15U) ^ otherRow) + position;
           });
  };
}

/// gfx1250's permutations within groups of lanes.
Action decodeGroupPermute(Statement &statement) {
  using Rule = u32 (*)(u32 position, u32 amount, u32 width);
  // clang-format off
  static constexpr std::pair<std::string_view, Rule> rules[] = {
    {"v_permlane_bcast_b32", [](u32, u32 n, u32 width) { return n & (width - 1); }},
    {"v_permlane_up_b32", [](u32 at, u32 n, u32) { return at < n ? at : at - n; }},
    {"v_permlane_down_b32", [](u32 at, u32 n, u32 width) { return n < width - at ? at + n : at; }},
    {"v_permlane_xor_b32", [](u32 at, u32 n, u32 width) { return n < width ? at ^ n : at; }},
  };
  // clang-format on
  for (auto [name, rule] : rules) {
    if (name != statement.name())
      continue;
    Operand to = statement.vectorDestination();
    Operand from = statement.vector(Slot::Src0), amount = statement.scalar();
    return [=, width = statement.scalar()](Wave &wave) {
      u32 count = wave.read(width);
      if (!std::has_single_bit(count) || count > wave.lanes)
        failCheck("its group of ", count,
                  " lanes is no power of two within a wave");
      u32 n = wave.read(amount);
      // An exchange with a lower group is allowed, but not with a higher one.
      bool crosses = name == "v_permlane_xor_b32" && n < wave.lanes;
      gather(wave, to, from, wave.allLanes(), false, [&](unsigned lane) {
        if (crosses && (lane ^ n) < lane)
          return lane ^ n;
        return (lane & -count) + rule(lane % count, n, count);
      });
    };
  }
  return {};
}

/// Moves to or from the register that is M0 further on.
Action decodeIndexedMove(Statement &statement) {
  std::string_view name = statement.name();
  bool isVector = consumePrefix(name, "v_");
  if ((!isVector && !consumePrefix(name, "s_")) ||
      !isOneOf(name, "movrels_b32 movreld_b32 movrels_b64 movreld_b64"))
    return {};
  bool indexesSource = name.starts_with("movrels");
  Operand to =
      isVector ? statement.vectorDestination() : statement.scalarDestination();
  Operand from = statement.operand(name.ends_with("64") ? Type::U64 : Type::B32,
                                   Slot::Src0);
  return [=](Wave &wave) {
    Operand source = from, destination = to;
    Operand &indexed = indexesSource ? source : destination;
    u64 first = wave.registersOf(indexed).first + u64{wave.sgprs[sgpr::m0]};
    u64 end =
        isVector ? sgpr::count + wave.vgprs.size() / wave.lanes : sgpr::vcc;
    if (first + indexed.dwords > end)
      failCheck("its index ", wave.sgprs[sgpr::m0],
                " leads past the last register");
    indexed.index += wave.sgprs[sgpr::m0];
    wave.scoreboard.check(wave.registersOf(indexed), std::nullopt);
    if (!isVector)
      return wave.write(destination, wave.read(source));
    forEachLane(wave.exec(), [&](unsigned lane) {
      wave.vgpr(destination)[lane] =
          source.isVgpr() ? wave.vgpr(source)[lane] : wave.read(source);
    });
  };
}

/// Exchanges data between two registers: all of it, or the first one's odd runs
/// of 16 or 32 lanes with the second one's even runs.
Action decodeSwap(Statement &statement) {
  std::string_view name = statement.name();
  unsigned run = name == "v_permlane16_swap_b32"   ? 16
                 : name == "v_permlane32_swap_b32" ? 32
                                                   : 0;
  if (!run && !isOneOf(name, "v_swap_b32 v_swap_b16"))
    return {};
  Operand first = statement.vectorDestination();
  Operand second = statement.vector(Slot::Src0);
  return [=](Wave &wave) {
    u32 *a = wave.vgpr(first), *b = wave.vgpr(second);
    unsigned shiftA = first.half == Half::High ? 16 : 0;
    unsigned shiftB = second.half == Half::High ? 16 : 0;
    u32 field = lowBits(first.half == Half::Both ? 32 : 16);
    u64 exec = wave.exec();
    forEachLane(wave.allLanes(), [&](unsigned lane) {
      if (~lane & run)
        return;
      unsigned partner = lane - run;
      u32 difference = (a[lane] >> shiftA ^ b[partner] >> shiftB) & field;
      if (bitField(exec, lane, 1))
        a[lane] ^= difference << shiftA;
      if (bitField(exec, partner, 1))
        b[partner] ^= difference << shiftB;
    });
  };
}

/// Reads what follows `offset:` in a ds_swizzle_b32.
PerLane<uint8_t> parseSwizzle(std::string_view text) {
  // With no offset, the three masks of the bit mode are zero.
  unsigned keep = 0, set = 0, flip = 0;
  std::vector<std::string_view> parts;
  if (consumePrefix(text, "swizzle(") && consumeSuffix(text, ")"))
    parts = splitWords(text);
  else if (!text.empty())
    unsupported("this swizzle");
  std::string_view mode = parts.empty() ? "" : parts[0];
  auto argument = [&](size_t i) -> unsigned {
    return parseInteger(parts.at(i + 1));
  };

  if (mode == "SWAP" || mode == "REVERSE") {
    keep = 31;
    flip = argument(0) - (mode == "REVERSE");
  } else if (mode == "BROADCAST") {
    keep = 32 - argument(0);
    set = argument(1);
  } else if (mode == "BITMASK_PERM") {
    // One letter a bit, in quotes: 0, 1, preserve or invert.
    for (char letter : parts.at(1).substr(1, 5)) {
      keep = keep << 1 | (letter == 'p' || letter == 'i');
      set = set << 1 | (letter == '1');
      flip = flip << 1 | (letter == 'i');
    }
  } else if (!mode.empty() && mode != "QUAD_PERM") {
    unsupported("the swizzle ", mode);
  }

  PerLane<uint8_t> sources;
  for (unsigned lane = 0; lane < maxLanes; ++lane)
    sources[lane] = mode == "QUAD_PERM"
                        ? (lane & ~3U) + argument(lane % 4)
                        : (lane & 32) + (((lane & keep) | set) ^ flip);
  return sources;
}

/// These use the LDS crossbar and its counter, but no LDS memory.
Action decodeCrossbar(Statement &statement) {
  std::string_view name = statement.name();
  if (!isOneOf(name, "ds_swizzle_b32 ds_permute_b32 ds_bpermute_b32 "
                     "ds_bpermute_fi_b32"))
    return {};
  Operand to = statement.loadDestination(Counter::Ds);
  Operand first = statement.vector(Slot::Src0);
  Action move;
  if (name == "ds_swizzle_b32") {
    move = [=, sources = parseSwizzle(statement.value("offset").value_or(""))](
               Wave &wave) {
      gather(wave, to, first, wave.exec(), false,
             [&](unsigned lane) { return sources[lane]; });
    };
  } else {
    Operand data = statement.vector(Slot::Src1);
    auto partner = [first, offset = static_cast<u32>(statement.number(
                               "offset"))](Wave &wave, unsigned lane) {
      return (wave.vgpr(first)[lane] + offset) / 4 % wave.lanes;
    };
    if (name == "ds_permute_b32")
      move = [=](Wave &wave) {
        PerLane<u32> results{};
        forEachLane(wave.exec(), [&](unsigned lane) {
          results[partner(wave, lane)] = wave.vgpr(data)[lane];
        });
        wave.writeLanes(wave.vgpr(to), results.data(), wave.exec());
      };
    else
      move = [=, readsInactive = name == "ds_bpermute_fi_b32"](Wave &wave) {
        gather(wave, to, data, readsInactive ? wave.allLanes() : wave.exec(),
               false, [&](unsigned lane) { return partner(wave, lane); });
      };
  }
  return [to, move](Wave &wave) {
    move(wave);
    wave.scoreboard.issue(Counter::Ds);
    wave.expect(Counter::Ds, to);
  };
}

} // namespace

std::optional<Dpp> decodeDpp(Statement &statement) {
  std::optional<Dpp> dpp = takeDppPattern(statement);
  if (!dpp)
    return dpp;
  dpp->readsZero |= statement.flag("bound_ctrl");
  dpp->readsInactiveLanes = statement.number("fi");
  u64 rows = statement.number("row_mask", 15);
  u64 banks = statement.number("bank_mask", 15);
  for (unsigned lane = 0; lane < maxLanes; ++lane)
    if (!bitField(rows, lane / 16, 1) || !bitField(banks, lane / 4 % 4, 1))
      dpp->writableLanes &= ~(u64{1} << lane);
  return dpp;
}

Action decodeCrossLane(Statement &statement) {
  for (auto *decoder : {decodeLaneAccess, decodeRowPermute, decodeGroupPermute,
                        decodeIndexedMove, decodeSwap, decodeCrossbar})
    if (Action action = decoder(statement))
      return action;
  return {};
}

} // namespace kernelgen::emu
