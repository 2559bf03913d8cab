// RUN: kernel-opt %s --kg-allocate-shared | FileCheck %s

!across = tensor<1x64xi32, #kg.layout<registers = [], lanes = [c0, c1, c2, c3, c4], waves = [c5]>>
!flags = tensor<1x64xi1, #kg.layout<registers = [], lanes = [c0, c1, c2, c3, c4], waves = [c5]>>
!total = tensor<1x1xi32, #kg.layout<registers = [], lanes = [_, _, _, _, _], waves = [_]>>

module attributes {kg.target = "gfx1201"} {
  // Neighbouring rings take turns, so that one offset finds a slot in both.
  // CHECK-LABEL: @rings
  // CHECK-SAME: shared_bytes = 1808 : i64
  // CHECK-NEXT: kg.alloc {offset = 0 : i64, stride = 896 : i64}
  // CHECK-NEXT: kg.alloc {offset = 512 : i64, stride = 896 : i64}
  // CHECK-NEXT: kg.alloc {offset = 1792 : i64} :
  kg.kernel @rings() attributes {waves = 1 : i32, grid = ["1"]} {
    %a = kg.alloc : !kg.shared<2x16x16xf16>
    %b = kg.alloc : !kg.shared<2x8x16xf16, #kg.swizzle<padding = 8>>
    %c = kg.alloc : !kg.shared<1x1xi8>
  }

  // Only what crosses waves needs scratch.
  // CHECK-LABEL: @exchanges
  // CHECK: kg.reduce add %0 along 1 {scratch = 0 : i64}
  // CHECK: kg.scan %0 along 1 {scratch = 16 : i64}
  // CHECK: kg.scan %0 along 0 :
  kg.kernel @exchanges() attributes {waves = 2 : i32, grid = ["1"]} {
    %t = kg.iota 1 : !across
    %sum = kg.reduce add %t along 1 : !across -> !total
    %sums = kg.scan %t along 1 : !across
    %same = kg.scan %t along 0 : !across
  }

  // A vote borrows a tile that is out of scope, if its next use waits for all.
  // CHECK-LABEL: @votes
  // CHECK: kg.any {scratch = 512 : i64}
  // CHECK: kg.any {in_wave} %
  kg.kernel @votes() attributes {waves = 2 : i32, grid = ["1"]} {
    %t = kg.iota 1 : !across
    %all = arith.cmpi eq, %t, %t : !across
    %some = kg.any %all : !flags
    scf.if %some {
      %before = kg.alloc : !kg.shared<16x16xf16>
      kg.scrub %before : !kg.shared<16x16xf16>
      %guarded = kg.alloc : !kg.shared<16x16xf16>
      kg.barrier
      %after = kg.alloc : !kg.shared<16x16xf16>
    }
    %own = kg.any {in_wave} %all : !flags
  }
}
