//===- Reference.cpp - Which trials a layer gets, and a call's work -------===//

#include "Reference.h"

#include "kernelgen/Reference/Verify.h"

namespace kernelgen {
namespace {

class MoeReference : public Reference {
public:
  explicit MoeReference(const MoeProblem &moe) : Reference(moe), moe(moe) {}

  void verify(Verifier &v) const override {
    verifyIds(v, std::max<int64_t>(moe.experts - 1, 1));
    // Two experts cannot both be in use while one is empty.
    if (moe.experts == 2)
      verifyIds(v, 2);
    if (v.hasTensor("router_logits"))
      verifyLogits(v);
  }

  Verdict check(const Program &program, const CallContents &contents,
                Random &random) const override {
    return checkMoe(program, moe, contents.indicesOf("topk_ids"), random,
                    {.pack = contents.sizes.isPacked()});
  }

  Tolerance toleranceFor(const TensorSpec &) const override {
    return {toleranceOf(moe)};
  }

  CallContents contentsOf(const Dispatcher &dispatcher,
                          const Workload &workload) const override {
    CallContents contents = Reference::contentsOf(dispatcher, workload);
    contents.indices["topk_ids"] = idsFor(workload, moe.experts, moe.topK);
    return contents;
  }

  std::optional<Coverage> coverageOf(const CallContents &contents,
                                     int64_t tileRows) const override {
    return coverageOfIds(contents.indicesOf("topk_ids"), moe.experts, tileRows);
  }

  void addProducts(Stage &stage, Tile tile,
                   const CallContents &contents) const override {
    const std::string &name = stage.kernel->name;
    for (const auto &[expert, load] : loadsOf(contents)) {
      if (name.starts_with("moe_stage1"))
        addProduct(stage, tile, moe.format, load, moe.matrices() * moe.inter,
                   moe.hidden);
      if (name.starts_with("moe_stage2"))
        addProduct(stage, tile, moe.format, load, moe.hidden, moe.inter);
    }
  }

  /// Of the weights, only those of experts that some token chose.
  double shareOf(const TensorSpec &tensor,
                 const CallContents &contents) const override {
    bool isByExpert = tensor.shape.size() > 1 &&
                      tensor.shape.front().asConstant() == moe.heldExperts();
    return isByExpert ? static_cast<double>(loadsOf(contents).size()) /
                            moe.heldExperts()
                      : 1;
  }

private:
  int64_t affordablePicks() const {
    return Verifier::flopBudget / (6 * moe.hidden * moe.inter);
  }

  void verifyIds(Verifier &v, int64_t maxInUse) const {
    int64_t maxTiles = affordablePicks() / v.tileRows;
    ExpertLoads loads =
        loadsAroundTile(moe.experts, maxInUse, v.tileRows, maxTiles, v.random);
    // Picks that no expert takes still have their place in the workspace.
    int64_t tokenBytes =
        (moe.picksPerToken() * (moe.hidden + moe.inter) + 2 * moe.hidden) *
        bytesOf(moe.type);
    int64_t cheap =
        std::min(Verifier::byteBudget / tokenBytes, Verifier::maxCheapRows);
    // Shared experts take every token, idle or not.
    if (moe.sharedExperts)
      cheap = std::min(cheap, affordablePicks() / moe.sharedExperts);
    Trial &trial = v.addTrial({}, "tokens", tokensFor(loads, moe.topK), cheap);
    std::vector<int32_t> ids = scatterLoads(
        loads, moe.experts, trial.sizes["tokens"], moe.topK, v.random);
    trial.coverage = coverageOfIds(ids, moe.experts, v.tileRows);
    trial.verdict =
        checkMoe(v.program, moe, ids, v.random, v.optionsFor(trial));
  }

  /// Every pick is live here, so only the first plan is run whatever it costs.
  void verifyLogits(Verifier &v) const {
    constexpr int64_t tokens = 7;
    int64_t tiles = affordablePicks() / v.tileRows / 8;
    if (tiles < moe.picksPerToken() &&
        &v.plan != &v.dispatcher.target().plans.front())
      return;
    Trial &trial =
        v.addTrial({{"has_router_logits", 1}}, "tokens", tokens, tokens);
    trial.verdict = checkRoutedMoe(v.program, moe, trial.sizes["tokens"],
                                   std::min(tiles, moe.topK + 2), v.random,
                                   v.withGaps(trial));
  }

  /// The picks of each expert that this rank holds, by its place in the
  /// weights. Without a map, it holds the first of the experts.
  ExpertLoads loadsOf(const CallContents &contents) const {
    std::span ids = contents.indicesOf("topk_ids");
    std::span places = contents.indicesOf("expert_map");
    ExpertLoads all = countLoads(ids, moe.experts), held;
    for (int64_t shared = 0; shared < moe.sharedExperts; ++shared)
      all[moe.experts + shared] = std::ssize(ids) / moe.topK;
    for (auto [expert, load] : all)
      if (int64_t place = expert < std::ssize(places) ? places[expert] : expert;
          place >= 0 && place < moe.heldExperts())
        held[place] += load;
    return held;
  }

  MoeProblem moe;
};

} // namespace

std::shared_ptr<Reference> MoeProblem::reference() const {
  return std::make_shared<MoeReference>(*this);
}

} // namespace kernelgen
