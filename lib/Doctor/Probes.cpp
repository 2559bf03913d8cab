//===- Probes.cpp - Trying what the emulator had to assume ----------------===//
//
// A probe is a few lines of LLVM IR. The same binary runs on the card and in
// the emulator, and they must agree.
//
//===----------------------------------------------------------------------===//

#include "Checks.h"

#include "kernelgen/Driver/CompileIr.h"
#include "kernelgen/Emulator/Emulator.h"
#include "kernelgen/Runtime/DeviceBuffer.h"
#include "kernelgen/Runtime/GpuQueue.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Floats.h"
#include "kernelgen/Support/Text.h"

namespace kernelgen {
namespace {

using Words = std::vector<uint32_t>;

/// Enough to keep the LDS busy.
constexpr uint32_t threads = 1024;

/// `body` makes a thread's word `%y` from its word `%x`, which is also the
/// float `%f`. It may use `%trips`, the input `%in`, and the LDS `@shared`.
std::string compileProbe(const Card &card, std::string_view body) {
  return compileLlvmIr(strCat(R"(
@shared = addrspace(3) global [4096 x i8] poison, align 1024
define amdgpu_kernel void @probe(ptr addrspace(1) %in, ptr addrspace(1) %out,
                                 i64 %trips) {
entry:
  %thread = call i32 @llvm.amdgcn.workitem.id.x()
  %from = getelementptr i32, ptr addrspace(1) %in, i32 %thread
  %x = load i32, ptr addrspace(1) %from
  %f = bitcast i32 %x to float
)",
                              body, R"(
  %to = getelementptr i32, ptr addrspace(1) %out, i32 %thread
  store i32 %y, ptr addrspace(1) %to
  ret void
})"),
                       Target::parse(card.chip));
}

/// One workgroup of a probe, on a device.
class LoadedProbe {
public:
  LoadedProbe(std::unique_ptr<Device> opened, const std::string &code,
              int64_t inputWords = threads)
      : device(std::move(opened)),
        kernel(device->loadKernel(asBytes(code), "probe")),
        in(*device, "in", inputWords * sizeof(uint32_t)),
        out(*device, "out", threads * sizeof(uint32_t)) {}

  void give(const Words &words, int64_t first = 0) {
    in.write(std::as_bytes(std::span(words)), first * sizeof(uint32_t));
  }

  void launch(uint64_t trips = 1, Stream stream = nullptr) {
    std::array arguments{in.address(), out.address(), trips};
    kernel->launch({.block = {threads, 1, 1}, .stream = stream},
                   std::as_bytes(std::span(arguments)));
  }

  Words run(const Words &input) {
    give(input);
    out.poison();
    launch();
    device->synchronize();
    return out.readAll<uint32_t>();
  }

private:
  std::unique_ptr<Device> device;
  std::unique_ptr<DeviceKernel> kernel;
  DeviceBuffer in, out;
};

template <typename Make>
Words forEachThread(Make make) {
  Words words(threads);
  for (uint32_t thread = 0; thread < threads; ++thread)
    words[thread] = make(thread);
  return words;
}

/// From `least` up, in steps that give every bit of a mantissa a use.
Words floatsFrom(float least, float most) {
  auto first = std::bit_cast<uint32_t>(least);
  uint32_t step = (std::bit_cast<uint32_t>(most) - first) / threads | 1;
  return forEachThread([&](uint32_t thread) { return first + thread * step; });
}

/// `body` makes the float `%r`, which may be `slack` from the emulator's in its
/// last place.
Probe arithmetic(const Card &card, std::string name, const std::string &body,
                 const Words &input, int64_t slack = 0) {
  auto run = [&card, body, input, slack]() -> Finding {
    std::string code =
        compileProbe(card, body + "\n%y = bitcast float %r to i32");
    Words assumed = LoadedProbe(createEmulator(), code).run(input);
    Words found = LoadedProbe(openGpu(card.api, card.ordinal), code).run(input);
    int64_t worst = 0;
    for (uint32_t at = 0; at < threads; ++at) {
      worst = std::max(worst, std::abs(int64_t{found[at]} - assumed[at]));
      if (worst > slack)
        failCheck(std::hex, "0x", input[at], " gives 0x", found[at],
                  ", and in the emulator 0x", assumed[at]);
    }
    return {strCat("within ", worst, " ulp of the emulator; ",
                   std::ranges::count(found, 0), " of ", threads, " are zero")};
  };
  return {std::move(name), run};
}

/// Multiplies a matrix of the least subnormal by one that makes the sums
/// normal.
Probe subnormalProduct(const Card &card, const MatrixAtom &atom) {
  bool isHalf = atom.factors.type == DataType::F16;
  auto vector = [](const Layout &layout, std::string_view element) {
    return strCat('<', layout.registerCount(), " x ", element, '>');
  };
  std::string words = vector(atom.operand, "i16");
  std::string operand = vector(atom.operand, atom.operandBits ? "i16"
                                             : isHalf         ? "half"
                                                              : "bfloat");
  std::string sums = vector(atom.result, "float");
  std::string a = operand + " %a, ", b = operand + " %b, ";
  std::string zeros = sums + " zeroinitializer";
  std::string arguments =
      atom.form == MatrixAtom::Form::Mfma
          ? strCat(a, b, zeros, ", i32 0, i32 0, i32 0")
      : atom.form == MatrixAtom::Form::Wmma
          ? strCat(a, b, zeros)
          : strCat("i1 0, ", a, "i1 0, ", b, "i16 0, ", zeros, ", i1 0, i1 0");
  uint16_t large = isHalf ? floatToFp16(1) : floatToBf16(0x1p100F);
  return arithmetic(
      card, strCat("subnormal ", nameOf(atom.factors.type), " in products"),
      strCat("%a = bitcast ", words, " splat (i16 1) to ", operand,
             "\n%b = bitcast ", words, " splat (i16 ", large, ") to ", operand,
             "\n%d = call ", sums, " @llvm.amdgcn.", atom.intrinsic, '(',
             arguments, ")\n%r = extractelement ", sums, " %d, i32 0"),
      Words(threads));
}

/// Finds the lanes that are served with lane 0 in a read of 16 bytes: reading
/// another row of its banks then takes them an extra pass.
Finding probeBankGroups(const Card &card) {
  constexpr uint32_t sameBanks = 1024, otherBanks = 16, reads = 4;
  constexpr double leastSeconds = 200e-6, leastContrast = 1.04;
  constexpr uint64_t mostTrips = 1 << 20;
  std::string body = R"(
  %at = getelementptr i8, ptr addrspace(3) @shared, i32 %x
  br label %loop
loop:
  %trip = phi i64 [0, %entry], [%next, %loop]
)";
  for (uint32_t read = 0; read < reads; ++read)
    body += strCat("%v", read,
                   " = load volatile <4 x i32>, ptr addrspace(3) %at\n");
  body += R"(
  call void asm sideeffect "", "v,v,v,v"(<4 x i32> %v0, <4 x i32> %v1,
                                         <4 x i32> %v2, <4 x i32> %v3)
  %next = add i64 %trip, 1
  %more = icmp ult i64 %next, %trips
  br i1 %more, label %loop, label %done
done:
  %y = add i32 %x, 0)";
  std::string code = compileProbe(card, body);
  uint32_t lanes = Target::parse(card.chip).arch().waveSize;
  auto pitting = [&](uint32_t rival) {
    return forEachThread([&](uint32_t thread) {
      uint32_t lane = thread % lanes;
      return lane == 0 ? 0 : lane == rival ? sameBanks : otherBanks;
    });
  };

  EmulatorStatistics counts;
  LoadedProbe emulated(createEmulator({.statistics = &counts}), code);
  LoadedProbe real(openGpu(card.api, card.ordinal), code);
  std::unique_ptr<GpuQueue> queue = openQueue(card.api, card.ordinal);
  uint64_t trips = 1;
  auto time = [&](uint32_t rival) {
    real.give(pitting(rival));
    for (int round = 0; round < 3; ++round)
      queue->time([&] { real.launch(trips, queue->stream()); });
    return std::ranges::min(queue->finish());
  };
  while (time(0) < leastSeconds && trips < mostTrips)
    trips *= 2;

  std::vector<double> seconds;
  seconds.reserve(lanes);
  for (uint32_t rival = 0; rival < lanes; ++rival)
    seconds.push_back(time(rival));
  auto [quickest, slowest] = std::ranges::minmax(seconds);
  if (slowest < leastContrast * quickest)
    return {"no conflict was slow enough to show", true};
  uint64_t found = 1, assumed = 1;
  for (uint32_t rival = 1; rival < lanes; ++rival) {
    counts.bankConflicts = 0;
    emulated.run(pitting(rival));
    assumed |= uint64_t{counts.bankConflicts > 0} << rival;
    found |= uint64_t{2 * seconds[rival] > quickest + slowest} << rival;
  }
  return {strCat(std::hex, "lanes 0x", found, " read together",
                 found == assumed ? ", as assumed"
                                  : strCat(std::hex, ", and not 0x", assumed)),
          found != assumed};
}

/// Each load's address is overwritten as early as the emulator allows: after a
/// count that leaves a later load, after one that leaves none, and after its
/// own data. They lie far apart, so that translations miss.
Finding probeAddressWaits(const Card &card) {
  constexpr uint32_t apart = 1 << 18, loads = 4;
  std::string code = compileProbe(card, R"(
  %x1 = add i32 %x, 4
  %x2 = add i32 %x, 8
  %x3 = add i32 %x, 12
  %all = call {i32, i32, i32, i32, i32, i32, i32, i32} asm sideeffect "
    global_load_b32 $0, $4, $8
    global_load_b32 $1, $5, $8
    s_wait_xcnt 0x1
    v_mov_b32 $4, 0
    s_wait_xcnt 0x0
    v_mov_b32 $5, 0
    global_load_b32 $2, $6, $8
    global_load_b32 $3, $7, $8
    s_wait_loadcnt 0x1
    v_mov_b32 $6, 0
    s_wait_loadcnt 0x0
    v_add3_u32 $0, $0, $1, $2
    v_add_nc_u32 $0, $0, $3", "=&v,=&v,=&v,=&v,=&v,=&v,=&v,=&v,s,4,5,6,7"
    (ptr addrspace(1) %in, i32 %x, i32 %x1, i32 %x2, i32 %x3)
  %y = extractvalue {i32, i32, i32, i32, i32, i32, i32, i32} %all, 0)");
  Words offsets =
      forEachThread([](uint32_t thread) { return (thread + 1) * apart; });
  LoadedProbe real(openGpu(card.api, card.ordinal), code,
                   (offsets.back() + apart) / sizeof(uint32_t));
  for (uint32_t offset : offsets)
    real.give(Words(loads, 1), offset / sizeof(uint32_t));
  if (int64_t right = std::ranges::count(real.run(offsets), loads);
      right < threads)
    failCheck(threads - right, " of ", threads, " threads read wrong places");
  return {"addresses may be overwritten as early as assumed"};
}

} // namespace

std::vector<Probe> probesFor(const Card &card) {
  Target target = Target::parse(card.chip);
  const Architecture &arch = target.arch();
  if (arch.vendor != Vendor::Amd)
    return {};
  auto transcendental = [&](const std::string &name, const Words &input) {
    // The manuals allow one place, and the emulator rounds a better value.
    return arithmetic(
        card, name,
        strCat("%r = call float @llvm.amdgcn.", name, ".f32(float %f)"), input,
        /*slack=*/2);
  };
  auto rounding = [&](const std::string &type, const Words &input) {
    return arithmetic(card, "rounding to subnormal " + type,
                      strCat("%h = fptrunc float %f to ", type, "\n%r = fpext ",
                             type, " %h to float"),
                      input);
  };
  std::vector<Probe> probes{
      transcendental("exp2", floatsFrom(-8, -160)),
      transcendental("rcp", floatsFrom(0x1p-120F, 0x1p120F)),
      transcendental("rsq", floatsFrom(0x1p-120F, 0x1p120F)),
      arithmetic(card, "subnormal f32", "%r = fmul float %f, 0.75",
                 floatsFrom(0x1p-149F, 0x1p-124F)),
      rounding("half", floatsFrom(0x1p-26F, 0x1p-13F)),
      rounding("bfloat", floatsFrom(0x1p-149F, 0x1p-124F))};
  for (DataType type : {DataType::F16, DataType::BF16})
    if (const MatrixAtom *atom = arch.findAtom(type, /*size=*/16);
        atom && atom->form != MatrixAtom::Form::MfmaWidened)
      probes.push_back(subnormalProduct(card, *atom));
  probes.push_back({"bank groups", [&card] { return probeBankGroups(card); }});
  if (arch.family == Family::Cdna5)
    probes.push_back({"xcnt", [&card] { return probeAddressWaits(card); }});
  return probes;
}

} // namespace kernelgen
