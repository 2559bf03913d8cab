//===- Epilogue.cpp - What follows a product's sums -----------------------===//

#include "kernelgen/Kit/Epilogue.h"

namespace kernelgen {

Epilogue &Epilogue::scale(Val factors) {
  return then([=](Val sum, const Piece &) { return sum * factors; });
}

Epilogue &Epilogue::scale(const Term &factors) {
  return then([=](Val sum, const Piece &at) { return sum * factors(at); });
}

Epilogue &Epilogue::add(const Term &addends) {
  return then([=](Val sum, const Piece &at) { return sum + addends(at); });
}

Epilogue &Epilogue::scaleAndAdd(const Term &factors, const Term &addends) {
  return then([=](Val sum, const Piece &at) {
    Val factor = factors(at);
    return fma(sum, factor, addends(at));
  });
}

Epilogue &Epilogue::then(Step step) {
  steps.push_back(std::move(step));
  return *this;
}

Epilogue &Epilogue::gate(std::function<Val(Val, Val)> activation) {
  this->activation = std::move(activation);
  return *this;
}

void Epilogue::run(const Vals &sums,
                   llvm::function_ref<void(Val, const Piece &)> write,
                   unsigned mostCols) const {
  Layout whole = sums.front().layout();
  auto [height, width] = whole.shape();
  while (whole.part({height, width})->collapsed(Row).registerCount() >
             mostCols &&
         whole.part({height, width / 2}))
    width /= 2;
  for (int64_t first = 0; first < whole.shape()[Col]; first += width) {
    Piece piece{0, first, *whole.part({height, width})};
    Vals results;
    for (size_t matrix = 0; matrix < sums.size(); ++matrix) {
      Piece own{matrix, first, piece.layout};
      Val &result = results.emplace_back(
          sums[matrix].extract({0, first}, {height, width}));
      for (const Step &step : steps)
        result = step(result, own);
      if (!activation)
        write(result, own);
    }
    if (activation)
      write(activation(results[0], results[1]), piece);
  }
}

} // namespace kernelgen
