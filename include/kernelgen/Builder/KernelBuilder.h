//===- KernelBuilder.h - What kernels are written in ------------*- C++ -*-===//

#ifndef KERNELGEN_BUILDER_KERNELBUILDER_H
#define KERNELGEN_BUILDER_KERNELBUILDER_H

#include "kernelgen/Builder/Memory.h"
#include "kernelgen/Runtime/Manifest.h"

namespace kernelgen {

using Vals = llvm::SmallVector<Val, 4>;
using Memories = llvm::SmallVector<Memory, 4>;

/// Where a kernel goes, and what its operation declares.
struct Site {
  /// It names its target.
  mlir::ModuleOp module;
  std::string name;
  std::span<const TensorSpec> tensors;
  std::span<const ScalarSpec> scalars;

  const Architecture &arch() const { return kg::targetOf(module).arch(); }
  /// The waves that hold that many threads.
  unsigned wavesOf(int64_t threads) const {
    return llvm::divideCeil(threads, arch().waveSize);
  }
};

/// Appends one kg.kernel to a module.
class KernelBuilder {
public:
  KernelBuilder(const Site &site, unsigned waves);
  KernelBuilder(const KernelBuilder &) = delete;
  KernelBuilder &operator=(const KernelBuilder &) = delete;

  kg::KernelOp op() const { return kernel; }
  /// For a front end, which places ops and names their lines itself.
  mlir::ImplicitLocOpBuilder &ops() { return builder; }
  const Target &target() const { return gpu; }
  unsigned waves() const { return waveCount; }
  int64_t threads() const { return waveCount * gpu.arch().waveSize; }

  void setGrid(llvm::ArrayRef<Expr> grid);

  /// These each add an argument. This is one that the operation declares; if it
  /// is optional it may be null, which `has_<name>` tells. A plan that serves
  /// only better aligned calls can give its `alignment`.
  Tensor tensor(llvm::StringRef name, int64_t alignment = 0);
  /// Workspace, unless the operation declares it.
  Tensor tensor(llvm::StringRef name, DataType type,
                llvm::ArrayRef<Expr> shape);
  /// The caller's tensor of that name, in the arrangement that `tag` names.
  Tensor packedTensor(llvm::StringRef tag, llvm::StringRef name, DataType type,
                      llvm::ArrayRef<Expr> shape);
  Val size(const Expr &value, std::optional<int64_t> max = std::nullopt);
  /// The call's value of a parameter that is a number.
  Val scalar(llvm::StringRef name);

  /// Whether the operation declares that tensor.
  bool has(llvm::StringRef tensor) const;

  Val blockId(unsigned dimension);
  Val constant(DataType type, Val literal);
  /// Each element's row or column, as a column or a row of that layout.
  Val indices(const Layout &layout, Axis axis);
  Memory shared(Point shape, DataType type);
  void barrier();
  /// See kg.publish.
  void publish(bool isGlobal);

  /// A layout in which lanes take `vector` neighbours at a time.
  Layout coalesced(Point shape, int64_t vector) const;
  /// The layout in which a fetch of that shape needs the numbers of its rows.
  Layout fetchedRows(Memory view, Point shape) const;

  /// A tile in registers or in shared memory, where it may be quantised; see
  /// kg.mma.
  struct Factor {
    mlir::Value tile;
    Coding coding = Coding::None;
    mlir::Value scales, zeros;
    bool hasE4m3Scales = false;
  };
  /// accumulator + a * b^T. If `rows` is given, no later row is wanted.
  Val mma(const Factor &a, const Factor &b, Val accumulator, bool readAhead,
          std::optional<Val> rows = {}, Where where = {});

  /// The numbers, in that layout, of a factor whose tiles are in registers.
  Val unpack(const Factor &codes, const Layout &layout, DataType type);

  /// The part of a view, from `row` on, that is the left operand of a product.
  struct LeftOperand {
    Memory view;
    Val row;
    int64_t col, depth;
  };
  /// Whether a left operand of that depth can stay in registers. A tile of few
  /// rows needs more of them for the right operand on its way.
  static bool staysInRegisters(int64_t depth, const MatrixAtom &atom,
                               const Layout &accumulator);
  /// Loads operands that all products into `accumulator` share, in the layouts
  /// that `keepOperands` wants.
  Vals loadOperands(llvm::ArrayRef<LeftOperand> operands,
                    const MatrixAtom &atom, const Layout &accumulator);
  /// They stay in registers if they fit there, and the matrix unit reads them.
  /// Otherwise they go to shared memory.
  llvm::SmallVector<mlir::Value> keepOperands(const Vals &tiles,
                                              const MatrixAtom &atom,
                                              const Layout &accumulator);
  /// Calls `body` with such operands. A producer fetches them instead, into a
  /// ring of `slots`.
  Vals
  withOperands(llvm::ArrayRef<LeftOperand> operands, const MatrixAtom &atom,
               const Layout &accumulator, unsigned slots, const Vals &inits,
               llvm::function_ref<Vals(mlir::ValueRange, const Vals &)> body);

  void when(Val condition, llvm::function_ref<void()> body);
  /// What `body` gives where the condition holds, and else `otherwise`.
  Val when(Val condition, Val otherwise, llvm::function_ref<Val()> body);
  Vals when(Val condition, const Vals &otherwise,
            llvm::function_ref<Vals()> body);
  void loop(Val begin, Val end, Val step, llvm::function_ref<void(Val)> body);
  Vals loop(Val begin, Val end, Val step, const Vals &inits,
            llvm::function_ref<Vals(Val, const Vals &)> body);
  /// Runs `body` for as long as `holds` says of what it carries.
  Vals loopWhile(const Vals &inits, llvm::function_ref<Val(const Vals &)> holds,
                 llvm::function_ref<Vals(const Vals &)> body);

  /// See kg.stream.
  Vals
  stream(Val steps, unsigned slots, bool ragged, const Vals &inits,
         llvm::function_ref<Memories(Val)> fetch,
         llvm::function_ref<Vals(Val, const Memories &, const Vals &)> compute);

private:
  mlir::Value addArgument(mlir::Type type,
                          llvm::ArrayRef<mlir::NamedAttribute> attributes);
  Tensor addPointer(llvm::StringRef name, DataType type,
                    llvm::ArrayRef<Expr> shape);
  void markArgument(llvm::StringRef key, mlir::Attribute value);
  mlir::ArrayAttr toAttribute(llvm::ArrayRef<Expr> expressions);
  mlir::Value toIndex(Val val) { return val.asIndex(builder); }
  kg::SharedType sharedType(Point shape, DataType type);
  Vals wrap(mlir::ValueRange values);

  Site site;
  Target gpu;
  unsigned waveCount;
  /// It only marks the builder as that of a kernel; see `locate`.
  mlir::OpBuilder::Listener listener;
  mlir::ImplicitLocOpBuilder builder;
  kg::KernelOp kernel;
};

} // namespace kernelgen

#endif // KERNELGEN_BUILDER_KERNELBUILDER_H
