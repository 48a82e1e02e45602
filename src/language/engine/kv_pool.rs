//! The memory behind the pages of keys and values, in f16.

use super::scheduler::{StateGroup, StateKind};
use crate::backend::{Commands, Executor};
use crate::base::Result;
use crate::error;
use crate::models::decoder::{AttentionSpec, DecoderConfig};
use crate::ops::{PAGE_TOKENS, View};
use crate::runtime::{Runtime, Tensor};
use crate::tensor::DType;

/// A pool is copied in this many parts, each freed before the next is allocated.
const GROWTH_PARTS: usize = 4;

/// The keys and the values of the layers that have the same window.
pub struct KvPool {
    pub window: Option<u32>,
    /// The index and the width of each of those layers.
    layers: Vec<(usize, u32)>,
    /// Each layer's keys, then its values: `[pages * PAGE_TOKENS, width]`.
    tensors: Vec<Option<Tensor>>,
}

impl KvPool {
    /// The pools of a model, all empty. A window that holds the whole context counts as none.
    pub fn of(config: &DecoderConfig, context_length: u32) -> Vec<Self> {
        let mut pools: Vec<Self> = Vec::new();
        for (index, AttentionSpec { window, heads, .. }) in config.attentions().enumerate() {
            let window = window.filter(|&window| window < context_length);
            let place = pools.iter().position(|pool| pool.window == window).unwrap_or(pools.len());
            if place == pools.len() {
                pools.push(Self { window, layers: Vec::new(), tensors: Vec::new() });
            }
            pools[place].layers.push((index, heads.kv_cols()));
            pools[place].tensors.extend([None, None]);
        }
        pools
    }

    /// The bytes of the keys and values of `tokens`, in all layers.
    pub fn bytes(config: &DecoderConfig, tokens: u32) -> u64 {
        let widths = config.attentions().map(|attention| u64::from(attention.heads.kv_cols()));
        2 * DType::F16.size() * widths.sum::<u64>() * u64::from(tokens)
    }

    pub fn widest(&self) -> u32 {
        self.layers.iter().map(|&(_, width)| width).fold(1, u32::max)
    }

    pub fn describe(&self, max_tensor_bytes: u64) -> StateGroup {
        StateGroup {
            kind: StateKind::Keys { window: self.window },
            page_bytes: self.layers.iter().map(|&(_, width)| 2 * page_bytes(width)).sum(),
            max_pages: (max_tensor_bytes.min(u32::MAX.into()) / page_bytes(self.widest())) as u32,
        }
    }

    /// Each layer's index, keys and values.
    pub fn layers(&self) -> impl Iterator<Item = Result<(usize, View, View)>> {
        let view = |tensor: &Option<Tensor>| View::of(tensor.as_ref().ok_or_else(|| error!(Internal, "no KV cache"))?);
        let layers = self.layers.iter().zip(self.tensors.as_chunks().0);
        layers.map(move |(&(index, _), [keys, values])| Ok((index, view(keys)?, view(values)?)))
    }

    /// Gives it tensors with no memory, which is enough to compile a program.
    pub fn declare(&mut self, runtime: &Runtime, pages: u32) -> Result<()> {
        let declared = (0..self.tensors.len()).map(|index| self.tensor(runtime, index, pages).map(Some));
        self.tensors = declared.collect::<Result<_>>()?;
        Ok(())
    }

    fn tensor(&self, runtime: &Runtime, index: usize, pages: u32) -> Result<Tensor> {
        runtime.deferred(&[pages * PAGE_TOKENS, self.layers[index / 2].1], DType::F16)
    }

    pub fn clear(&mut self) {
        self.tensors.fill(None);
    }

    /// Replaces the tensors with ones of `pages`, and copies the first `kept` pages. No plan may hold the old ones.
    pub async fn resize(&mut self, runtime: &Runtime, executor: &Executor, pages: u32, kept: u32) -> Result<()> {
        if kept == 0 {
            self.clear();
        }
        let purpose = format!("a KV cache of {} tokens", pages * PAGE_TOKENS);
        let count = self.tensors.len();
        let each = count.div_ceil(if kept == 0 { 1 } else { GROWTH_PARTS });
        for first in (0..count).step_by(each) {
            let part = first..count.min(first + each);
            let new = part.clone().map(|index| self.tensor(runtime, index, pages)).collect::<Result<Vec<_>>>()?;
            executor.allocate(&new.iter().map(|tensor| (tensor, purpose.as_str())).collect::<Vec<_>>()).await?;
            if kept > 0 {
                let mut commands = executor.commands()?;
                for (old, new) in self.tensors[part.clone()].iter().flatten().zip(&new) {
                    commands.copy((old, 0), (new, 0), u64::from(kept) * page_bytes(new.shape()[1]))?;
                }
                futures::try_join!(commands.submit(), executor.idle())?;
            }
            self.tensors.splice(part, new.into_iter().map(Some));
        }
        Ok(())
    }

    /// The copy goes through `staging`, since WebGPU does not copy within a buffer.
    pub fn copy_page(&self, commands: &mut Commands, staging: &Tensor, from: u32, to: u32) -> Result<()> {
        for tensor in self.tensors.iter().flatten() {
            let bytes = page_bytes(tensor.shape()[1]);
            commands.copy((tensor, u64::from(from) * bytes), (staging, 0), bytes)?;
            commands.copy((staging, 0), (tensor, u64::from(to) * bytes), bytes)?;
        }
        Ok(())
    }
}

/// Of one layer's keys, or its values.
fn page_bytes(width: u32) -> u64 {
    DType::F16.size() * u64::from(PAGE_TOKENS) * u64::from(width)
}
