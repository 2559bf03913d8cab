// A kernel of your own, in tile ops: out = relu(x * w^T + bias), for gfx942.
//
//   kernel-gen compile examples/linear-relu.mlir -o out --emit isa
//   kernel-gen run out --inputs in.safetensors --outputs out.safetensors
//
// x is [m, 256], w is [128, 256] and bias is [128]; m is known only at the
// call. The kernel says what one workgroup does, which is one 64x64 tile of
// `out`. The compiler adds the prefetching, barriers and LDS swizzles.

// A tile is a tensor spread over the workgroup's threads. Its layout says which
// bit of the row (r) or column (c) each bit of a register, lane and wave number
// stands for. Here a lane holds 8 neighbours (c0 to c2) in each of 2 rows (r4),
// and the 4 waves take a quarter each. The first two register bits and the
// lanes follow the matrix instruction; if a layout does not fit an op, the
// error shows one that does.
#sums = #kg.layout<registers = [c0, c1, c2, r4],
                   lanes = [r0, r1, r2, r3, c3, c4], waves = [c5, r5]>
!sums = tensor<64x64xf32, #sums>

// One row of that tile. Threads that differ only in a `_` hold copies.
#row = #kg.layout<registers = [c0, c1, c2],
                  lanes = [_, _, _, _, c3, c4], waves = [c5, _]>

// 64 rows of x or of w, 64 columns at a time, in LDS.
!operand = !kg.shared<64x64xbf16>

module attributes {kg.target = "gfx942"} {
  // The attributes tell the runtime what to pass. The bare name "m" makes x's
  // first dimension a size, which other expressions can then use.
  kg.kernel @linear_relu(
      %x: !kg.ptr<bf16> {kg.name = "x", kg.shape = ["m", "256"]},
      %w: !kg.ptr<bf16> {kg.name = "w", kg.shape = ["128", "256"]},
      %bias: !kg.ptr<f32> {kg.name = "bias", kg.shape = ["128"]},
      %out: !kg.ptr<bf16> {kg.name = "out", kg.shape = ["m", "128"]},
      %m: i32 {kg.value = "m"})
      attributes {waves = 4 : i32, grid = ["ceildiv(m, 64)", "2"]} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %tile = arith.constant 64 : i32
    %n = arith.constant 128 : i32
    %k = arith.constant 256 : i32

    // A view is a matrix with bounds. Loads outside them give zero and stores
    // are dropped, so the last, partial tile of rows needs no code of its own.
    %start = arith.constant 0 : i64
    %n64 = arith.constant 128 : i64
    %k64 = arith.constant 256 : i64
    %xs = kg.view %x[%start] extents [%m, %k] stride %k64 : !kg.ptr<bf16>
    %ws = kg.view %w[%start] extents [%n, %k] stride %k64 : !kg.ptr<bf16>
    %biases = kg.view %bias[%start] extents [%one, %n] stride %n64 : !kg.ptr<f32>
    %outs = kg.view %out[%start] extents [%m, %n] stride %n64 : !kg.ptr<bf16>

    %down = kg.block_id 0
    %across = kg.block_id 1
    %row = arith.muli %down, %tile : i32
    %col = arith.muli %across, %tile : i32

    // The K loop. `fetch` names the tiles that a step needs, and `compute` gets
    // them in LDS, while the next step's are already on their way.
    %steps = arith.divui %k, %tile : i32
    %zeros = arith.constant dense<0.0> : !sums
    %product = kg.stream %steps slots 2 carrying(%zeros : !sums) fetch {
    ^bb0(%step: i32):
      %depth = arith.muli %step, %tile : i32
      // What is promised to lie inside the view is not checked at run time.
      %a = kg.fetch %xs[%row, %depth] {cols_inside}
          : !kg.view<bf16>[i32, i32] -> !operand
      %b = kg.fetch %ws[%col, %depth] {rows_inside, cols_inside}
          : !kg.view<bf16>[i32, i32] -> !operand
      kg.yield %a, %b : !operand, !operand
    } compute {
    ^bb0(%step: i32, %a: !operand, %b: !operand, %sums: !sums):
      %next = kg.mma %a, %b, %sums : !operand, !operand, !sums
      kg.yield %next : !sums
    } -> !sums

    // The epilogue is plain `arith` on tiles, and never leaves the registers.
    %line = kg.load %biases[%zero, %col]
        : !kg.view<f32>[i32, i32] -> tensor<1x64xf32, #row>
    %lines = kg.broadcast %line : tensor<1x64xf32, #row> -> !sums
    %shifted = arith.addf %product, %lines : !sums
    %relu = arith.maxnumf %shifted, %zeros : !sums
    %rounded = arith.truncf %relu : !sums to tensor<64x64xbf16, #sums>
    kg.store %rounded to %outs[%row, %col]
        : !kg.view<bf16>[i32, i32] from tensor<64x64xbf16, #sums>
  }
}
