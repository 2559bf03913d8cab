//===- MockHipQueue.h - The mock's events and graphs ------------*- C++ -*-===//
//
// There is one stream, and a clock that each workgroup moves by 1 us, as
// does each MiB of a copy. These variables steer it:
//
// KERNELGEN_MOCK_TRACE: a file that gets a line for each queued operation.
// KERNELGEN_MOCK_TRANSFERS: one that gets a byte for each copy with the host.
// KERNELGEN_MOCK_TIMES: microseconds, with spaces between, that pairs of events
// give in turn in place of the clock's.
// KERNELGEN_MOCK_ABORT, KERNELGEN_MOCK_HANG: a kernel that does so when it
// runs. KERNELGEN_MOCK_LOSE: a kernel whose last workgroups along x never run.
// KERNELGEN_MOCK_LOSE_QUEUED: one that does nothing on this stream.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_TEST_DRIVERS_MOCKHIPQUEUE_H
#define KERNELGEN_TEST_DRIVERS_MOCKHIPQUEUE_H

#include <functional>
#include <string>

namespace kernelgen::mock {

bool isMockQueue(const void *stream);
void traceQueue(const std::string &line);
void countTransfer();
void spendMicroseconds(double microseconds);
/// Crashes or hangs if it is to. Returns whether workgroups are to be lost.
bool sabotage(const std::string &kernel);
void enqueueLaunch(const std::string &kernel, unsigned workgroups,
                   const std::function<void()> &run);

} // namespace kernelgen::mock

#endif // KERNELGEN_TEST_DRIVERS_MOCKHIPQUEUE_H
