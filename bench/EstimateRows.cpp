//===- EstimateRows.cpp - Estimates launches of anyone's kernels ----------===//
//
// Serves estimate_error.py, which needs to vary the calibration. Each line of
// the input is one launch, and is answered by its estimated seconds.
//
//===----------------------------------------------------------------------===//

#include "kernelgen/Emulator/Timing.h"
#include "kernelgen/Measure/Peaks.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/File.h"

#include <iomanip>
#include <iostream>
#include <map>

using namespace kernelgen;

namespace {

struct Binary {
  Peaks peaks;
  std::optional<TimingModel> model;
};

Binary load(const std::string &file, unsigned addedLdsBytes) {
  CodeObject object = CodeObject::read(MappedFile(file).bytes(), file);
  KernelCode kernel = object.kernels.at(0);
  kernel.descriptor.ldsBytes += addedLdsBytes;
  Binary binary{peaksOf(object.arch), TimingModel::of(object, kernel)};
  if (!binary.model)
    badInput(file, " cannot be modelled");
  return binary;
}

} // namespace

int main() try {
  Calibration fit;
  std::array constants{&fit.launchSeconds, &fit.memoryCycles, &fit.pathShare,
                       &fit.memoryShare,   &fit.throttle,     &fit.contention};
  // The first line of the output is the calibration that we ship.
  for (double *constant : constants)
    std::cout << *constant << ' ';
  std::cout << '\n';

  std::map<std::string, Binary> binaries;
  std::string file;
  unsigned addedLdsBytes = 0;
  TimedLaunch launch;
  while (std::cin >> std::quoted(file) >> addedLdsBytes >> launch.tiles >>
         launch.flops >> launch.fetchedBytes >> launch.distinctBytes) {
    for (double *constant : constants)
      std::cin >> *constant;
    if (!binaries.contains(file))
      binaries.emplace(file, load(file, addedLdsBytes));
    const auto &[peaks, model] = binaries.at(file);
    launch.units = peaks.units;
    launch.hertz = peaks.hertz;
    launch.bytesPerSecond = peaks.bytesPerSecond;
    launch.groups = launch.tiles;
    std::cout << estimateTime(model, launch, fit).seconds << '\n';
  }
  return 0;
} catch (const std::exception &error) {
  std::cerr << "estimate-rows: " << error.what() << '\n';
  return 1;
}
