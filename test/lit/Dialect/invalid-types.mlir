// RUN: %diagnose

// expected-error @+1 {{expected a bit such as r0, c3 or _, but got x1}}
#bad = #kg.layout<registers = [x1], lanes = [], waves = []>

// -----
// expected-error @+1 {{but got c21}}
#bad = #kg.layout<registers = [c21], lanes = [], waves = []>

// -----
// expected-error @+1 {{memory holds bf16, f16, f32, i8, i32 or i64, not 'f64'}}
!bad = !kg.ptr<f64>

// -----
// expected-error @+1 {{not 'i1'}}
!bad = !kg.shared<4x4xi1>

// -----
// expected-error @+1 {{a shared tile is [slots x] rows x columns, each up to 65536, and the last two are powers of two}}
!bad = !kg.shared<4xf32>

// -----
// expected-error @+1 {{the last two are powers of two}}
!bad = !kg.shared<4x24xf32>

// -----
// expected-error @+1 {{each up to 65536}}
!bad = !kg.shared<4x131072xf32>

// -----
// expected-error @+1 {{reaches outside the tile}}
!bad = !kg.shared<4x8xf32, #kg.swizzle<padding = -1>>

// -----
// expected-error @+1 {{reaches outside the tile}}
!bad = !kg.shared<4x8xf32, #kg.swizzle<padding = 0, flips = [8]>>

// -----
// expected-error @+1 {{reaches outside the tile}}
!bad = !kg.shared<4x8xf32, #kg.swizzle<padding = 0, flips = [1, 2, 4]>>

// -----
// expected-error @+1 {{unknown target 'gfx9'; the targets are}}
module attributes {kg.target = "gfx9"} {}

// -----
// expected-error @+1 {{bad feature 'xnack' of target gfx942; it has sramecc and xnack}}
module attributes {kg.target = "gfx942:xnack"} {}

// -----
// expected-error @+1 {{unexpected attribute "kg.chip"; a module may have the string kg.target}}
module attributes {kg.chip = "gfx942"} {}
