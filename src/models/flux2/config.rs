//! The sizes of a FLUX.2 transformer, read from diffusers' config.

use crate::base::Result;
use crate::base::fields::Fields;
use crate::nn::Rope;

const MAX_BLOCKS: u32 = 256;
const MAX_WIDTH: u32 = 1 << 16;
const MAX_HEAD_DIM: u32 = 1024;

/// A token's position: which picture, its row and column there, and its position in the text.
pub type TokenPosition = [u32; 4];

#[derive(Clone, Debug)]
pub struct TransformerConfig {
    /// Of a latent token.
    pub channels: u32,
    pub text_width: u32,
    pub time_width: u32,
    pub heads: u32,
    pub head_dim: u32,
    pub mlp_width: u32,
    pub double_blocks: u32,
    pub single_blocks: u32,
    pub eps: f32,
    /// The dimensions of a head that rotate with each axis of a [`TokenPosition`].
    axes: [u32; 4],
    theta: f64,
}

impl TransformerConfig {
    pub fn read(config: &Fields) -> Result<Self> {
        let (channels, head_dim) = (config.size("in_channels")?, config.size_to("attention_head_dim", MAX_HEAD_DIM)?);
        let heads = config.size_to("num_attention_heads", MAX_WIDTH / head_dim)?;
        if config.flag("guidance_embeds")? != Some(false) {
            return Err(config.unsupported("guidance_embeds", "false"));
        }
        for (key, only) in [("patch_size", 1), ("out_channels", channels)] {
            if config.optional_size(key)?.is_some_and(|size| size != only) {
                return Err(config.unsupported(key, &only.to_string()));
            }
        }
        let axes = (config.sizes("axes_dims_rope")?.and_then(|axes| <[u32; 4]>::try_from(axes).ok()))
            .filter(|axes| axes.iter().all(|axis| axis.is_multiple_of(2)) && axes.iter().sum::<u32>() == head_dim)
            .ok_or_else(|| config.invalid("axes_dims_rope", &format!("four even sizes that add up to {head_dim}")))?;
        let mlp_width = (f64::from(heads * head_dim) * config.non_negative("mlp_ratio")?.unwrap_or(3.0)) as u32;
        if !(1..=16 * MAX_WIDTH).contains(&mlp_width) {
            return Err(config.invalid("mlp_ratio", "above 0 and at most 16"));
        }
        Ok(Self {
            channels,
            text_width: config.size("joint_attention_dim")?,
            time_width: config.optional_size("timestep_guidance_channels")?.unwrap_or(256),
            heads,
            head_dim,
            mlp_width,
            double_blocks: config.size_to("num_layers", MAX_BLOCKS)?,
            single_blocks: config.size_to("num_single_layers", MAX_BLOCKS)?,
            eps: config.non_negative("eps")?.unwrap_or(1e-6) as f32,
            axes,
            theta: config.non_negative("rope_theta")?.unwrap_or(2000.0),
        })
    }

    pub fn width(&self) -> u32 {
        self.heads * self.head_dim
    }

    /// `[positions, head_dim]`: the cosine and the sine of each pair of dimensions.
    pub fn angles(&self, positions: &[TokenPosition]) -> Vec<f32> {
        // Each axis has a table of its own, from which the tokens take rows.
        let table = |axis: usize| -> Vec<f32> {
            let last = positions.iter().map(|token| token[axis]).max().unwrap_or(0);
            Rope::new(self.theta, self.axes[axis]).table(0..u64::from(last) + 1).collect()
        };
        let (tables, mut angles) = ([0, 1, 2, 3].map(table), Vec::new());
        for (axis, &position) in positions.iter().flat_map(|token| token.iter().enumerate()) {
            let width = self.axes[axis] as usize;
            angles.extend_from_slice(&tables[axis][position as usize * width..][..width]);
        }
        angles
    }

    /// `[time_width]`: the cosines, then the sines, that stand for a noise level.
    pub fn time_features(&self, sigma: f32) -> Vec<f32> {
        let half = self.time_width / 2;
        let angles = (0..half).map(|index| 1000.0 * sigma * (-10_000f32.ln() * index as f32 / half as f32).exp());
        angles.clone().map(f32::cos).chain(angles.map(f32::sin)).collect()
    }
}
