//===- ProfileFile.cpp - The totals of one of rocprof's files -------------===//

#include "ProfileFile.h"

#include "Rocprof.h"
#include "kernelgen/Support/Text.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace kernelgen {
namespace {

/// A spreadsheet keeps 15 digits of a timestamp's 16, or shows only 6.
constexpr long double coarsestNanoseconds = 100;

std::optional<ProfileColumns> columnsOf(const CsvRow &header) {
  for (const Rocprof *rocprof : allRocprofs())
    if (std::optional<ProfileColumns> columns = rocprof->columnsOf(header))
      return columns;
  return std::nullopt;
}

std::string_view withoutSuffix(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of(' '), name.size()));
  name = name.substr(0, name.find_last_not_of(' ') + 1);
  for (std::string_view suffix : {" [clone .kd]", " (.kd)", ".kd"})
    if (name.ends_with(suffix))
      return name.substr(0, name.size() - suffix.size());
  return name;
}

/// Statistics of API calls and of copies have the same header as kernels' do.
bool isHostOperation(std::string_view name) {
  if (name.find_first_of("(< .") != name.npos)
    return false;
  for (std::string_view prefix : {"hip", "__hip", "nccl", "roctx", "Copy"})
    if (name.starts_with(prefix) && name.size() > prefix.size() &&
        std::isupper(static_cast<unsigned char>(name[prefix.size()])))
      return true;
  return name.starts_with("hsa_") || name.starts_with("MEMORY_") ||
         name.starts_with("SCRATCH_MEMORY") || name.ends_with("_API") ||
         name == "KERNEL_DISPATCH";
}

class FileReader {
public:
  explicit FileReader(ProfileFile &file) : file(file) {}

  void read(const CsvRow &row) {
    if (header.cells.empty())
      return readHeader(row);
    // Files that were joined end to end repeat their header.
    if (row.cells == header.cells) {
      ++part;
      return;
    }
    for (size_t extra = header.cells.size(); extra < row.cells.size(); ++extra)
      if (!row[extra].empty())
        row.reject("it has more cells than the header; a name with commas "
                   "needs quotes");
    std::string_view name = withoutSuffix(row[columns.name]);
    if (name.empty())
      row.reject(header[columns.name], " is empty");
    // A spreadsheet's sum.
    if (name == "Total")
      return;
    auto found = file.kernels.find(name);
    if (found == file.kernels.end())
      found = file.kernels.emplace(name, KernelTotals()).first;
    if (columns.calls)
      addTotals(row, found->second);
    else if (columns.counterName)
      addCounter(row, found->second);
    else
      addDispatch(row, found->second);
  }

  /// The mean of the values that could be read would be a wrong one.
  void dropUnreadCounters() {
    for (const auto &[counter, cell] : unread) {
      const auto &[kernel, name] = counter;
      // A column that we do not know may also hold a user's notes.
      if (kernel->counters.erase(name) || cell.find_first_of("0123456789") == 0)
        file.warning = strCat(header.source, " has values such as ",
                              quote(cell), " under ", quote(name),
                              ", so that counter is left out; write numbers "
                              "with no marks between their thousands");
    }
  }

private:
  void readHeader(const CsvRow &row) {
    header = row;
    columns = *columnsOf(row);
    if (columns.counterName && !(columns.counterValue && columns.dispatch))
      row.reject("Counter_Name needs Counter_Value and Dispatch_Id beside it");
    if (!columns.duration &&
        columns.start.has_value() != columns.end.has_value())
      row.reject("it has only one of the two timestamps");
    if (columns.calls)
      file.kind = ProfileFile::Kind::Statistics;
  }

  void requireCell(const CsvRow &row, ProfileColumns::Column column) const {
    if (column >= row.cells.size())
      row.reject("it ends before ", header[*column]);
  }

  /// Absent if the file has no such column, or the cell is empty.
  std::optional<long double> amount(const CsvRow &row,
                                    ProfileColumns::Column column) const {
    requireCell(row, column);
    if (!column || row[*column].empty())
      return std::nullopt;
    std::optional<long double> value = row.number(*column);
    if (row.isAmbiguous(*column))
      row.reject(
          header[*column], " is ", quote(row[*column]),
          ", which is ambiguous: its mark could stand before decimals or "
          "between thousands. Save numbers with no marks between their "
          "thousands, and not with three decimals");
    if (!value || *value < 0)
      row.reject(header[*column], " is ", quote(row[*column]),
                 "; it must be a number from 0 up, with no marks between its "
                 "thousands");
    return value;
  }

  std::optional<long double> counterIn(const CsvRow &row, size_t column,
                                       KernelTotals &kernel,
                                       const std::string &name) {
    std::optional<long double> value = row.number(column);
    if (!value && !row[column].empty())
      unread.try_emplace({&kernel, name}, row[column]);
    return value;
  }

  void addTotals(const CsvRow &row, KernelTotals &kernel) const {
    long double calls = amount(row, columns.calls).value_or(0);
    if (calls < 1 || calls > 1e12 || calls != std::floor(calls))
      row.reject(header[*columns.calls], " is ", quote(row[*columns.calls]),
                 "; it must be a whole number from 1 up");
    kernel.calls += calls;
    std::optional<long double> total = amount(row, columns.totalTime);
    // Version 1 rounds the mean down, and a spreadsheet rounds a long total.
    requireCell(row, columns.meanTime);
    if (!total || row.precision(*columns.totalTime) > calls)
      if (std::optional<long double> mean = amount(row, columns.meanTime))
        total = *mean * calls;
    if (total > 0) {
      kernel.nanoseconds.sum += *total;
      kernel.nanoseconds.count += calls;
    }
  }

  std::optional<long double> durationOf(const CsvRow &row) {
    if (std::optional<long double> duration = amount(row, columns.duration))
      return duration;
    std::optional<long double> start = amount(row, columns.start);
    std::optional<long double> end = amount(row, columns.end);
    if (!start || !end)
      return std::nullopt;
    if (row.precision(*columns.start) > coarsestNanoseconds ||
        row.precision(*columns.end) > coarsestNanoseconds) {
      file.warning =
          strCat(row.source, " has timestamps that were rounded, such as ",
                 row[*columns.start],
                 ", so its times are missing; format those "
                 "columns as whole numbers before a spreadsheet saves them");
      return std::nullopt;
    }
    if (*end < *start)
      row.reject(header[*columns.end], " is before ", header[*columns.start]);
    return *end - *start;
  }

  void addTime(const CsvRow &row, KernelTotals &kernel) {
    if (std::optional<long double> duration = durationOf(row); duration > 0) {
      kernel.nanoseconds.sum += *duration;
      ++kernel.nanoseconds.count;
    }
  }

  void addDispatch(const CsvRow &row, KernelTotals &kernel) {
    ++kernel.calls;
    addTime(row, kernel);
    for (const auto &[name, column] : columns.counters) {
      if (std::optional<long double> value =
              counterIn(row, column, kernel, name)) {
        file.kind = ProfileFile::Kind::Counters;
        Mean &mean = kernel.counters[name];
        mean.sum += *value;
        ++mean.count;
      }
    }
  }

  /// A counter with a row for each of its instances is their sum, wherever
  /// those rows are.
  void addCounter(const CsvRow &row, KernelTotals &kernel) {
    file.kind = ProfileFile::Kind::Counters;
    for (auto column : {columns.dispatch, columns.counterName}) {
      requireCell(row, column);
      if (row[*column].empty())
        row.reject(header[*column], " is empty");
    }
    requireCell(row, columns.counterValue);
    Dispatches &dispatches = dispatchesOf[&kernel];
    auto &run = dispatches.runs[{
        part, std::string(columns.process ? row[*columns.process] : "")}];
    auto [entry, isNew] =
        run.try_emplace(std::string(row[*columns.dispatch]), dispatches.count);
    if (isNew) {
      ++dispatches.count;
      addTime(row, kernel);
    }

    std::string name(row[*columns.counterName]);
    Series &series = dispatches.series[name];
    series.listed.add(entry->second);
    // Runs that have other counters repeat the same calls.
    kernel.calls =
        std::max<int64_t>({kernel.calls, std::ssize(run), series.listed.size});
    if (std::optional<long double> value =
            counterIn(row, *columns.counterValue, kernel, name)) {
      series.valued.add(entry->second);
      Mean &mean = kernel.counters[name];
      mean.sum += *value;
      mean.count = series.valued.size;
    }
  }

  /// A set of small numbers, at a bit each.
  struct IndexSet {
    void add(size_t index) {
      bits.resize(std::max(bits.size(), index + 1));
      size += !bits[index];
      bits[index] = true;
    }

    std::vector<bool> bits;
    int64_t size = 0;
  };

  /// The dispatches that have a row for one counter, and those with a value.
  struct Series {
    IndexSet listed, valued;
  };

  /// Those of one kernel.
  struct Dispatches {
    /// Ids start again in each part of the file and in each process. Each maps
    /// to the dispatch's index.
    std::map<std::pair<int64_t, std::string>,
             std::unordered_map<std::string, size_t>>
        runs;
    size_t count = 0;
    std::map<std::string, Series> series;
  };

  ProfileFile &file;
  CsvRow header;
  ProfileColumns columns;
  /// How often the header has come again.
  int64_t part = 0;
  std::map<const KernelTotals *, Dispatches> dispatchesOf;
  /// The first cell of each kernel's counter that is not clearly a number.
  std::map<std::pair<KernelTotals *, std::string>, std::string> unread;
};

} // namespace

ProfileFile readProfileFile(const std::filesystem::path &path) {
  ProfileFile file{path};
  FileReader reader(file);
  bool hasHeader = readCsv(
      path, [](const CsvRow &row) { return columnsOf(row).has_value(); },
      [&](const CsvRow &row) { reader.read(row); });
  reader.dropUnreadCounters();
  if (!hasHeader)
    file.refusal =
        "is none of rocprof's CSV files of kernels, whose header has "
        "Kernel_Name, KernelName, or Name, Calls and AverageNs";
  else if (file.kernels.empty())
    file.refusal = "has a header, but no kernel";
  else if (file.kind == ProfileFile::Kind::Statistics &&
           std::ranges::all_of(file.kernels, [](const auto &kernel) {
             return isHostOperation(kernel.first);
           }))
    file.refusal =
        strCat("holds HIP API statistics or others of the host's "
               "calls, such as ",
               quote(file.kernels.begin()->first), ", and no kernel");
  file.isAboutKernels =
      hasHeader && (file.kernels.empty() || file.refusal.empty());
  return file;
}

} // namespace kernelgen
