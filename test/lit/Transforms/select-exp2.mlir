// RUN: kernel-opt %s --kg-select-exp2 | FileCheck %s
// Each arm, whatever the policy or the kernel says.
// RUN: kernel-opt %s --kg-select-exp2=arm=guarded --kg-lower | FileCheck %s --check-prefix=GUARDED --implicit-check-not=exp2
// RUN: kernel-opt %s --kg-select-exp2=arm=fast --kg-lower | FileCheck %s --check-prefix=FAST --implicit-check-not=exp2

// GUARDED-COUNT-7: llvm.intr.exp2
// FAST-COUNT-6: {{rocdl|llvm.amdgcn}}.exp2
// FAST-LABEL: @must_not_flush
// FAST: llvm.intr.exp2

!t = tensor<1x1xf32, #kg.layout<registers = [], lanes = [_, _, _, _, _, _], waves = []>>

module attributes {kg.target = "gfx942"} {
  // CHECK-LABEL: @at_4095
  // CHECK: kg.exp2 %cst {may_flush}
  kg.kernel @at_4095() attributes {waves = 1 : i32, grid = ["1"],
      exp2_key = #kg.exp2_key<type = bf16, width = 128, length = 4095>} {
    %x = arith.constant dense<0.0> : !t
    %y = kg.exp2 %x {may_flush} : !t
  }
  // CHECK-LABEL: @at_4096
  // CHECK: kg.exp2 %cst {fast, may_flush}
  kg.kernel @at_4096() attributes {waves = 1 : i32, grid = ["1"],
      exp2_key = #kg.exp2_key<type = bf16, width = 128, length = 4096>} {
    %x = arith.constant dense<0.0> : !t
    %y = kg.exp2 %x {may_flush} : !t
  }
  // CHECK-LABEL: @other_type
  // CHECK: kg.exp2 %cst {fast, may_flush}
  kg.kernel @other_type() attributes {waves = 1 : i32, grid = ["1"],
      exp2_key = #kg.exp2_key<type = f16, width = 128, length = 1>} {
    %x = arith.constant dense<0.0> : !t
    %y = kg.exp2 %x {may_flush} : !t
  }
  // CHECK-LABEL: @other_width
  // CHECK: kg.exp2 %cst {fast, may_flush}
  kg.kernel @other_width() attributes {waves = 1 : i32, grid = ["1"],
      exp2_key = #kg.exp2_key<type = bf16, width = 64, length = 1>} {
    %x = arith.constant dense<0.0> : !t
    %y = kg.exp2 %x {may_flush} : !t
  }
  // CHECK-LABEL: @asks_for_fast
  // CHECK: kg.exp2 %cst {fast, may_flush}
  kg.kernel @asks_for_fast() attributes {waves = 1 : i32, grid = ["1"], exp2 = "fast",
      exp2_key = #kg.exp2_key<type = bf16, width = 128, length = 1>} {
    %x = arith.constant dense<0.0> : !t
    %y = kg.exp2 %x {may_flush} : !t
  }
  // CHECK-LABEL: @asks_for_guarded
  // CHECK: kg.exp2 %cst {may_flush}
  kg.kernel @asks_for_guarded() attributes {waves = 1 : i32, grid = ["1"], exp2 = "guarded"} {
    %x = arith.constant dense<0.0> : !t
    %y = kg.exp2 %x {may_flush} : !t
  }
  // CHECK-LABEL: @must_not_flush
  // CHECK: kg.exp2 %cst :
  kg.kernel @must_not_flush() attributes {waves = 1 : i32, grid = ["1"]} {
    %x = arith.constant dense<0.0> : !t
    %y = kg.exp2 %x : !t
  }
}
