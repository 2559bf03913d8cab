//===- MockHipQueue.h - The mock's events and graphs ------------*- C++ -*-===//
//
// There is one stream, and a clock that each workgroup moves by 1 us. These
// variables steer it:
//
// KERNELGEN_MOCK_TRACE: a file that gets a line for each queued operation.
// KERNELGEN_MOCK_TIMES: microseconds, with spaces between, that pairs of events
// give in turn in place of the clock's.
// KERNELGEN_MOCK_ABORT, KERNELGEN_MOCK_HANG: a kernel that does so when queued.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_TEST_DRIVERS_MOCKHIPQUEUE_H
#define KERNELGEN_TEST_DRIVERS_MOCKHIPQUEUE_H

#include <functional>
#include <string>

namespace kernelgen::mock {

bool isMockQueue(const void *stream);
void traceQueue(const std::string &line);
void enqueueLaunch(const std::string &kernel, unsigned workgroups,
                   const std::function<void()> &run);

} // namespace kernelgen::mock

#endif // KERNELGEN_TEST_DRIVERS_MOCKHIPQUEUE_H
