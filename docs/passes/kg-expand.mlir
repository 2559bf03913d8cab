module attributes {kg.target = "gfx942"} {
  kg.softmax {type = f32, cols = 64}
}
