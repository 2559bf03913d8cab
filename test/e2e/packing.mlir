// out = x * w + b, for up to four rows. Packing puts each row of w and b in the
// right half of a row twice as long. Only up to two rows take them so.

!row = tensor<1x64xf32, #kg.layout<registers = [], lanes = [c0, c1, c2, c3, c4, c5], waves = []>>

module attributes {kg.target = "gfx942"} {
  kg.kernel @pack_w(
      %plain: !kg.ptr<f32> {kg.name = "w", kg.shape = ["4", "64"]},
      %packed: !kg.ptr<f32> {kg.name = "w", kg.shape = ["4", "128"], kg.packed = "spaced"})
      attributes {waves = 1 : i32, grid = ["1", "1", "4"]} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %cols = arith.constant 64 : i32
    %width = arith.constant 64 : i64
    %id = kg.block_id 2
    %index = arith.extui %id : i32 to i64
    %near = arith.muli %index, %width : i64
    %twice = arith.addi %near, %near : i64
    %far = arith.addi %twice, %width : i64
    %from = kg.view %plain[%near] extents [%one, %cols] stride %width : !kg.ptr<f32>
    %to = kg.view %packed[%far] extents [%one, %cols] stride %width : !kg.ptr<f32>
    %row = kg.load %from[%zero, %zero] : !kg.view<f32>[i32, i32] -> !row
    kg.store %row to %to[%zero, %zero] : !kg.view<f32>[i32, i32] from !row
  }

  kg.kernel @pack_b(
      %plain: !kg.ptr<f32> {kg.name = "b", kg.shape = ["1", "64"]},
      %packed: !kg.ptr<f32> {kg.name = "b", kg.shape = ["1", "128"], kg.packed = "spaced"})
      attributes {waves = 1 : i32, grid = ["1", "1", "1"]} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %cols = arith.constant 64 : i32
    %width = arith.constant 64 : i64
    %id = kg.block_id 2
    %index = arith.extui %id : i32 to i64
    %near = arith.muli %index, %width : i64
    %twice = arith.addi %near, %near : i64
    %far = arith.addi %twice, %width : i64
    %from = kg.view %plain[%near] extents [%one, %cols] stride %width : !kg.ptr<f32>
    %to = kg.view %packed[%far] extents [%one, %cols] stride %width : !kg.ptr<f32>
    %row = kg.load %from[%zero, %zero] : !kg.view<f32>[i32, i32] -> !row
    kg.store %row to %to[%zero, %zero] : !kg.view<f32>[i32, i32] from !row
  }

  kg.kernel @from_packed(
      %x: !kg.ptr<f32> {kg.name = "x", kg.shape = ["m", "64"]},
      %w: !kg.ptr<f32> {kg.name = "w", kg.shape = ["4", "128"], kg.packed = "spaced"},
      %b: !kg.ptr<f32> {kg.name = "b", kg.shape = ["1", "128"], kg.packed = "spaced"},
      %out: !kg.ptr<f32> {kg.name = "out", kg.shape = ["m", "64"]})
      attributes {waves = 1 : i32, grid = ["m"]} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %cols = arith.constant 64 : i32
    %width = arith.constant 64 : i64
    %id = kg.block_id 0
    %index = arith.extui %id : i32 to i64
    %near = arith.muli %index, %width : i64
    %twice = arith.addi %near, %near : i64
    %far = arith.addi %twice, %width : i64
    %xs = kg.view %x[%near] extents [%one, %cols] stride %width : !kg.ptr<f32>
    %ws = kg.view %w[%far] extents [%one, %cols] stride %width : !kg.ptr<f32>
    %bs = kg.view %b[%width] extents [%one, %cols] stride %width : !kg.ptr<f32>
    %outs = kg.view %out[%near] extents [%one, %cols] stride %width : !kg.ptr<f32>
    %input = kg.load %xs[%zero, %zero] : !kg.view<f32>[i32, i32] -> !row
    %weight = kg.load %ws[%zero, %zero] : !kg.view<f32>[i32, i32] -> !row
    %bias = kg.load %bs[%zero, %zero] : !kg.view<f32>[i32, i32] -> !row
    %sum = math.fma %input, %weight, %bias : !row
    kg.store %sum to %outs[%zero, %zero] : !kg.view<f32>[i32, i32] from !row
  }

  kg.kernel @from_plain(
      %x: !kg.ptr<f32> {kg.name = "x", kg.shape = ["m", "64"]},
      %w: !kg.ptr<f32> {kg.name = "w", kg.shape = ["4", "64"]},
      %b: !kg.ptr<f32> {kg.name = "b", kg.shape = ["1", "64"]},
      %out: !kg.ptr<f32> {kg.name = "out", kg.shape = ["m", "64"]})
      attributes {waves = 1 : i32, grid = ["m"]} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %cols = arith.constant 64 : i32
    %width = arith.constant 64 : i64
    %id = kg.block_id 0
    %index = arith.extui %id : i32 to i64
    %near = arith.muli %index, %width : i64
    %start = arith.constant 0 : i64
    %xs = kg.view %x[%near] extents [%one, %cols] stride %width : !kg.ptr<f32>
    %ws = kg.view %w[%near] extents [%one, %cols] stride %width : !kg.ptr<f32>
    %bs = kg.view %b[%start] extents [%one, %cols] stride %width : !kg.ptr<f32>
    %outs = kg.view %out[%near] extents [%one, %cols] stride %width : !kg.ptr<f32>
    %input = kg.load %xs[%zero, %zero] : !kg.view<f32>[i32, i32] -> !row
    %weight = kg.load %ws[%zero, %zero] : !kg.view<f32>[i32, i32] -> !row
    %bias = kg.load %bs[%zero, %zero] : !kg.view<f32>[i32, i32] -> !row
    %sum = math.fma %input, %weight, %bias : !row
    kg.store %sum to %outs[%zero, %zero] : !kg.view<f32>[i32, i32] from !row
  }

  kg.plan "few" when "packed && m <= 2" launches [@from_packed]
  kg.plan "any" when "1" launches [@from_plain]
  kg.size "m" max 4
}
