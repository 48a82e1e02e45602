//! From a joint projection to rotated queries, and to keys and values in their pages.

use holdfast_cpu_protocol::{Destination, HeadNorm, Heads, Linear, Pairing, QueryScaling, Rotation, Row, View};

use crate::plan::Plan;
use crate::view::{self, Rows};
use crate::{simd, tables};

impl Plan {
    pub fn project_heads(&mut self, linear: &Linear, heads: Heads) {
        let cols = heads.shape.query_cols() + 2 * heads.shape.kv_cols();
        let joint = self.temporary(linear.x.rows as usize, cols as usize);
        self.linear(linear, Destination { view: joint, accumulates: false });
        self.split_heads(joint, heads);
    }

    pub fn split_heads(&mut self, joint: View, op: Heads) {
        let [heads, kv_heads, size] = [op.shape.heads, op.shape.kv_heads, op.shape.head_dim].map(|n| n as usize);
        let all = heads + 2 * kv_heads;
        self.each(joint.rows as usize * all, 32 * size, &[size, size], move |item, mut workspace| {
            let (index, head, values) = (item / all, item % all, workspace.take(size));
            let plain = Row { position: index as u32, angles: index as u32, ..Row::default() };
            let row = op.pages.map_or(plain, |pages| tables::row(&pages.rows, index));
            let is_value = head >= heads + kv_heads;
            joint.read(index, head * size, values);
            if let Some(HeadNorm { gains, eps, .. }) = op.norm.filter(|norm| norm.of_values || !is_value) {
                simd::rms_norm(values, eps);
                if !is_value {
                    gains.combine(0, if head < heads { 0 } else { size }, values, |value, gain| value * gain);
                }
            }
            if let Some(rotation) = op.rotation.filter(|_| !is_value) {
                rotate(values, &rotation, row.angles as usize, workspace.take(size));
            }
            if head < heads {
                if let Some(QueryScaling { rate, period }) = op.query_scaling {
                    simd::scale(values, 1.0 + rate * ((row.position / period) as f32).ln_1p());
                }
                view::deliver(&op.queries, index, head * size, values);
            } else if let Some(stored) = op.keys_and_values.filter(|_| !row.is_padding()) {
                let place = op.pages.map_or(index, |pages| tables::locate(&pages, row.slot, row.position));
                stored[usize::from(is_value)].write(place, (head - heads) % kv_heads * size, values);
            }
        });
    }
}

fn rotate(head: &mut [f32], rotation: &Rotation, row: usize, before: &mut [f32]) {
    let angles = rotation.angles.floats(row).as_chunks::<2>().0;
    view::copy(head, before);
    for (pair, [cos, sin]) in angles.iter().enumerate() {
        let neighbours = [2 * pair, 2 * pair + 1];
        let from = if rotation.pairing == Pairing::Halves { [pair, pair + angles.len()] } else { neighbours };
        let (to, [a, b]) = (if rotation.side_by_side { neighbours } else { from }, from.map(|dim| before[dim]));
        (head[to[0]], head[to[1]]) = (a * cos - b * sin, b * cos + a * sin);
    }
}
