//! What the names of a repository's files tell: which GGUF file is meant, and what to load where nothing can be.

use serde_json::Value;

use super::address::is_gguf;
use crate::bail;
use crate::base::{Result, json};

/// How many choices a message names.
const MAX_NAMED: usize = 40;

#[derive(Default)]
pub struct Listing {
    pub paths: Vec<String>,
    /// The repository that this one was made from, where its card says.
    pub base_model: Option<String>,
}

impl Listing {
    /// Reads the hub's description of a model.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let model: Value = json::parse("the hub's list of files", bytes)?;
        let paths = model["siblings"].as_array().into_iter().flatten().filter_map(|file| file["rfilename"].as_str());
        let base = &model["cardData"]["base_model"];
        let base_model = base.as_str().or(base[0].as_str()).map(|name| format!("{name:.200}"));
        Ok(Self { paths: paths.map(Into::into).collect(), base_model })
    }

    /// The GGUF files that begin a language model, as far as their names tell.
    pub fn gguf_models(&self) -> Vec<&str> {
        let is_aside = |path: &str| is_projector(path) || path.to_ascii_lowercase().contains("imatrix.gguf");
        self.paths
            .iter()
            .map(String::as_str)
            .filter(|path| is_gguf(path) && !is_later_shard(path) && !is_aside(path))
            .collect()
    }

    /// The file that `id:variant` names.
    pub fn choose(&self, id: &str, variant: &str) -> Result<String> {
        let models = self.gguf_models();
        let mut matching: Vec<_> = models.iter().copied().filter(|path| has_variant(path, variant)).collect();
        // Unsloth publishes its own mix of some types beside the plain one.
        if matching.len() > 1 {
            matching.retain(|path| !has_variant(path, &format!("UD-{variant}")));
        }
        match matching[..] {
            [only] => Ok(only.into()),
            _ if models.is_empty() => {
                bail!(InvalidModel, "expected GGUF files in {id}, found none. Leave out ':{variant}'")
            }
            [] => bail!(InvalidModel, "expected a GGUF file of type {variant} in {id}, found {}", choices(id, &models)),
            _ => bail!(
                InvalidModel,
                "expected one GGUF file of type {variant} in {id}, found {}",
                choices(id, &matching)
            ),
        }
    }

    /// Of several `mmproj` files, the one whose name goes on longest as the model's does, and then one of 16 bits.
    pub fn choose_projector<'a>(paths: &'a [String], model: &str) -> Option<&'a String> {
        let letters = |path: &str| {
            let name = path.to_ascii_lowercase().replace("mmproj", "");
            name.into_bytes().into_iter().filter(u8::is_ascii_alphanumeric)
        };
        paths.iter().rev().max_by_key(|path| {
            let shared = letters(path).zip(letters(model)).take_while(|(own, other)| own == other).count();
            // A letter or two in common, as with `F32` beside a `Fine-tune`, tell nothing.
            (if shared > 3 { shared } else { 0 }, has_variant(path, "F16"), has_variant(path, "BF16"))
        })
    }

    /// What a repository without a config or safetensors has, and what to name in its place.
    pub fn advice(&self, id: &str) -> Option<String> {
        let has = |end: &str| self.paths.iter().any(|path| path.ends_with(end));
        let (models, base) = (self.gguf_models(), self.base_model.as_deref());
        let original = base.map_or("the original repository".into(), |base| format!("'{base}'"));
        let kind = if !models.is_empty() {
            return Some(format!("It has GGUF files; name one of them: {}", choices(id, &models)));
        } else if has("adapter_config.json") {
            return Some(format!("It has a LoRA; name {original}, and pass this one as `adapter`"));
        } else if has(".onnx") {
            "ONNX files"
        } else if has(".bin") || has(".pth") || has(".pt") {
            "PyTorch's .bin or .pt files"
        } else if has(".npz") || has("weights.00.safetensors") {
            "MLX files"
        } else if has(".safetensors") && !has("config.json") {
            return Some("Safetensors need the config and the tokenizer beside them; pass the whole folder".into());
        } else {
            return None;
        };
        Some(format!(
            "It has {kind}, which Holdfast does not read; name {original} or another with safetensors or GGUF files"
        ))
    }
}

/// Whether its name says that a file holds a GGUF model's vision tower.
pub fn is_projector(path: &str) -> bool {
    is_gguf(path) && path.to_ascii_lowercase().contains("mmproj")
}

/// Such as `model-00002-of-00003.gguf`.
pub fn is_later_shard(name: &str) -> bool {
    let number = name.rsplit_once("-of-").and_then(|(start, _)| start.rsplit('-').next()?.parse::<u32>().ok());
    number.is_some_and(|number| number > 1)
}

/// Whether `variant` is a whole word of `path`, in any case.
fn has_variant(path: &str, variant: &str) -> bool {
    let (path, variant) = (path.to_ascii_lowercase(), variant.to_ascii_lowercase());
    path.match_indices(&variant).any(|(at, _)| {
        let (before, after) = (&path[..at], &path[at + variant.len()..]);
        !before.ends_with(char::is_alphanumeric) && (after.is_empty() || after.starts_with(['.', '-', '/']))
    })
}

fn choices(id: &str, paths: &[&str]) -> String {
    let named: Vec<_> = paths.iter().take(MAX_NAMED).map(|path| format!("'{id}/{path:.200}'")).collect();
    named.join(", ") + if paths.len() > MAX_NAMED { " and more" } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_gets_its_own_projector_in_16_bits() {
        for (model, paths, expected) in [
            ("Fine-Q4_K_M.gguf", "mmproj-BF16.gguf mmproj-F16.gguf mmproj-F32.gguf", 1),
            ("m-4B-Q4_K_M.gguf", "mmproj-F32.gguf mmproj-BF16.gguf", 1),
            ("Qwen-4B-Q4_0.gguf", "mmproj-Qwen-2B-f16.gguf mmproj-Qwen-4B-f32.gguf Qwen-4B.mmproj-f16.gguf", 2),
            ("Smol-Q8_0.gguf", "mmproj-Smol-Q8_0.gguf mmproj-Smol-f16.gguf", 0),
        ] {
            let paths: Vec<String> = paths.split(' ').map(Into::into).collect();
            assert_eq!(Listing::choose_projector(&paths, model), Some(&paths[expected]));
        }
    }

    #[test]
    fn a_variant_names_one_model() {
        let paths = "m-BF16.gguf m.f16.gguf m-Q4_K_M.gguf m-UD-Q4_K_M.gguf m-UD-Q4_K_XL.gguf m-IQ4_XS.gguf \
            mmproj-F16.gguf Q8_0/m-Q8_0-00001-of-00002.gguf Q8_0/m-Q8_0-00002-of-00002.gguf \
            a-Q2_K.gguf b-Q2_K.gguf m-Q2_K_L.gguf";
        let listing = Listing { paths: paths.split(' ').map(Into::into).collect(), base_model: None };
        let cases = [
            ("F16", "m.f16.gguf"),
            ("q4_k_m", "m-Q4_K_M.gguf"),
            ("UD-Q4_K_M", "m-UD-Q4_K_M.gguf"),
            ("Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
            ("Q8_0", "Q8_0/m-Q8_0-00001-of-00002.gguf"),
        ];
        for (variant, path) in cases {
            assert_eq!(listing.choose("a/b", variant).unwrap(), path);
        }
        let message = |variant| listing.choose("a/b", variant).unwrap_err().message.clone();
        assert!(message("Q2_K").ends_with("found 'a/b/a-Q2_K.gguf', 'a/b/b-Q2_K.gguf'"));
        assert!(
            ["Q4_XS", "Q4_K"]
                .map(message)
                .iter()
                .all(|text| text.contains("'a/b/m-BF16.gguf'") && !text.contains("mmproj"))
        );
    }
}
