// `read_block` for GGUF's types, whose units of 32 or 256 weights take UNIT_BYTES and start at even bytes.

fn source_byte(at: u32) -> u32 {
  return (source[at / 4] >> (at % 4 * 8)) & 0xff;
}

fn source_half(at: u32) -> u32 {
  return (source[at / 4] >> (at % 4 * 8)) & 0xffff;
}

fn source_word(at: u32) -> u32 {
  return source_half(at) | (source_half(at + 2) << 16);
}

fn nibbles(at: u32, upper: u32) -> u32 {
  return (source_word(at) >> (4 * upper)) & 0x0f0f0f0f;
}

#if OFFSETS
// Q4_K and Q5_K: two f16, eight 6-bit scales and offsets in 12 bytes, 32 bytes of fifth bits for Q5_K, and nibbles.
fn read_block(index: u32) -> Block {
  let at = params.offset + index / 8 * UNIT_BYTES;
  let place = index % 8;
  var block = Block();
  block.group = source_word(at);
  let first = vec2u(source_byte(at + 4 + place % 4), source_byte(at + 8 + place % 4));
  let rest = source_byte(at + 12 + place % 4);
  let factors = select(first & vec2u(63), vec2u(rest & 15, rest >> 4) | ((first >> vec2u(6)) << vec2u(4)), place >= 4);
  block.scales = factors.x | (factors.y << 8);
  for (var i = 0u; i < 8; i++) {
    block.quads[i] = nibbles(at + UNIT_BYTES - 128 + place / 2 * 32 + 4 * i, place % 2);
#if HIGH_BITS
    block.quads[i] |= ((source_word(at + 16 + 4 * i) >> place) & 0x01010101) << 4;
#end
  }
  return block;
}
#elif HALVES
// Q6_K: 128 bytes of nibbles, 64 of top bits, 16 signed scales, and an f16.
fn read_block(index: u32) -> Block {
  let at = params.offset + index / 8 * UNIT_BYTES;
  let place = index % 8;
  var block = Block();
  block.group = source_half(at + 208);
  block.scales = source_half(at + 192 + 2 * place) ^ 0x8080;
  for (var i = 0u; i < 8; i++) {
    let tops = (source_word(at + 128 + place / 4 * 32 + 4 * i) >> (place % 4 * 2)) & 0x03030303;
    block.quads[i] = nibbles(at + place / 4 * 64 + place % 2 * 32 + 4 * i, place / 2 % 2) | (tops << 4);
  }
  return block;
}
#else
// Q4_0, Q5_0 and Q8_0: an f16, a word of fifth bits for Q5_0, and nibbles or signed bytes.
fn read_block(index: u32) -> Block {
  let at = params.offset + index * UNIT_BYTES;
  var block = Block();
  block.scales = source_half(at);
  for (var i = 0u; i < 8; i++) {
#if BYTES
    block.quads[i] = source_word(at + 2 + 4 * i) ^ 0x80808080;
#else
    block.quads[i] = nibbles(at + UNIT_BYTES - 16 + i % 4 * 4, i / 4);
#end
#if HIGH_BITS
    // The product spreads four bits over four bytes.
    block.quads[i] |= ((((source_word(at + 2) >> (4 * i)) & 15) * 0x00204081) & 0x01010101) << 4;
#end
  }
  return block;
}
#end
