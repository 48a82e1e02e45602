//! The sizes that transformers' processors give a picture, with their floating-point steps.

use crate::base::Result;
use crate::base::fields::Fields;
use crate::ensure;
use crate::media::Size;

const MAX_EDGE: u32 = 4096;
/// Qwen's published processors allow four times as many. Attention's cost grows with their square.
pub const MAX_WHOLE_PATCHES: u32 = 1 << 14;
const MAX_ASPECT_RATIO: u32 = 200;

/// `Idefics3Processor` stretches a picture to a grid of square tiles, and adds the whole as one more tile.
pub(super) struct InTiles {
    /// Of a tile.
    pub side: u32,
    /// What a picture's longer side becomes, be that more or less than it was.
    longest_edge: u32,
    splits: bool,
}

impl InTiles {
    pub fn read(settings: &Fields, side: u32) -> Result<Self> {
        let edge = |key, usual, most| {
            Result::Ok(settings.section_or_empty(key)?.count("longest_edge", 1..=most)?.unwrap_or(usual))
        };
        if edge("max_image_size", 364, MAX_EDGE)? != side {
            return Err(settings.unsupported("max_image_size", &format!("the tower's {side} pixels")));
        }
        // The tiles of one picture are bounded, as its tokens are counted only after they are listed.
        let most = MAX_EDGE.min(16 * side);
        let longest_edge = edge("size", most.min(1456), most)?;
        Ok(Self { side, longest_edge, splits: settings.flag("do_image_splitting")? != Some(false) })
    }

    /// The longer side becomes `longest_edge`, and the shorter an even number.
    pub fn first_size(&self, size: Size) -> Size {
        with_longer_side(size, self.longest_edge, |shorter| shorter.next_multiple_of(2).clamp(1, MAX_EDGE))
    }

    /// It is 1 x 1 if there is only the whole.
    pub fn grid(&self, size: Size) -> Size {
        let first = self.first_size(size);
        let longer = first.width.max(first.height).next_multiple_of(self.side);
        let stretched = with_longer_side(first, longer, |shorter| shorter.max(1));
        stretched.map(|pixels| if self.splits { pixels.div_ceil(self.side) } else { 1 })
    }
}

/// Keeps the aspect ratio, and then `adjust`s the shorter side.
fn with_longer_side(Size { width, height }: Size, longer: u32, adjust: fn(u32) -> u32) -> Size {
    let ratio = f64::from(width) / f64::from(height);
    match width >= height {
        true => Size { width: longer, height: adjust((f64::from(longer) / ratio) as u32) },
        false => Size { width: adjust((f64::from(longer) * ratio) as u32), height: longer },
    }
}

/// `Qwen2VLImageProcessor` keeps a picture whole, at the nearest size of whole tokens within two bounds on its pixels.
pub(super) struct Whole {
    token_side: u32,
    min_pixels: u32,
    max_pixels: u32,
}

impl Whole {
    pub fn read(settings: &Fields, patch: u32, merge: u32) -> Result<Self> {
        let bound = |older, newer, usual: u32| {
            let stated = settings
                .count(older, 1..=u32::MAX)?
                .or(settings.section_or_empty("size")?.count(newer, 1..=u32::MAX)?);
            Result::Ok(stated.unwrap_or(usual).min(MAX_WHOLE_PATCHES * patch.pow(2)))
        };
        let max_pixels = bound("max_pixels", "longest_edge", 28 * 28 * 1280)?;
        let min_pixels = bound("min_pixels", "shortest_edge", 56 * 56)?.min(max_pixels);
        Ok(Self { token_side: patch * merge, min_pixels, max_pixels })
    }

    /// The grid of a picture's tokens.
    pub fn tokens(&self, size: Size) -> Result<Size> {
        ensure!(
            size.width.max(size.height) <= MAX_ASPECT_RATIO * size.width.min(size.height),
            InvalidArgument,
            "expected a picture at most {MAX_ASPECT_RATIO} times as long as it is broad, found {size}"
        );
        let [side, least, most, area] = [self.token_side, self.min_pixels, self.max_pixels, size.area()].map(f64::from);
        let nearest = size.map(|pixels| (f64::from(pixels) / side).round_ties_even() as u32);
        Ok(match f64::from(nearest.area()) * side * side {
            pixels if pixels > most => size.map(|own| ((f64::from(own) / (area / most).sqrt() / side) as u32).max(1)),
            pixels if pixels < least => size.map(|own| (f64::from(own) * (least / area).sqrt() / side).ceil() as u32),
            _ => nearest,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_picture_gets_the_size_that_smart_resize_gives() {
        let settings = serde_json::json!({ "size": { "shortest_edge": 65536, "longest_edge": 16777216 } });
        let whole = Whole::read(&Fields::of_file("a test", &settings), 16, 2).unwrap();
        // From transformers, with `max_pixels` of 4,194,304. The second rounds its halves to even numbers.
        let cases = [
            ([640, 480], [20, 15]),
            ([336, 368], [10, 12]),
            ([37, 23], [11, 7]),
            ([4032, 3024], [73, 55]),
            ([16382, 3628], [135, 30]),
            ([200, 1], [114, 1]),
        ];
        for (pixels, tokens) in cases {
            let [pixels, tokens] = [pixels, tokens].map(|[width, height]| Size { width, height });
            assert_eq!(whole.tokens(pixels).unwrap(), tokens);
        }
        assert!(whole.tokens(Size { width: 201, height: 1 }).unwrap_err().message.contains("200 times"));
    }
}
