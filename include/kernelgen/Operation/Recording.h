//===- Recording.h - What a Python function did -----------------*- C++ -*-===//
//
// kernelgen.language runs a function once, on stand-ins, and writes down each
// step as JSON. A recording names no target, layout or tile size. The compiler
// replays it on the kernel builder.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_OPERATION_RECORDING_H
#define KERNELGEN_OPERATION_RECORDING_H

#include "kernelgen/Operation/Parameter.h"

#include <span>

namespace kernelgen {

class JsonField;

namespace recorded {

inline constexpr size_t maxValues = 100'000;

/// Each value has a number, and is made once.
using Ids = std::vector<size_t>;

struct Statement;

struct Block {
  Ids takes;
  std::vector<Statement> body;
  Ids gives;

  /// Throws unless each value is made before it is used, and in reach.
  static Block read(const JsonField &stored);
};

struct Statement {
  std::string op;
  Ids in, out;
  /// What is not a value: a number's digits, a type, a tensor's name.
  std::string word;
  std::vector<Block> blocks;
  /// Its place among the Lines.
  size_t at = 0;

  /// Throws unless it has so many operands, results and blocks.
  void expect(size_t operands, size_t results, size_t blockCount = 0) const;
  /// Of the ops "int" and "float".
  int64_t integer() const;
  double number() const;
  DataType type() const;
};

struct Line {
  std::string file = "kernel";
  int64_t number = 0;
};

class Lines {
public:
  Lines() = default;
  explicit Lines(const JsonField &stored);

  Line operator[](size_t at) const;
  /// Runs `body`. An Error from it becomes bad input at that line, unless it
  /// already names one.
  void blame(size_t at, const std::function<void()> &body) const;

private:
  std::vector<Line> lines;
};

} // namespace recorded

/// A recorded function of elements, which one of our kernels applies.
struct Formula {
  /// The same text gives the same object, until the process ends.
  static const Formula &of(const std::string &text);
  /// Throws unless `text` is empty, or a formula of those arguments.
  static void check(std::string_view parameter, const std::string &text,
                    const std::vector<std::string_view> &arguments);

  /// For references. Nothing is rounded but by `to`, and true is 1.
  double operator()(std::initializer_list<double> arguments) const;

  recorded::Block block;
  recorded::Lines lines;
  size_t valueCount = 0;
};

/// A parameter whose value is a recording, or empty.
Parameter &addRecording(Parameters &list, std::string name, std::string &field,
                        std::string help);

} // namespace kernelgen

#endif // KERNELGEN_OPERATION_RECORDING_H
