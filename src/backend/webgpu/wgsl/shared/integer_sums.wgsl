// The loop of `matvec_integer.wgsl`: one lane's part of the products of four weight rows. It needs `packed.wgsl`.

fn lane_sums(rows: vec4u, lane: u32) -> LaneSums {
  var own = LaneSums();
  for (var first = 0u; first < PAIRS; first += LANES) {
    // Threads past the end repeat the last columns with zero factors: a branch would keep loads from overlapping.
    let inside = PAIRS % LANES == 0 || first + lane < PAIRS;
    let pair = select(PAIRS - 1, first + lane, inside);
#for r in 4
    let stored$r = load_pair(rows[$r], pair);
#end
#for r in 4
    let codes$r = byte_codes(stored$r);
#end
    let scales = vec4f(stored0.scale, stored1.scale, stored2.scale, stored3.scale);
#if OFFSETS
    let offsets = vec4f(stored0.offset, stored1.offset, stored2.offset, stored3.offset);
#else
    let offsets = scales * -CODE_OF_ZERO;
#end
#for i in ROWS
    {
      let row = select(min($i, params.rows - 1), 0, ROWS == 1);
      let bytes = rounded[rounded_at(row, 0, 0) + pair];
      let factors = select(vec4f(), bitcast<vec4f>(rounded[rounded_at(row, pair / 2, 2)]), inside);
      var dots: vec4i;
#for r in 4
      dots[$r] = add_byte_products(0, codes$r, bytes);
#end
      own.sums[$i] = fma(vec4f(dots) * scales, factors.xxxx, own.sums[$i]);
      own.sums[$i] = fma(offsets, select(factors.yyyy, factors.zzzz, pair % 2 == 1), own.sums[$i]);
#if NORM
      // Two threads meet each block.
      own.squares[$i / 4][$i % 4] = fma(factors.w, 0.5, own.squares[$i / 4][$i % 4]);
#end
    }
#end
  }
  return own;
}
