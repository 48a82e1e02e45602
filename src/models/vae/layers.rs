//! The layers that the encoder and the decoder are lists of.

use super::config::VaeConfig;
use crate::base::Result;
use crate::nn::{Projection, WeightScope};
use crate::ops::{Activation, Attention, GroupNorm, HeadShape, Mask, Output, Picture, Program, Resample, Window};
use crate::weights::WeightLoader;

const NORM_EPS: f32 = 1e-6;

pub(super) enum VaeLayer {
    Conv(Conv),
    Residual { first: Conv, second: Box<Conv>, shortcut: Option<Box<Conv>> },
    Attention { norm: GroupNorm, qkv: Box<[Projection; 3]>, out: Projection },
}

pub(super) struct Conv {
    norm: Option<GroupNorm>,
    window: Window,
    filters: Projection,
}

impl Conv {
    fn forward(&self, program: &mut Program, x: &Picture, onto: Option<Picture>) -> Result<Picture> {
        let norm = self.norm.as_ref().map(|norm| program.group_norm(x, norm)).transpose()?;
        program.convolve(x, &Window { norm, ..self.window.clone() }, &self.filters.linear(), onto)
    }
}

impl VaeLayer {
    /// It may change `x` in place.
    pub fn forward(&self, program: &mut Program, x: Picture) -> Result<Picture> {
        match self {
            Self::Conv(conv) => conv.forward(program, &x, None),
            Self::Residual { first, second, shortcut } => {
                let inner = first.forward(program, &x, None)?;
                let x = shortcut.as_ref().map_or(Ok(x.clone()), |conv| conv.forward(program, &x, None))?;
                second.forward(program, &inner, Some(x))
            }
            Self::Attention { norm, qkv, out } => attend(program, &x, norm, qkv, out).map(|()| x),
        }
    }
}

/// Adds to `x` the attention of every pixel to every other, in one head.
fn attend(program: &mut Program, x: &Picture, norm: &GroupNorm, qkv: &[Projection; 3], out: &Projection) -> Result<()> {
    let (pixels, channels, [to_queries, to_keys, to_values]) = (x.pixels(), x.channels(), qkv);
    let window = Window { norm: Some(program.group_norm(x, norm)?), ..Window::default() };
    let (keys, values) = (program.scratch(pixels, channels)?, program.scratch(pixels, channels)?);
    let mut waiting = Vec::new();
    for (first, band) in x.bands() {
        for block in program.blocks(band.rows(), channels.into(), 2 * u64::from(pixels) * u64::from(channels)) {
            let (start, rows) = (first + block.start, block.len() as u32);
            let normed = program.patches(x, &window, start..start + rows)?;
            to_keys.forward(program, &normed, Output::Into(&keys.slice_rows(start, rows)?))?;
            to_values.forward(program, &normed, Output::Into(&values.slice_rows(start, rows)?))?;
            let queries = to_queries.forward(program, &normed, Output::New)?;
            waiting.push((queries, band.slice_rows(block.start, rows)?));
        }
    }
    let (shape, scale) = (HeadShape { heads: 1, kv_heads: 1, head_dim: channels }, (channels as f32).sqrt().recip());
    let attention = Attention { shape, keys, values, scale, mask: Mask::All };
    for (queries, rows) in waiting {
        let mixed = program.attention(&queries, &attention, Output::New)?;
        out.forward(program, &mixed, Output::Onto(&rows))?;
    }
    Ok(())
}

/// Declares layers in order, each taking the channels that the last one gave.
pub(super) struct Stack<'a> {
    config: &'a VaeConfig,
    scope: WeightScope<'a>,
    channels: u32,
    pub layers: Vec<VaeLayer>,
}

impl<'a> Stack<'a> {
    pub fn new(config: &'a VaeConfig, weights: &'a mut WeightLoader, channels: u32) -> Self {
        Self { config, scope: WeightScope::root(weights), channels, layers: Vec::new() }
    }

    pub fn conv(&mut self, name: &str, outputs: u32, radius: u32, resample: Resample) -> Result<()> {
        let conv =
            self.declare_conv(name, [self.channels, outputs], Window { radius, resample, ..Window::default() })?;
        self.push(VaeLayer::Conv(conv), outputs);
        Ok(())
    }

    pub fn residual(&mut self, name: &str, outputs: u32) -> Result<()> {
        let (inputs, activation) = (self.channels, self.config.activation);
        let mut half = |index: u32, inputs: u32| {
            self.normed_conv(
                &format!("{name}.norm{index}"),
                &format!("{name}.conv{index}"),
                [inputs, outputs],
                activation,
            )
        };
        let (first, second) = (half(1, inputs)?, Box::new(half(2, outputs)?));
        let shortcut = (inputs != outputs)
            .then(|| self.declare_conv(&format!("{name}.conv_shortcut"), [inputs, outputs], Window::default()));
        self.push(VaeLayer::Residual { first, second, shortcut: shortcut.transpose()?.map(Box::new) }, outputs);
        Ok(())
    }

    /// The block between the way down and the way up. `half` is `encoder` or `decoder`.
    pub fn middle(&mut self, half: &str) -> Result<()> {
        let channels = self.channels;
        self.residual(&format!("{half}.mid_block.resnets.0"), channels)?;
        if self.config.attention {
            let prefix = format!("{half}.mid_block.attentions.0");
            let norm = self.norm(&format!("{prefix}.group_norm"), channels)?;
            let mut scope = self.scope.within(&prefix);
            let mut linear = |name: &str| scope.linear((name, channels), channels, true);
            let (qkv, out) = (Box::new([linear("to_q")?, linear("to_k")?, linear("to_v")?]), linear("to_out.0")?);
            self.push(VaeLayer::Attention { norm, qkv, out }, channels);
        }
        self.residual(&format!("{half}.mid_block.resnets.1"), channels)
    }

    pub fn end(&mut self, half: &str, outputs: u32) -> Result<()> {
        let (norm, name) = (format!("{half}.conv_norm_out"), format!("{half}.conv_out"));
        let conv = self.normed_conv(&norm, &name, [self.channels, outputs], Activation::Silu)?;
        self.push(VaeLayer::Conv(conv), outputs);
        Ok(())
    }

    fn push(&mut self, layer: VaeLayer, outputs: u32) {
        self.layers.push(layer);
        self.channels = outputs;
    }

    fn normed_conv(&mut self, norm: &str, name: &str, channels: [u32; 2], activation: Activation) -> Result<Conv> {
        let conv = self.declare_conv(name, channels, Window { radius: 1, activation, ..Window::default() })?;
        Ok(Conv { norm: Some(self.norm(norm, channels[0])?), ..conv })
    }

    fn declare_conv(&mut self, name: &str, [inputs, outputs]: [u32; 2], window: Window) -> Result<Conv> {
        Ok(Conv { norm: None, filters: self.scope.convolution((name, outputs), &[inputs], window.side())?, window })
    }

    fn norm(&mut self, name: &str, channels: u32) -> Result<GroupNorm> {
        let mut vector = |kind: &str| self.scope.vector(&[(name, channels)], kind);
        Ok(GroupNorm { gain: vector("weight")?, shift: vector("bias")?, groups: self.config.groups, eps: NORM_EPS })
    }
}
