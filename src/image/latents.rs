//! Between the autoencoder's latents and the transformer's tokens, each of which is a normalised 2 x 2 patch.

use crate::media::Size;

pub struct Patching {
    /// The mean and the deviation of each channel of a token.
    statistics: Vec<(f32, f32)>,
}

impl Patching {
    /// `statistics` holds the means, then the variances.
    pub fn new(statistics: &[f32], eps: f32) -> Self {
        let (means, variances) = statistics.split_at(statistics.len() / 2);
        Self {
            statistics: means.iter().zip(variances).map(|(&mean, variance)| (mean, (variance + eps).sqrt())).collect(),
        }
    }

    /// `latents [2 * height, 2 * width, channels]` to `[height, width, 4 * channels]`.
    pub fn to_tokens(&self, latents: &[f32], grid: Size) -> Vec<f32> {
        self.places(grid).map(|(place, (mean, deviation))| (latents[place] - mean) / deviation).collect()
    }

    pub fn to_latents(&self, tokens: &[f32], grid: Size) -> Vec<f32> {
        let mut latents = vec![0.0; tokens.len()];
        for (value, (place, (mean, deviation))) in tokens.iter().zip(self.places(grid)) {
            latents[place] = value * deviation + mean;
        }
        latents
    }

    /// For each number of the tokens in order, its place among the latents and its statistics.
    fn places(&self, grid: Size) -> impl Iterator<Item = (usize, (f32, f32))> {
        let (width, channels) = (grid.width as usize, self.statistics.len() / 4);
        (0..grid.area() as usize).flat_map(move |token| {
            self.statistics.iter().enumerate().map(move |(index, &statistics)| {
                let (y, x) = (token / width * 2 + index / 2 % 2, token % width * 2 + index % 2);
                ((y * 2 * width + x) * channels + index / 4, statistics)
            })
        })
    }
}

/// `[channels, tokens]` to `[tokens, channels]`.
pub fn channels_last(planes: &[f32], tokens: usize) -> Vec<f32> {
    (0..tokens).flat_map(|token| planes.iter().skip(token).step_by(tokens)).copied().collect()
}
