//===- Barrier.h - The barrier of a workgroup -------------------*- C++ -*-===//
//
// A barrier waits for no memory operation. It only tells the other waves which
// operations a wave had already waited for when it signalled.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_BARRIER_H
#define KERNELGEN_LIB_EMULATOR_BARRIER_H

#include "Wave.h"

namespace kernelgen::emu {

class Barrier {
public:
  void reset(unsigned waves);

  /// Returns whether `wave` is the first to arrive.
  bool signal(Wave &wave);
  /// Lets `wave` through if every wave has arrived since its own signal.
  bool tryPass(Wave &wave);
  /// A wave that has ended counts as having arrived, from then on.
  void leave(const Wave &wave);

private:
  /// Barrier instructions do nothing in a workgroup of one wave.
  bool isIgnored() const { return arriving.size() == 1; }
  void releaseIfComplete(const Wave &last);

  /// Sets of waves.
  u64 live = 0;
  u64 arrived = 0;
  u64 released = 0;
  std::vector<Progress> arriving;
  std::vector<Progress> published;
  std::vector<u64> arrivingLdsIssued;
  std::vector<u64> publishedLdsIssued;
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_BARRIER_H
