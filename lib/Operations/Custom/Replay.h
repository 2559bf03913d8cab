//===- Replay.h - From a recording to calls of the builder ------*- C++ -*-===//
//
// A recording names no layouts, so the replay chooses them. A product's sums
// have its instruction's. A load, an index, or arithmetic on those is *loose*:
// it is made again, where it was written, in whichever layout is asked for. So
// a bias arrives as the sums hold it, and little is ever converted.
//
// What a loop carries has the layout that its body gives. That is only known
// afterwards, so the replay notes it and starts again. Whatever was made in
// vain is dead, and is removed at the end.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_OPERATIONS_CUSTOM_REPLAY_H
#define KERNELGEN_LIB_OPERATIONS_CUSTOM_REPLAY_H

#include "Operation.h"

#include "kernelgen/Kit/Formula.h"
#include "kernelgen/Kit/Schedule.h"
#include "kernelgen/Support/Error.h"

#include <deque>

namespace kernelgen::custom {

using recorded::Statement;

/// How firmly a tile has its layout. Where two meet, the firmer stays.
enum class Hold { Loose, Guessed, Settled, Product };

/// The type of what a loop or a branch passes on.
struct Form {
  mlir::Type element;
  std::optional<Layout> layout;
  Hold hold = Hold::Loose;

  Point shape() const { return layout ? layout->shape() : Point{1, 1}; }
  bool operator==(const Form &) const = default;
};

/// What is known of an integer, or of each in a tile.
struct Bounds {
  double low = -INFINITY, high = INFINITY;
  /// Sizes, as text.
  std::set<std::string> atMost, below;
};

struct Node;

/// A row of consecutive indices, of which those from `limit` on select nothing.
struct Span {
  Node *start, *limit;
  /// Whether it always ends within its limit; or the loop of a stream, in all
  /// but whose first step it does.
  bool isWhole = false;
  mlir::Operation *stream = nullptr;
};

/// An access, along one axis of its view.
struct Coordinate {
  /// An origin; or indices, as a tile that broadcasts to that layout.
  std::function<Val(const Layout &)> in;
  bool isIndexed = false, isInside = false, mayBeFetched = true;
  /// As in Span.
  mlir::Operation *stream = nullptr;
};

struct Place {
  const TensorSpec *tensor;
  Memory view;
  std::array<Coordinate, 2> axes;
  /// None for one number.
  std::optional<Point> shape;

  Hints hints(mlir::Operation *stream = nullptr) const;
};

/// A recorded value. A tile's `val` has the layout that it prefers.
struct Node : Element {
  Point shape() const {
    return val.isTile() ? val.layout().shape() : Point{1, 1};
  }

  Hold hold = Hold::Loose;
  /// Other forms of it go before this op.
  mlir::Operation *mark = nullptr;
  std::function<Val(const Layout &)> remake;
  Vals forms;
  std::optional<Memory> shared;

  Bounds bounds;
  std::optional<Expr> size;
  std::optional<Span> span;
  /// If it is just a load, or just another's transpose.
  std::optional<Place> source;
  Node *turned = nullptr;
};

using Nodes = llvm::SmallVector<Node *, 4>;

/// One launch to build.
struct Request {
  const RecordedKernel &kernel;
  const recorded::Lines &lines;
  const Statement &grid;
  /// With no waves, the kernel's largest tile decides them.
  Schedule schedule;
  bool hasVectors;
};

/// Returns the longest span of its grid.
int64_t buildLaunch(const Site &site, const Request &request);

/// What earlier attempts found that each loop carries.
using Lessons = std::map<std::pair<const Statement *, size_t>, Form>;

class Replay {
public:
  /// Thrown when there is a new lesson.
  struct Again {};

  Replay(const Site &site, const Request &request, unsigned waves,
         Lessons &lessons);
  void run();

  KernelBuilder k;
  int64_t longestSpan = 0;

private:
  // Values.cpp
  Nodes replay(const recorded::Block &block);
  void replay(const Statement &statement);
  Node &define(const Element &element, Hold hold = Hold::Settled);
  Node &defineLoose(Point shape, std::function<Val(const Layout &)> remake);
  Node &defineSize(const Expr &size);
  Node &defineSpan(const Span &span, int64_t length);
  Node &transpose(Node &tile);
  Node &combine(const Statement &statement, const Nodes &operands);
  Node &reduce(const Statement &statement, Node &tile);
  Val sizeOf(const Expr &size);
  Layout usualLayout(Point shape) const;
  /// As a tile of exactly that layout, broadcast if need be.
  Val in(Node &node, const Layout &layout);
  /// Calls `make` with the builder where that value was made.
  void beside(const Node &node, llvm::function_ref<void()> make);
  Val numberOf(const Node &node, std::string_view what);
  Val conditionOf(const Node &node);
  Val indexOf(const Node &node, std::string_view what);

  // Control.cpp
  struct Axes;
  Axes axesOf(const Statement &statement, const Nodes &operands);
  void bind(const Axes &axes, const recorded::Block &block, Val outer,
            Val inner, mlir::Operation *stream = nullptr);
  void replayGrid(const Statement &statement, const Nodes &operands);
  void replayFor(const Statement &statement, const Nodes &operands);
  void replayWhile(const Statement &statement, const Nodes &operands);
  void replayIf(const Statement &statement, const Nodes &operands);
  Form formOf(const Node &node);
  Form join(const Form &form, const Node &node);
  Val as(Node &node, const Form &form);
  std::vector<Form> formsOf(const Statement &loop,
                            llvm::ArrayRef<Node *> inits);
  llvm::SmallVector<mlir::Value> as(llvm::ArrayRef<Node *> nodes,
                                    llvm::ArrayRef<Form> forms);
  void endTrip(const Statement &loop, const Nodes &given,
               llvm::ArrayRef<Form> forms);
  void receive(llvm::ArrayRef<size_t> ids, mlir::ValueRange values,
               llvm::ArrayRef<Form> forms);
  Vals intoStream(mlir::Block &body, Val steps, unsigned slots, bool ragged,
                  mlir::ValueRange inits);

  // Accesses.cpp
  const TensorSpec &specOf(const std::string &name) const;
  Tensor &tensorOf(const TensorSpec &spec);
  Place placeOf(const std::string &tensor, llvm::ArrayRef<Node *> indices);
  Coordinate along(Node &span, const Expr &extent, Val &count);
  Node &load(const Place &place);
  void write(const Statement &statement, const Nodes &operands);
  void print(const Statement &statement, const Nodes &operands);
  std::optional<Memory> fetch(Node &tile, mlir::Block *body);
  Memory sharedOf(Node &tile);
  const MatrixAtom &atomFor(Node &a, Node &b);
  Layout sumsLayout(const MatrixAtom &atom, Point shape) const;
  Val multiply(Node &a, Node &b, Val sums);
  Node &dot(const Nodes &operands);
  Nodes softmax(const Statement &statement, const Nodes &operands);

  const Request &request;
  const Schedule &schedule;
  Lessons &lessons;
  std::deque<Node> nodes;
  std::map<size_t, Node *> byId;
  std::map<std::string, Tensor> tensors;
  std::map<std::string, Val> arguments;
  /// The bodies of the grid and of the stream that are being built, if any.
  mlir::Block *gridBody = nullptr, *streamBody = nullptr;
  /// Which of the grid's items this is.
  Val item;
};

Point broadcast(Point a, Point b);
Layout collapsedTo(Layout layout, Point shape);
using kernelgen::spell;
std::string spell(Point shape);
int64_t constantOf(const Node &node, std::string_view what);
bool isAtMost(const Node &node, const Expr &size);
bool isIndexOf(const Node &node, const Expr &size);

} // namespace kernelgen::custom

#endif // KERNELGEN_LIB_OPERATIONS_CUSTOM_REPLAY_H
