//===- Peaks.cpp - Data sheets --------------------------------------------===//

#include "kernelgen/Measure/Peaks.h"

#include "kernelgen/Runtime/GpuQueue.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

namespace kernelgen {
namespace {

struct DataSheet {
  std::string_view arch, product;
  int64_t units;
  double gigahertz, tflops16, tflops8, tflops4, gigabytesPerSecond;
  int64_t cacheMib;
};

// Radeon rates follow from the cycles of a product and the boost clock. An
// integrated GPU's bandwidth is that of the memory that it usually comes with.
// clang-format off
constexpr DataSheet sheets[] = {
  //                        units GHz   16-bit 8-bit  4-bit  GB/s   cache
  {"gfx90a",  "MI250X",       110, 1.7,  191,   191,   191,   1600,  8},
  {"gfx942",  "MI300X",       304, 2.1,  1307,  2615,  2615,  5300,  256},
  {"gfx950",  "MI355X",       256, 2.4,  2517,  5033,  10066, 8000,  256},
  {"gfx1100", "RX 7900 XTX",  48,  2.5,  123,   123,   123,   960,   96},
  {"gfx1101", "RX 7800 XT",   30,  2.43, 74.6,  74.6,  74.6,  624,   64},
  {"gfx1102", "RX 7600",      16,  2.66, 43.5,  43.5,  43.5,  288,   32},
  {"gfx1103", "Radeon 780M",  6,   2.7,  16.6,  16.6,  16.6,  90,    2},
  {"gfx1150", "Radeon 890M",  8,   2.9,  23.8,  23.8,  23.8,  120,   2},
  {"gfx1151", "Radeon 8060S", 20,  2.9,  59,    59,    59,    256,   32},
  {"gfx1200", "RX 9060 XT",   16,  3.13, 103,   205,   205,   320,   32},
  {"gfx1201", "RX 9070 XT",   32,  2.97, 195,   389,   389,   640,   64},
  {"gfx1250", "MI455X",       256, 2.4,  5033,  20133, 40265, 23300, 192},
  {"sm_90a",  "H100",         132, 1.83, 989,   1979,  1979,  3350,  50},
};
// clang-format on

} // namespace

Peaks peaksOf(std::string_view arch) {
  for (const DataSheet &sheet : sheets)
    if (sheet.arch == arch)
      return {sheet.product,
              sheet.units,
              sheet.gigahertz * 1e9,
              sheet.tflops16 * 1e12,
              sheet.tflops8 * 1e12,
              sheet.tflops4 * 1e12,
              sheet.gigabytesPerSecond * 1e9,
              sheet.cacheMib << 20};
  badInput("no peak rates are known for ", quote(arch), ", only for ",
           commaList(sheets, &DataSheet::arch));
}

Peaks peaksOf(std::string_view arch, const GpuFacts &gpu) {
  Peaks peaks = peaksOf(arch);
  for (double *rate : {&peaks.flops16, &peaks.flops8, &peaks.flops4})
    *rate *= static_cast<double>(gpu.units) / peaks.units;
  peaks.units = gpu.units;
  peaks.cacheBytes = std::max(peaks.cacheBytes, gpu.l2Bytes);
  if (gpu.bytesPerSecond > 0)
    peaks.bytesPerSecond = gpu.bytesPerSecond;
  return peaks;
}

} // namespace kernelgen
