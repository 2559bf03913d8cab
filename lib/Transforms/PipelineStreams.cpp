//===- PipelineStreams.cpp - Streams become loops -------------------------===//

#include "StreamExpander.h"
#include "StreamOnProducer.h"

#include "kernelgen/Dialect/Holds.h"
#include "kernelgen/Transforms/Passes.h"

using namespace mlir;

namespace kernelgen {

#define GEN_PASS_DEF_PIPELINESTREAMS
#include "kernelgen/Transforms/Passes.h.inc"

namespace {

LogicalResult pipeline(kg::StreamOp stream) {
  bool fillsRing = kg::targetOf(stream).arch().fillsRing();
  if (fillsRing ? stream.getSlots() < 2 : stream.getSlots() > 2)
    return stream.emitOpError()
           << "has " << stream.getSlots() << " slots, but this target takes "
           << (fillsRing ? "at least 2" : "1 or 2");
  if (kg::holds<kg::StreamOp>(&stream.getCompute()))
    return stream.emitOpError("cannot hold another stream");

  stream.replaceAllUsesWith(StreamExpander(stream).expand());
  stream.erase();
  return success();
}

struct PipelineStreams : impl::PipelineStreamsBase<PipelineStreams> {
  void runOnOperation() override {
    SmallVector<kg::StreamOp> streams;
    getOperation().walk<WalkOrder::PreOrder>(
        [&](kg::StreamOp stream) { streams.push_back(stream); });
    if (!streams.empty() &&
        kg::targetOf(getOperation()).arch().staging == Staging::Producer) {
      if (failed(splitIntoRoles(getOperation(), streams)))
        signalPassFailure();
      return;
    }
    for (kg::StreamOp stream : streams)
      if (failed(pipeline(stream)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace kernelgen
