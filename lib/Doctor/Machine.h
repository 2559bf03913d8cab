//===- Machine.h - The card, and what may be said of it ---------*- C++ -*-===//

#ifndef KERNELGEN_LIB_DOCTOR_MACHINE_H
#define KERNELGEN_LIB_DOCTOR_MACHINE_H

#include "kernelgen/Runtime/Gpu.h"

namespace kernelgen {

struct Card {
  GpuApi api;
  int ordinal;
  std::string chip;
  int64_t units;
};

struct Machine {
  /// The first GPU that we have a target for.
  std::optional<Card> card;
  /// What was looked for, and what was found.
  std::vector<std::pair<std::string, std::string>> facts;
};

/// Each driver is asked in a process of its own.
Machine surveyMachine();

/// On one line, and without the folders of any path that could name a person.
std::string anonymous(std::string_view text);

} // namespace kernelgen

#endif // KERNELGEN_LIB_DOCTOR_MACHINE_H
