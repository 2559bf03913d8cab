//===- Doctor.cpp - Running the checks, and their report ------------------===//

#include "kernelgen/Doctor/Doctor.h"

#include "Cases.h"
#include "Checks.h"
#include "kernelgen/Measure/Record.h"
#include "kernelgen/Reference/Reference.h"
#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Isolation.h"
#include "kernelgen/Support/Text.h"

#include <chrono>
#include <fstream>
#include <sys/resource.h>

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

enum class Result { Ok, Note, Failed, NotRun };
constexpr EnumNames<Result, 4> resultNames{{"ok", "note", "FAILED", "not run"}};

struct Check {
  std::string name;
  std::function<Finding()> check;
  Result result = Result::NotRun;
  std::string text = "out of time";
};
using Checks = std::vector<Check>;

/// How the checks of one kind are run.
struct Pace {
  /// None starts after this share of the budget.
  double lastStart;
  double secondsEach;
  size_t parallel = 1;
};

class Doctor {
public:
  Doctor(const DoctorOptions &options, std::ostream &report)
      : options(options), report(report) {}

  void run() {
    std::vector<Case> small = chosen(declaredCases());
    std::vector<Case> large = chosen(modelCases(scratch.path()));
    findCard();
    Checks probes;
    for (const auto &[name, run] : probesFor(card))
      if (isChosen(name))
        probes.push_back({name, run});
    if (small.empty() && large.empty() && probes.empty())
      badInput("no check's name starts with ", commaList(options.only, quote));

    // Probes are quick, and one that fails may explain all that follows.
    runAll(probes, {0.25, options.timeout});
    print("probe", probes);
    Checks unbuilt = build(large, 0.3);
    std::ranges::move(build(small, 0.5), std::back_inserter(unbuilt));
    print("build", unbuilt);
    checkAll(small);
    small.insert(small.begin(), large.begin(), large.end());
    repeatUnderLoad(small);
    timeAll(large);
    conclude();
  }

private:
  double elapsed() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() -
                                         start)
        .count();
  }

  bool isChosen(const std::string &name) const {
    return options.only.empty() ||
           std::ranges::any_of(options.only, [&](const std::string &prefix) {
             // A case's rows add a size to its name.
             return name.starts_with(prefix) || prefix.starts_with(name + ',');
           });
  }

  std::vector<Case> chosen(std::vector<Case> cases) const {
    std::erase_if(cases,
                  [&](const Case &each) { return !isChosen(each.name); });
    return cases;
  }

  fs::path folderOf(const Case &each) const {
    return scratch.path() / std::to_string(std::hash<std::string>()(each.name));
  }

  void findCard() {
    Machine machine = surveyMachine();
    Table facts({"what", "found"});
    facts.addRow({"version", options.version});
    for (const auto &[what, found] : machine.facts)
      facts.addRow({what, anonymous(found)});
    report << facts << std::endl;
    if (!machine.card)
      internalError("found no GPU that `kernel-gen targets` lists");
    card = *machine.card;
  }

  /// The first character of its last step says whether its finding is notable.
  void runAll(std::span<Check> rows, const Pace &pace) const {
    auto logOf = [&](size_t at) { return scratch.path() / strCat("log", at); };
    auto mayStart = [&](size_t) {
      return elapsed() < pace.lastStart * options.budget;
    };
    auto work = [&](size_t at, const Announce &announce) {
      double left = std::floor(0.98 * options.budget - elapsed());
      announce("", std::min(pace.secondsEach, left));
      // A driver tells of a fault on standard error, and then dumps its core.
      rlimit none{};
      setrlimit(RLIMIT_CORE, &none);
      for (FILE *stream : {stdout, stderr})
        if (!std::freopen(logOf(at).c_str(), "a", stream))
          internalError("cannot write ", logOf(at).string());
      std::setvbuf(stderr, nullptr, _IONBF, 0);
      auto [text, isNotable] = rows[at].check();
      announce(strCat(isNotable, text), pace.secondsEach);
    };
    auto ended = [&](size_t at, const Ending &ending) {
      Check &row = rows[at];
      if (ending.error) {
        std::string said;
        std::getline(std::ifstream(logOf(at)) >> std::ws, said);
        row.result = Result::Failed;
        row.text = ending.error->what() + (said.empty() ? "" : "; " + said);
      } else {
        row.result = ending.step.starts_with('1') ? Result::Note : Result::Ok;
        row.text = ending.step.substr(1);
      }
      fs::remove(logOf(at));
    };
    runIsolated(rows.size(), pace.parallel, mayStart, work, ended);
  }

  /// Takes out the cases that were not built, and returns their rows.
  Checks build(std::vector<Case> &cases, double lastStart) const {
    constexpr double secondsEach = 90;
    Checks rows;
    for (const Case &each : cases)
      rows.push_back(
          {each.name, [this, each]() -> Finding {
             try {
               each.build(card.chip, folderOf(each));
               return {};
             } catch (const Error &error) {
               if (error.kind() != ErrorKind::BadInput || !each.mayBeRefused)
                 throw;
               return {strCat("not for this target: ", error.what())};
             }
           }});
    runAll(rows, {lastStart, secondsEach, usableCores()});
    std::erase_if(
        cases, [&](const Case &each) { return !fs::exists(folderOf(each)); });
    std::erase_if(rows, [](const Check &row) { return row.text.empty(); });
    return rows;
  }

  void checkAll(const std::vector<Case> &cases) {
    constexpr size_t mostParallel = 8;
    constexpr double lastStart = 0.75;
    Checks rows;
    for (const Case &each : cases)
      rows.push_back(
          {each.name, [&] { return checkResults(card, folderOf(each)); }});
    size_t parallel = std::min({usableCores(), mostParallel, rows.size()});
    runAll(rows, {lastStart, options.timeout, parallel});
    // A fault may reset the GPU, and so fail the checks that run beside it.
    for (Check &row : rows)
      if (row.result == Result::Failed && parallel > 1) {
        Check again{row.name, row.check};
        runAll({&again, 1}, {lastStart, options.timeout});
        if (again.result == Result::Ok)
          row.text += "; it then passed when run alone";
      }

    // Those that passed take one row for each operation.
    std::map<std::string, int64_t> passed;
    Checks shown;
    for (size_t at = 0; at < rows.size(); ++at)
      if (rows[at].result == Result::Ok)
        ++passed[cases[at].problem.declaration().name];
      else
        shown.push_back(rows[at]);
    for (const auto &[name, count] : passed)
      shown.push_back({name, nullptr, Result::Ok,
                       strCat("every plan of ", count,
                              count == 1 ? " problem" : " problems")});
    print("results", shown);
  }

  static std::vector<int64_t> sizesOf(const Case &each) {
    std::vector<int64_t> wanted = each.problem.wantedSizes();
    return wanted.empty() ? each.problem.reference()->usualSizes() : wanted;
  }

  static std::string nameAt(const Case &each, int64_t size) {
    return strCat(each.name, ", ", each.problem.declaration().size, '=', size);
  }

  /// Formats differ before the parts meet, so a few of an operation will do.
  void repeatUnderLoad(const std::vector<Case> &cases) {
    constexpr int64_t mostOfEach = 3;
    std::map<std::string, int64_t> taken;
    Checks rows;
    for (const Case &each : cases) {
      int64_t &count = taken[each.problem.declaration().name];
      fs::path folder = folderOf(each);
      std::optional<int64_t> size =
          count < mostOfEach ? sizeThatShares(card, folder, sizesOf(each))
                             : std::nullopt;
      count += size.has_value();
      if (size)
        rows.push_back({nameAt(each, *size), [this, folder, at = *size] {
                          return checkUnderLoad(card, folder, at);
                        }});
    }
    runAll(rows, {0.85, options.timeout});
    print("under load", rows);
  }

  void timeAll(const std::vector<Case> &cases) {
    if (cases.empty())
      return;
    Pace pace{0.95, options.timeout};
    Checks rows{{"a large copy", [this] {
                   return Finding{
                       formatFixed(measureBandwidth(card) / 1e9, 1, " GB/s")};
                 }}};
    runAll(rows, pace);
    double bandwidth =
        rows[0].result == Result::Ok ? 1e9 * std::stod(rows[0].text) : 0;
    for (const Case &each : cases) {
      std::vector<int64_t> sizes = sizesOf(each);
      for (int64_t size : {sizes.front(), sizes.back()})
        if (std::string name = nameAt(each, size); isChosen(name))
          rows.push_back({name, [&, size] {
                            return timeCall(card, folderOf(each), size,
                                            bandwidth, options.estimator);
                          }});
    }
    runAll(std::span(rows).subspan(1), pace);
    print("time", rows);
  }

  void print(const std::string &heading, const Checks &rows) {
    Table table({heading, "result", "found"});
    for (const Check &row : rows) {
      ++tally[row.result];
      table.addRow({row.name, std::string(resultNames.nameOf(row.result)),
                    anonymous(row.text)});
    }
    if (!rows.empty())
      report << table << std::endl;
  }

  void conclude() {
    int64_t failed = tally[Result::Failed], notRun = tally[Result::NotRun];
    report << "After " << formatFixed(elapsed(), 0, " s") << ": " << failed
           << " failed, " << notRun << " not run, " << tally[Result::Note]
           << " to note." << std::endl;
    if (failed > 0)
      failCheck("some checks failed; please send us the report");
    if (notRun > 0)
      failCheck("some checks did not run; raise --budget, or name them with "
                "--only");
  }

  const DoctorOptions &options;
  std::ostream &report;
  std::chrono::steady_clock::time_point start =
      std::chrono::steady_clock::now();
  TemporaryFolder scratch{fs::temp_directory_path() / "kernel-gen-"};
  Card card{};
  std::map<Result, int64_t> tally;
};

} // namespace

void runDoctor(const DoctorOptions &options, std::ostream &report) {
  Doctor(options, report).run();
}

} // namespace kernelgen
