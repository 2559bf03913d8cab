//===- Rocprof.cpp - What differs between rocprof's versions --------------===//

#include "Rocprof.h"

#include <algorithm>
#include <array>

namespace kernelgen {
namespace {

using Column = ProfileColumns::Column;

/// Releases differ in case, and people retype a header with spaces.
std::string simplified(std::string_view name) {
  std::string letters;
  for (unsigned char c : name)
    if (std::isalnum(c))
      letters += static_cast<char>(std::tolower(c));
  return letters;
}

Column find(const CsvRow &header, std::string_view name) {
  auto found = std::ranges::find(header.cells, simplified(name), simplified);
  return found == header.cells.end() ? Column() : found - header.cells.begin();
}

/// Versions 1 and 3 write these alike.
std::optional<ProfileColumns> statisticsOf(const CsvRow &header) {
  Column name = find(header, "Name");
  ProfileColumns columns{.name = name.value_or(0),
                         .calls = find(header, "Calls"),
                         .totalTime = find(header, "TotalDurationNs"),
                         .meanTime = find(header, "AverageNs")};
  if (!name || !columns.calls || !(columns.totalTime || columns.meanTime))
    return std::nullopt;
  return columns;
}

/// Versions 1 and 2 add a column for each counter to those that are `known`.
void addCounters(ProfileColumns &columns, const CsvRow &header,
                 std::initializer_list<std::string_view> known) {
  for (size_t index = 0; index < header.cells.size(); ++index)
    if (std::string name = simplified(header[index]);
        !name.empty() && !std::ranges::count(known, name, simplified))
      columns.counters.emplace_back(header[index], index);
}

class RocprofV1 : public Rocprof {
  int64_t version() const override { return 1; }
  std::string program() const override { return "rocprof"; }

  std::vector<std::string> arguments() const override {
    return {"--stats", "-o", "results.csv"};
  }

  std::optional<ProfileColumns> columnsOf(const CsvRow &header) const override {
    Column name = find(header, "KernelName");
    if (!name)
      return statisticsOf(header);
    ProfileColumns columns{.name = *name,
                           .start = find(header, "BeginNs"),
                           .end = find(header, "EndNs"),
                           .duration = find(header, "DurationNs")};
    addCounters(columns, header,
                {"Index",       "KernelName", "gpu-id",     "queue-id",
                 "queue-index", "pid",        "tid",        "grd",
                 "wgr",         "lds",        "scr",        "vgpr",
                 "arch_vgpr",   "accum_vgpr", "sgpr",       "wave_size",
                 "fbar",        "sig",        "obj",        "DispatchNs",
                 "BeginNs",     "EndNs",      "CompleteNs", "DurationNs"});
    return columns;
  }
};

class RocprofV2 : public Rocprof {
  int64_t version() const override { return 2; }
  std::string program() const override { return "rocprofv2"; }

  std::vector<std::string> arguments() const override {
    return {"--kernel-trace", "-d", ".", "-o", "kernels"};
  }

  std::optional<ProfileColumns> columnsOf(const CsvRow &header) const override {
    Column name = find(header, "Kernel_Name");
    if (!name || find(header, "BeginNs") || find(header, "DurationNs") ||
        find(header, "queue-index"))
      return std::nullopt;
    ProfileColumns columns{.name = *name,
                           .start = find(header, "Start_Timestamp"),
                           .end = find(header, "End_Timestamp")};
    addCounters(columns, header,
                {"Dispatch_ID",
                 "Index",
                 "GPU_ID",
                 "Queue_ID",
                 "PID",
                 "TID",
                 "Grid_Size",
                 "Workgroup_Size",
                 "LDS_Per_Workgroup",
                 "Scratch_Per_Workitem",
                 "GRD",
                 "WGR",
                 "LDS",
                 "SCR",
                 "Arch_VGPR",
                 "Accum_VGPR",
                 "SGPR",
                 "Wave_Size",
                 "SIG",
                 "OBJ",
                 "Kernel_Name",
                 "Start_Timestamp",
                 "End_Timestamp",
                 "Correlation_ID"});
    return columns;
  }
};

class RocprofV3 : public Rocprof {
  int64_t version() const override { return 3; }
  std::string program() const override { return "rocprofv3"; }

  /// From ROCm 7 the default format is SQLite.
  std::vector<std::string> arguments() const override {
    return {
        "--kernel-trace", "--stats", "--output-format", "csv", "-d", ".", "-o",
        "results",        "--"};
  }

  std::optional<ProfileColumns> columnsOf(const CsvRow &header) const override {
    Column name = find(header, "Kernel_Name");
    if (!name)
      return statisticsOf(header);
    ProfileColumns columns{.name = *name,
                           .start = find(header, "Start_Timestamp"),
                           .end = find(header, "End_Timestamp"),
                           .process = find(header, "Process_Id"),
                           .dispatch = find(header, "Dispatch_Id"),
                           .counterName = find(header, "Counter_Name"),
                           .counterValue = find(header, "Counter_Value")};
    if (columns.counterName || find(header, "Kind") || find(header, "Agent_Id"))
      return columns;
    return std::nullopt;
  }
};

} // namespace

std::span<const Rocprof *const> allRocprofs() {
  static const RocprofV1 v1;
  static const RocprofV2 v2;
  static const RocprofV3 v3;
  static const std::array<const Rocprof *, 3> all{&v3, &v2, &v1};
  return all;
}

} // namespace kernelgen
