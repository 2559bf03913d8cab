//===- RowReference.cpp - The reference of an operation on rows -----------===//

#include "kernelgen/Reference/RowReference.h"

#include "kernelgen/Reference/Verify.h"
#include "kernelgen/Support/Floats.h"

namespace kernelgen {
namespace {

bool hasRows(const TensorSpec &tensor) {
  return !tensor.shape.empty() && tensor.shape.front().asName();
}

} // namespace

TensorLayouts RowReference::layoutsOf(const Case &given) const {
  TensorLayouts layouts;
  for (const TensorSpec &tensor : problem.tensors()) {
    Spacing spacing =
        tensor.role == TensorRole::Input ? given.inputs : given.outputs;
    if (spacing == Spacing::Unaligned &&
        tensor.alignment > bytesOf(tensor.type))
      spacing = Spacing::Aligned;
    if (tensor.strided)
      layouts.emplace(tensor.name,
                      layOut(tensor.type,
                             std::array{given.rows, widthOf(tensor)}, spacing,
                             std::ssize(layouts)));
  }
  return layouts;
}

void RowReference::verify(Verifier &verifier) const {
  using enum Spacing;
  // Enough rows for each kind of hard one. Short rows may share a workgroup.
  int64_t width = widthOf(problem.tensors().front());
  int64_t rows = std::clamp<int64_t>((1 << 16) / width, 8, 256) + 1;
  auto sizesOf = [&](const Case &given) {
    return verifier.dispatcher.bindSizes(
        {{problem.declaration().size, given.rows}}, layoutsOf(given));
  };
  std::vector<Case> cases{{rows, Dense, Dense},
                          {rows / 4, Aligned, Aligned},
                          {rows, Unaligned, Aligned},
                          {rows / 4, Aligned, Unaligned},
                          {1, Unaligned, Unaligned}};
  // Another plan may take the calls that cannot fill the GPU.
  CallSizes any = sizesOf(cases.front());
  int64_t units = Expr::named("units").evaluate(any.list());
  for (Case &given : cases)
    if (!verifier.serves(sizesOf(given)))
      given.rows += units;
  std::erase_if(cases, [&](const Case &given) {
    return !verifier.serves(sizesOf(given));
  });
  if (cases.empty())
    cases = {{rows, Aligned, Aligned}};
  for (const Case &given : cases) {
    Trial &trial = verifier.addTrial(sizesOf(given));
    InvocationOptions options = verifier.optionsFor(trial);
    options.layouts = layoutsOf(given);
    trial.strided = given.inputs != Dense && !options.layouts.empty();
    trial.verdict =
        run(verifier.program, sizesOf(given), verifier.random, options);
  }
}

Verdict RowReference::check(const Program &program,
                            const CallContents &contents,
                            Random &random) const {
  return run(program, contents.sizes, random, {});
}

/// No tensor is ever whole on the host: a row is made again when it is judged.
Verdict RowReference::run(const Program &program, const CallSizes &sizes,
                          Random &random,
                          const InvocationOptions &options) const {
  int64_t count = CallContents{sizes}.size(problem.declaration().size);
  std::vector<TensorSpec> tensors = problem.tensors();
  std::erase_if(tensors, [](const TensorSpec &each) { return each.optional; });
  std::map<std::string, RandomMatrix> noise;
  auto rowOf = [&](const TensorSpec &tensor, int64_t index) {
    std::vector<float> row(widthOf(tensor));
    if (tensor.role == TensorRole::Output)
      return row;
    index = hasRows(tensor) ? index : 0;
    std::ranges::copy(noise.at(tensor.name).row(index), row.begin());
    // A mean of 0 would hide padding that is taken for data.
    for (float &value : row)
      value += index % 3 == 1 ? 8 : 0;
    harden(tensor.name, index, row);
    for (float &value : row)
      value = roundTo(tensor.type, value);
    return row;
  };

  Invocation call(program, sizes, options);
  for (const TensorSpec &tensor : tensors) {
    int64_t rows = hasRows(tensor) ? count : 1, width = widthOf(tensor);
    checkBytes(call, tensor.name, rows * width * bytesOf(tensor.type));
    if (tensor.role == TensorRole::Output)
      continue;
    noise.try_emplace(tensor.name, tensor.type, rows, width, 1.5, random);
    writeRows(call, tensor.name, tensor.type, rows, width,
              [&](int64_t index) { return rowOf(tensor, index); });
  }

  Verdict verdict;
  if (!runCall(call, verdict))
    return verdict;
  auto computed = [&](int64_t index) {
    Rows rows;
    for (const TensorSpec &tensor : tensors)
      rows[tensor.name] = rowOf(tensor, index);
    compute(rows);
    return rows;
  };
  for (const TensorSpec &output : tensors)
    if (output.role != TensorRole::Input)
      judge(call, output, computed, verdict);
  return verdict;
}

void RowReference::judge(Invocation &call, const TensorSpec &output,
                         const std::function<Rows(int64_t)> &computed,
                         Verdict &verdict) const {
  auto [error, leastScale] = ownTolerance(output);
  judgeRows(
      call, {output.name, output.type, widthOf(output), error, leastScale},
      [&](int64_t index) { return computed(index)[output.name]; }, verdict);
}

} // namespace kernelgen
