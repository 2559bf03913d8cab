//===- MockHipQueue.cpp - The mock's events and graphs --------------------===//

#include "MockHipQueue.h"

#include "MockDriver.h"

#include <fstream>
#include <iostream>
#include <sstream>
#include <unistd.h>
#include <utility>
#include <vector>

using namespace kernelgen::mock;

namespace {

using Graph = std::vector<std::function<void()>>;

struct Queue {
  double microseconds = 0;
  Graph *capturing = nullptr;
} queue;

std::string setting(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

} // namespace

namespace kernelgen::mock {

bool isMockQueue(const void *stream) { return stream == &queue; }

void traceQueue(const std::string &line) {
  static std::ofstream trace(setting("KERNELGEN_MOCK_TRACE"));
  trace << line << std::endl;
}

void countTransfer() {
  static std::ofstream file(setting("KERNELGEN_MOCK_TRANSFERS"), std::ios::app);
  file << '.' << std::flush;
}

void spendMicroseconds(double microseconds) {
  queue.microseconds += microseconds;
}

bool sabotage(const std::string &kernel) {
  if (kernel == setting("KERNELGEN_MOCK_ABORT")) {
    std::cerr << "the GPU faulted in " << setting("PWD") << "/kernel\n";
    std::abort();
  }
  while (kernel == setting("KERNELGEN_MOCK_HANG"))
    pause();
  return kernel == setting("KERNELGEN_MOCK_LOSE");
}

void enqueueLaunch(const std::string &kernel, unsigned workgroups,
                   const std::function<void()> &run) {
  if (queue.capturing) {
    queue.capturing->emplace_back(
        [=] { enqueueLaunch(kernel, workgroups, run); });
    return;
  }
  traceQueue(kernel);
  queue.microseconds += workgroups;
  if (kernel != setting("KERNELGEN_MOCK_LOSE_QUEUED"))
    run();
}

} // namespace kernelgen::mock

extern "C" {

int hipStreamCreateWithFlags(Queue **stream, unsigned) {
  *stream = &queue;
  return Success;
}

int hipStreamDestroy(Queue *) { return Success; }

/// Only a flush comes here, and nothing reads what that writes.
int hipMemsetD8Async(void *, unsigned char, size_t bytes, Queue *stream) {
  traceQueue("flush " + std::to_string(bytes));
  stream->microseconds += 1000;
  return Success;
}

int hipEventCreateWithFlags(double **event, unsigned) {
  *event = new double;
  return Success;
}

int hipEventDestroy(const double *event) {
  delete event;
  return Success;
}

int hipEventRecord(double *event, Queue *stream) {
  traceQueue("event");
  *event = stream->microseconds;
  return stream->capturing ? CaptureUnsupported : Success;
}

int hipEventElapsedTime(float *milliseconds, const double *start,
                        const double *end) {
  static std::istringstream times(setting("KERNELGEN_MOCK_TIMES"));
  double given = 0;
  *milliseconds = (times >> given ? given : *end - *start) / 1000;
  return Success;
}

int hipStreamBeginCapture(Queue *stream, int) {
  stream->capturing = new Graph;
  return Success;
}

int hipStreamEndCapture(Queue *stream, Graph **graph) {
  *graph = std::exchange(stream->capturing, nullptr);
  return *graph ? Success : InvalidValue;
}

int hipGraphInstantiateWithFlags(Graph **executable, const Graph *graph,
                                 unsigned long long) {
  *executable = new Graph(*graph);
  return Success;
}

int hipGraphLaunch(const Graph *executable, Queue *) {
  traceQueue("graph");
  for (const std::function<void()> &node : *executable)
    node();
  return Success;
}

int hipGraphDestroy(const Graph *graph) {
  delete graph;
  return Success;
}

int hipGraphExecDestroy(const Graph *executable) {
  return hipGraphDestroy(executable);
}

} // extern "C"
