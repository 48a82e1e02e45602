// A matmul on subgroup matrices, of two operands that `matmul_subgroup_pack.wgsl` has tiled and padded. Each of a
// workgroup's four subgroups makes DOWN x ACROSS tiles of sums straight from storage, while its next operands are
// being loaded. Each z of the grid covers `params.span` of the `params.steps` tiles along the inputs.

enable f16;
enable subgroups;
enable chromium_experimental_subgroup_matrix;
diagnostic(off, chromium.subgroup_matrix_uniformity);

alias Left = subgroup_matrix_left<f16, 16, 16>;
alias Right = subgroup_matrix_right<f16, 16, 16>;
alias Sums = subgroup_matrix_result<f32, 16, 16>;

var<storage, read> x_tiles: array<f16>;
var<storage, read> w_tiles: array<f16>;
var<storage, read_write> partials: array<f32>;

@compute @workgroup_size(4 * MAX_WIDTH)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(subgroup_id) index: u32,
) {
  let subgroup = subgroupBroadcastFirst(index);
  if subgroup >= 4 { return; }
  let down = (group.x * 2 + subgroup / 2) * DOWN;
  let across = (group.y * 2 + subgroup % 2) * ACROSS;
  let start = group.z * params.span;
  let end = min(start + params.span, params.steps);

#for i in DOWN
  let x_at$i = (down + $i) * params.steps * 256;
  var x_next$i = subgroupMatrixLoad<Left, row_major>(&x_tiles, x_at$i + start * 256, 16u);
#for j in ACROSS
  var sums$i_$j = Sums();
#end
#end
#for j in ACROSS
  let w_at$j = (across + $j) * params.steps * 256;
  var w_next$j = subgroupMatrixLoad<Right, col_major>(&w_tiles, w_at$j + start * 256, 16u);
#end

  for (var step = start; step < end; step++) {
    let next = min(step + 1, end - 1) * 256;
#for i in DOWN
    let x$i = x_next$i;
    x_next$i = subgroupMatrixLoad<Left, row_major>(&x_tiles, x_at$i + next, 16u);
#end
#for j in ACROSS
    let w$j = w_next$j;
    w_next$j = subgroupMatrixLoad<Right, col_major>(&w_tiles, w_at$j + next, 16u);
#end
#for i in DOWN
#for j in ACROSS
    sums$i_$j = subgroupMatrixMultiplyAccumulate(x$i, w$j, sums$i_$j);
#end
#end
  }

  let corner = group.z * params.split_stride + (down * params.row_stride + across) * 16;
#for i in DOWN
#for j in ACROSS
  subgroupMatrixStore<row_major>(&partials, corner + ($i * params.row_stride + $j) * 16, sums$i_$j, params.row_stride);
#end
#end
}
