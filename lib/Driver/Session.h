//===- Session.h - An MLIR context whose failures become Errors -*- C++ -*-===//

#ifndef KERNELGEN_LIB_DRIVER_SESSION_H
#define KERNELGEN_LIB_DRIVER_SESSION_H

#include "kernelgen/Support/Error.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/SourceMgr.h"

#include <filesystem>
#include <mutex>

namespace kernelgen {

class Session {
public:
  /// Without `threads` it has its own. None may outlive a build, as `tune`
  /// forks.
  explicit Session(llvm::ThreadPoolInterface *threads = nullptr);

  mlir::MLIRContext &context() { return mlirContext; }

  /// These throw BadInput, with the diagnostics so far.
  mlir::OwningOpRef<mlir::ModuleOp> parse(const std::filesystem::path &path);
  void check(mlir::LogicalResult result);

private:
  void record(mlir::Diagnostic &diagnostic);

  mlir::MLIRContext mlirContext{mlir::MLIRContext::Threading::DISABLED};
  std::mutex mutex;
  std::string messages;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_DRIVER_SESSION_H
