//===- Workgroup.cpp - Runs the waves of a workgroup ----------------------===//

#include "Workgroup.h"

#include "Decoders.h"

#include "kernelgen/Support/Text.h"

namespace kernelgen::emu {

/// A wave that polls memory must let the others run.
constexpr u64 instructionsPerTurn = 1 << 16;
constexpr u64 instructionsPerStep = 16;
/// What HIP adds to the scratch of a kernel whose stack has no known bound.
constexpr u32 dynamicStackBytes = 1024;

/// Whether the waves of a workgroup share one vector cache.
static bool isOnOneCu(const Program &program) {
  const KernelDescriptor &descriptor = program.kernel.descriptor;
  if (program.arch.hasCuMode)
    return !bitField(descriptor.rsrc1, 29, 1);
  bool isSplit =
      program.arch.waveSize == 64 && bitField(descriptor.rsrc3, 16, 1);
  return !isSplit;
}

std::array<u32, 3> Dispatch::positionOf(u64 workgroup) const {
  std::array<u32, 3> position{};
  for (unsigned axis = 0; axis < 3; ++axis) {
    position[axis] = workgroup % shape.grid[axis];
    workgroup /= shape.grid[axis];
  }
  return position;
}

std::string Dispatch::describe(u64 workgroup) const {
  return strCat("workgroup (", commaList(positionOf(workgroup)), ')');
}

Workgroup::Workgroup(const Dispatch &dispatch)
    : dispatch(dispatch), arch(dispatch.program.arch),
      descriptor(dispatch.program.kernel.descriptor),
      threads(dispatch.shape.block[0] * dispatch.shape.block[1] *
              dispatch.shape.block[2]),
      memory(dispatch.regions),
      waves((threads + arch.waveSize - 1) / arch.waveSize),
      visibility(dispatch, waves.size(), isOnOneCu(dispatch.program)),
      totals(dispatch.program.code().size()) {
  libertiesTaken.allowsRaces = dispatch.options.allowsRaces;
  bool ordersStores = arch.hasCuMode && isOnOneCu(dispatch.program);
  if (arch.hasStoreCounter && !ordersStores && waves.size() > 1)
    stores.emplace();
  for (unsigned id = 0; id < waves.size(); ++id) {
    Wave &wave = waves[id];
    wave.id = id;
    wave.lanes = arch.waveSize;
    wave.arch = &arch;
    wave.program = &dispatch.program;
    wave.stores = stores ? &*stores : nullptr;
    wave.liberties = dispatch.options.warn ? &libertiesTaken : nullptr;
    wave.memory = &memory;
    wave.lds = &lds;
    wave.barrier = &barrier;
    wave.visibility = &visibility;
  }
}

/// Returns the number of the first SGPR after them.
unsigned Workgroup::loadUserSgprs(Wave &wave) {
  // In the order of the descriptor's property bits. What has no value here
  // (scratch, the queue) stays poison.
  struct Field {
    u16 dwords;
    std::optional<u64> value;
  };
  constexpr Field fields[] = {
      {4}, {2, packetAddress}, {2}, {2, argumentAddress}, {2, 0}, {2}, {1}};
  unsigned next = 0;
  for (unsigned bit = 0; const auto &[dwords, value] : fields) {
    if (!bitField(descriptor.properties, bit++, 1))
      continue;
    if (value)
      wave.write(Operand::scalar(next, dwords), *value);
    next += dwords;
  }

  unsigned count = bitField(descriptor.rsrc2, 1, arch.userSgprCountBits);
  u64 preloaded = bitField(descriptor.preload, 0, 7);
  u64 offset = bitField(descriptor.preload, 7, 9);
  if (next + preloaded > count)
    badInput("the descriptor of kernel ", dispatch.program.kernel.name,
             " fills ", next + preloaded, " user SGPRs, but declares ", count);
  if (preloaded)
    std::memcpy(&wave.sgprs[next],
                memory.forReading(argumentAddress + 4 * offset, 4 * preloaded),
                4 * preloaded);
  return count;
}

void Workgroup::loadIds(Wave &wave, unsigned firstFreeSgpr) const {
  auto wantsId = [&](unsigned axis) {
    return bitField(descriptor.rsrc2, 7 + axis, 1);
  };
  if (arch.hasIdsInTtmps) {
    bool hasYZ = wantsId(1) || wantsId(2);
    wave.sgprs[sgpr::ttmp0 + 9] = position[0];
    wave.sgprs[sgpr::ttmp0 + 8] = u32{hasYZ} << 30 | wave.id << 25;
    if (hasYZ)
      wave.sgprs[sgpr::ttmp0 + 7] =
          position[1] | (wantsId(2) || wave.liberties ? position[2] << 16 : 0);
  } else {
    for (unsigned axis = 0; axis < 3; ++axis)
      if (wantsId(axis))
        wave.sgprs[firstFreeSgpr++] = position[axis];
  }

  auto [width, height, depth] = dispatch.shape.block;
  unsigned first = wave.id * wave.lanes;
  unsigned active = std::min(wave.lanes, threads - first);
  u32 wantedAxes = lowBits(10 * (bitField(descriptor.rsrc2, 11, 2) + 1));
  u32 x = first % width, y = first / width % height, z = first / width / height;
  for (unsigned lane = 0; lane < active; ++lane) {
    wave.vgprs[lane] = (x | y << 10 | z << 20) & wantedAxes;
    if (++x < width)
      continue;
    x = 0;
    z += ++y / height;
    y %= height;
  }
  wave.write(Operand::scalar(sgpr::exec, 2), lowBits(active));
}

void Workgroup::start(Wave &wave) {
  unsigned vgprs = dispatch.program.allocatedVgprs;
  wave.state = Wave::State::Running;
  wave.next = dispatch.program.entry();
  wave.barriersSignalled = wave.barriersPassed = 0;
  wave.sgprs.fill(poison);
  wave.scc = false;
  wave.vgprs.assign(size_t{vgprs} * wave.lanes, poison);
  u64 scratchBytes = descriptor.scratchBytes +
                     bitField(descriptor.properties, 11, 1) * dynamicStackBytes;
  wave.scratch.assign((scratchBytes + 3) / 4 * wave.lanes, poison);
  wave.vgprBase = {};
  setMode(wave, bitField(descriptor.rsrc1, 12, 8) |
                    bitField(descriptor.rsrc1, 26, 1) << 23);
  wave.replay.wait(0);
  wave.scoreboard.reset(vgprs);
  wave.synchronised.assign(waves.size(), {});
  wave.ldsIssuedAtBarrier.assign(waves.size(), 0);
  loadIds(wave, loadUserSgprs(wave));
}

void Workgroup::execute(Wave &wave) {
  const Instruction *first = dispatch.program.code().data();
  u64 turn = std::min(budget, libertiesTaken.allowsRaces ? instructionsPerStep
                                                         : instructionsPerTurn),
      left = turn;
  for (; left && wave.state == Wave::State::Running; --left) {
    const Instruction &instruction = *(wave.current = wave.next++);
    wave.counts = &totals[&instruction - first];
    ++wave.counts->instructions;
    if (!wave.scoreboard.awaitsNoRegister() || wave.offsetsVgprs() ||
        !instruction.hasOnlyAllocatedVgprs)
      for (const RegisterUse &use : instruction.uses)
        wave.scoreboard.check(wave.registersOf(use.operand), use.loadedBy);
    if (wave.replaysAccesses())
      wave.replay.issue(wave);
    instruction.action(wave);
  }
  budget -= turn - left;
  if (!budget && wave.state == Wave::State::Running) {
    wave.current = wave.next;
    failCheck("endless loop: the workgroup has used up its budget of ",
              dispatch.options.instructionBudget, " instructions");
  }
}

bool Workgroup::takeTurn(Wave &wave) {
  if (wave.state == Wave::State::Ended ||
      (wave.state == Wave::State::AtBarrier && !barrier.tryPass(wave)))
    return false;
  wave.state = Wave::State::Running;
  try {
    execute(wave);
  } catch (const Error &error) {
    throw Error(error.kind(), strCat(describe(wave), ": ", error.what()));
  }
  return true;
}

std::string Workgroup::describe(const Wave &wave) const {
  return strCat("kernel ", dispatch.program.kernel.name, " on ",
                dispatch.program.processor, ", ",
                dispatch.describe(visibility.workgroup()), ", wave ", wave.id,
                ", ", *wave.current);
}

void Workgroup::failWaiting(std::string_view why) const {
  failCheck("kernel ", dispatch.program.kernel.name, " on ",
            dispatch.program.processor, ", ",
            dispatch.describe(visibility.workgroup()), ", ", *visibility.poll(),
            ": ", why);
}

void Workgroup::run(Turn turn) {
  position = dispatch.positionOf(turn.workgroup);
  visibility.reset(turn);
  lds.reset(descriptor.ldsBytes + dispatch.shape.dynamicLdsBytes);
  barrier.reset(waves.size());
  if (stores)
    stores->reset();
  budget = dispatch.options.instructionBudget;
  order.clear();
  for (Wave &wave : waves) {
    start(wave);
    order.push_back(&wave);
  }
  random.seed((dispatch.options.seed * 0x9E3779B1 + turn.workgroup + 1) *
                  0x9E3779B97F4A7C15 >>
              33);
  runWaves();
}

bool Workgroup::resume() {
  visibility.resume();
  runWaves();
  return !isWaiting() || visibility.hasWorkedSinceResuming();
}

/// Each wave runs until it blocks, which keeps the waves as far apart as the
/// barriers allow.
void Workgroup::runWaves() {
  for (bool anyRan = true; anyRan;) {
    if (isWaiting())
      return libertiesTaken.note(liberty::wait, visibility.poll());
    anyRan = false;
    std::ranges::shuffle(order, random);
    for (Wave *wave : order)
      anyRan |= takeTurn(*wave);
  }
  checkEnd();
}

void Workgroup::checkEnd() {
  std::vector<unsigned> stuck;
  for (const Wave &wave : waves)
    if (wave.barriersSignalled == wave.barriersPassed &&
        wave.state != Wave::State::Ended)
      stuck.push_back(wave.id);
  if (!stuck.empty())
    failCheck(describe(waves[stuck.front()]),
              ": deadlock: these waves wait at the barrier without having "
              "signalled it: ",
              commaList(stuck));

  auto most = std::ranges::max_element(waves, {}, &Wave::barriersPassed);
  for (const Wave &wave : waves)
    if (wave.barriersPassed < most->barriersPassed)
      libertiesTaken.note(liberty::earlyEnd, wave.current);
}

} // namespace kernelgen::emu
