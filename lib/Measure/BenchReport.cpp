//===- BenchReport.cpp - Rates, ratios and their printing -----------------===//

#include "kernelgen/Measure/BenchReport.h"

#include "kernelgen/Measure/Record.h"
#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Json.h"

#include <cmath>

namespace kernelgen {
namespace {

constexpr std::string_view reportFormat = "kernel-gen-bench";
constexpr int64_t reportVersion = 1;
constexpr uint64_t maxReportBytes = 64 << 20;
constexpr std::string_view wholeCall = "layer";

using Figure = std::optional<double>;

Figure inMicroseconds(Figure seconds) {
  return seconds ? Figure(*seconds * 1e6) : std::nullopt;
}

/// One line of the report. A figure that has no meaning is absent.
struct Line {
  Line(const BenchReport &report, const BenchCall &call, const BenchTime &time)
      : call(call), time(time), limit(time.limit) {
    const Work &work = time.work;
    if (&time == &call.whole) {
      other = inMicroseconds(call.otherTime);
      ratio = call.ratio();
    }
    double matrix = work.flops / report.peaks.flopsPerSecond(work.operandBits);
    double memory = work.bytes / report.peaks.bytesPerSecond;
    // Memory's peak is no roof for data that may never leave the cache.
    bool isCached = !report.estimated && !report.method.flush &&
                    memory > matrix && work.bytes <= report.peaks.cacheBytes;
    if (limit.empty())
      limit = isCached ? "cached" : matrix >= memory ? "matrix" : "memory";
    if (!time.timing.median)
      return;
    double seconds = *time.timing.median;
    median = seconds * 1e6;
    if (time.timing.kept > 1)
      spread = 100 * time.timing.spread / seconds;
    if (work.flops > 0)
      tflops = work.flops / seconds * 1e-12;
    if (work.bytes > 0)
      gbps = work.bytes / seconds * 1e-9;
    if (!isCached && (tflops || gbps))
      roofline = 100 * std::max(matrix, memory) / seconds;
  }

  std::string stage() const {
    return time.kernel.empty() ? std::string(wholeCall) : time.kernel;
  }

  const BenchCall &call;
  const BenchTime &time;
  std::string limit;
  Figure median, spread, tflops, gbps, roofline, other, ratio;
};

std::vector<Line> linesOf(const BenchReport &report) {
  std::vector<Line> lines;
  for (const BenchCall &call : report.calls) {
    lines.emplace_back(report, call, call.whole);
    for (const BenchTime &stage : call.stages)
      lines.emplace_back(report, call, stage);
  }
  return lines;
}

std::string basisOf(const BenchReport &report) {
  return report.estimated ? "estimated" : "measured";
}

std::vector<Record> recordsOf(const BenchReport &report) {
  std::vector<Record> records;
  for (const Line &line : linesOf(report)) {
    const auto &[kernel, work, timing, limit] = line.time;
    auto ifSampled = [&](double seconds) {
      return timing.median && timing.kept > 0 ? FieldValue(seconds * 1e6)
                                              : FieldValue();
    };
    records.push_back(
        {{"label", line.call.label},
         {"sizes", line.call.sizes},
         {"size", orAbsent(line.call.size)},
         {"plan", line.call.plan},
         {"stage", line.stage()},
         {"basis", basisOf(report)},
         {"time_us", orAbsent(line.median)},
         {"spread_percent", orAbsent(line.spread)},
         {"min_us", ifSampled(timing.least)},
         {"max_us", ifSampled(timing.most)},
         {"samples", timing.taken},
         {"samples_kept", timing.kept},
         {"tflops", orAbsent(line.tflops)},
         {"gbps", orAbsent(line.gbps)},
         {"roofline_percent", orAbsent(line.roofline)},
         {"limit", line.limit},
         {"flops", work.flops},
         {"bytes", work.bytes},
         {"peak_tflops", report.peaks.flopsPerSecond(work.operandBits) * 1e-12},
         {"peak_gbps", report.peaks.bytesPerSecond * 1e-9},
         {"other_us", orAbsent(line.other)},
         {"ratio", orAbsent(line.ratio)},
         {"problem", line.call.problem}});
  }
  return records;
}

void printMethod(std::ostream &stream, const BenchReport &report) {
  if (report.estimated)
    stream << "Estimated for " << report.target << ", not measured"
           << (report.checked ? "" : " or checked") << ".\n";
  else
    stream << "Measured on " << report.device << " (" << report.target
           << "): the median of "
           << (report.method.sustained ? "at least " : "")
           << report.method.iterations
           << (report.method.graph ? " graph replays" : " launches")
           << (report.method.flush ? strCat(", each after a flush of ",
                                            report.flushBytes >> 20, " MiB")
                                   : ", with no flush")
           << ".\n";
  stream << "The roofline is " << formatFixed(report.peaks.flops16 * 1e-12, 0)
         << " TFLOP/s in 16 bits and "
         << formatFixed(report.peaks.bytesPerSecond * 1e-9, 0) << " GB/s.\n";
}

} // namespace

std::optional<double> BenchCall::ratio() const {
  if (!otherTime || !whole.timing.median)
    return std::nullopt;
  return *otherTime / *whole.timing.median;
}

std::optional<double> BenchReport::meanRatio() const {
  double sum = 0, count = 0;
  for (const BenchCall &call : calls) {
    if (Figure ratio = call.ratio()) {
      sum += std::log(*ratio);
      ++count;
    }
  }
  return count > 0 ? Figure(std::exp(sum / count)) : std::nullopt;
}

void BenchReport::printTable(std::ostream &stream) const {
  printMethod(stream, *this);
  Figure mean = meanRatio();
  std::vector<std::string> headings{
      "workload", "sizes",   "stage", estimated ? "estimated us" : "us",
      "spread",   "TFLOP/s", "GB/s",  "roofline",
      "limit"};
  if (mean)
    headings.insert(headings.end(), {"other us", "ratio"});
  Table table(headings);
  for (const Line &line : linesOf(*this)) {
    bool isWhole = line.time.kernel.empty();
    std::vector<std::string> cells{
        isWhole ? printable(line.call.label, 60) : "",
        isWhole ? line.call.sizes : "",
        isWhole ? strCat(wholeCall, " (", line.call.plan, ')')
                : "  " + line.stage(),
        formatFixed(line.median, 1),
        formatFixed(line.spread, 1, "%"),
        formatFixed(line.tflops, 1),
        formatFixed(line.gbps, 0),
        formatFixed(line.roofline, 0, "%"),
        line.limit,
        formatFixed(line.other, 1),
        formatFixed(line.ratio, 3)};
    cells.resize(headings.size());
    table.addRow(std::move(cells));
  }
  stream << '\n' << table;
  if (mean)
    stream << "\nThe geometric mean of the ratios is " << formatFixed(mean, 3)
           << ". Above 1, this run is the faster.\n";
}

void BenchReport::printJson(std::ostream &stream) const {
  Record timing{{"warmup", method.warmup},
                {"iterations", method.iterations},
                {"sustained", method.sustained},
                {"graph", method.graph},
                {"flush_bytes", flushBytes}};
  kernelgen::printJson(
      stream, {{"format", std::string(reportFormat)},
               {"version", reportVersion},
               {"device", device},
               {"target", target},
               {"units", peaks.units},
               {"basis", basisOf(*this)},
               {"checked", checked},
               {"method", estimated ? FieldValue() : FieldValue(timing)},
               {"rows", recordsOf(*this)},
               {"geometric_mean", orAbsent(meanRatio())}});
}

void BenchReport::printCsv(std::ostream &stream) const {
  kernelgen::printCsv(stream, recordsOf(*this));
}

Baseline::Baseline(const std::filesystem::path &path,
                   const BenchReport &report) {
  JsonField file =
      JsonField::parse(readFile(path, maxReportBytes), path.string());
  if (file["format"].asString() != reportFormat)
    file["format"].mustBe('"', reportFormat, "\", as bench --json writes");
  file["version"].asInteger(reportVersion, reportVersion);
  if (file["basis"].asString() != basisOf(report))
    file["basis"].mustBe(basisOf(report), ", as this run's times are");
  if (!report.estimated &&
      (file["method"]["sustained"].asBool() != report.method.sustained ||
       file["method"]["graph"].asBool() != report.method.graph ||
       (file["method"]["flush_bytes"].asInteger() > 0) != report.method.flush))
    file["method"].reject(
        "differs from this run's; --graph, --no-flush-l2, and --iters or "
        "--warmup must be given to both or to neither");
  for (const JsonField &row : file["rows"].elements(maxReportBytes)) {
    std::optional<JsonField> time = row.find("time_us");
    if (row["stage"].asString() != wholeCall || !time)
      continue;
    if (time->asNumber() <= 0)
      time->mustBe("positive, or null");
    times[{row["label"].asString(), row["problem"].asString(),
           row["sizes"].asString()}] = time->asNumber() * 1e-6;
  }
}

std::optional<double> Baseline::timeOf(const BenchCall &call) const {
  auto found = times.find({call.label, call.problem, call.sizes});
  return found == times.end() ? std::nullopt : Figure(found->second);
}

} // namespace kernelgen
