//! The network cuts bytes anywhere; the GPU takes whole words and a transform whole rows. This mends the cuts.

use std::collections::BTreeMap;

use crate::base::ranges::Span;

/// Divides `span` at multiples of `unit` into a part of one unit, whole units and a part of another. Any may be empty.
pub fn divide(span: &Span, unit: u64) -> [Span; 3] {
    let whole_start = span.start.next_multiple_of(unit).min(span.end);
    let whole_end = (span.end - span.end % unit).max(whole_start);
    [span.start..whole_start, whole_start..whole_end, whole_end..span.end]
}

/// Units of which only some bytes have arrived.
pub struct Fragments {
    unit: u64,
    /// By offset: the bytes, and how many of them are there.
    open: BTreeMap<u64, (Vec<u8>, usize)>,
}

impl Fragments {
    pub fn new(unit: u64) -> Self {
        Self { unit, open: BTreeMap::new() }
    }

    /// Adds bytes that lie within one unit and were not added before. Gives the unit and its offset once it is whole.
    pub fn add(&mut self, offset: u64, bytes: &[u8]) -> Option<(u64, Vec<u8>)> {
        let inside = (offset % self.unit) as usize;
        let start = offset - inside as u64;
        let (unit, count) = self.open.entry(start).or_insert_with(|| (vec![0; self.unit as usize], 0));
        unit[inside..inside + bytes.len()].copy_from_slice(bytes);
        *count += bytes.len();
        if *count < unit.len() {
            return None;
        }
        self.open.remove(&start).map(|(unit, _)| (start, unit))
    }

    /// Takes the units that are not whole, with zeros for what is missing.
    pub fn take_rest(&mut self) -> impl Iterator<Item = (u64, Vec<u8>)> + use<> {
        std::mem::take(&mut self.open).into_iter().map(|(start, (unit, _))| (start, unit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_in_any_order_come_back_as_whole_units() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..1000 {
            let (unit, length) = (random.u64(1..20), random.u64(1..200));
            let mut data: Vec<u8> = (0..length).map(|_| random.u8(1..)).collect();
            let mut cuts: Vec<u64> = (0..random.usize(0..30)).map(|_| random.u64(0..length)).collect();
            cuts.extend([0, length]);
            cuts.sort_unstable();
            let mut chunks: Vec<Span> = cuts.windows(2).map(|pair| pair[0]..pair[1]).collect();
            random.shuffle(&mut chunks);

            let bytes = |span: &Span| &data[span.start as usize..span.end as usize];
            let (mut fragments, mut writes) = (Fragments::new(unit), Vec::new());
            for [head, whole, tail] in chunks.iter().map(|chunk| divide(chunk, unit)) {
                writes.extend((!whole.is_empty()).then(|| (whole.start, bytes(&whole).to_vec())));
                for part in [head, tail].iter().filter(|part| !part.is_empty()) {
                    writes.extend(fragments.add(part.start, bytes(part)));
                }
            }
            writes.extend(fragments.take_rest());
            writes.sort();
            assert!(writes.iter().all(|(start, bytes)| start % unit == 0 && bytes.len() % unit as usize == 0));
            data.resize(length.next_multiple_of(unit) as usize, 0);
            assert_eq!(writes.into_iter().flat_map(|(_, bytes)| bytes).collect::<Vec<_>>(), data);
        }
    }
}
