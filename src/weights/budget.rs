//! Measures a model from its headers, and says what would make it fit.

use super::loader::WeightLoader;
use super::packer::Quantize;
use crate::bail;
use crate::base::Result;
use crate::runtime::{Runtime, RuntimeOptions};
use crate::source::TensorIndex;

/// The loader after `declare` has named a model's weights. It needs no device, and cannot load.
pub fn measure(
    tensors: &TensorIndex,
    quantize: Option<Quantize>,
    declare: &impl Fn(&mut WeightLoader) -> Result<()>,
) -> Result<WeightLoader> {
    let mut weights =
        WeightLoader::with_part_limit(&Runtime::new(RuntimeOptions::default()), tensors, u64::MAX).quantizing(quantize);
    declare(&mut weights)?;
    Ok(weights)
}

/// Refuses a model whose weights and `other_bytes` exceed the runtime's budget, naming the first setting that fits.
pub fn check(
    runtime: &Runtime,
    tensors: &TensorIndex,
    quantize: Option<Quantize>,
    other_bytes: u64,
    declare: &impl Fn(&mut WeightLoader) -> Result<()>,
) -> Result<()> {
    if runtime.ledger().budget().is_none() {
        return Ok(());
    }
    let available = runtime.ledger().available();
    let need =
        |quantize| measure(tensors, quantize, declare).map(|weights| weights.peak_bytes().saturating_add(other_bytes));
    let needed = need(quantize)?;
    if needed <= available {
        return Ok(());
    }
    let mut settings =
        Quantize::ALL.into_iter().filter_map(|setting| Some((setting.name(), need(Some(setting)).ok()?)));
    let advice = match settings.clone().find(|(_, bytes)| *bytes <= available) {
        Some((name, bytes)) => format!("With quantize: '{name}' it needs {}, which fits", size(bytes)),
        None => format!(
            "No quantize setting fits: the least is {}",
            size(settings.next_back().map_or(needed, |(_, bytes)| bytes))
        ),
    };
    let [memory, limit] = runtime.ledger().names();
    bail!(
        OutOfMemory,
        "the model needs at least {} of {memory}, but {} of {limit} are left. {advice}",
        size(needed),
        size(available)
    )
}

fn size(bytes: u64) -> String {
    format!("{bytes} bytes ({:.1} MB)", bytes as f64 / 1e6)
}
