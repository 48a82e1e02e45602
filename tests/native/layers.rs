//! The crate's modules are the layers of `docs/architecture.md`.

use std::fs;
use std::path::Path;

/// From the bottom.
const LAYERS: [&str; 22] = [
    "base",
    "object",
    "tensor",
    "formats",
    "gpu",
    "cpu",
    "runtime",
    "ops",
    "backend",
    "source",
    "weights",
    "text",
    "media",
    "nn",
    "eager",
    "models",
    "serve",
    "vision",
    "language",
    "embedding",
    "image",
    "bindings",
];

/// The path and text of each Rust file of a layer.
fn sources(layer: &str) -> Vec<(String, String)> {
    let (mut pending, mut found) = (vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer)], Vec::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.push((path.display().to_string(), fs::read_to_string(path).unwrap()));
        }
    }
    assert!(!found.is_empty(), "{layer} is no module");
    found
}

#[test]
fn every_module_is_a_layer() {
    let modules =
        include_str!("../../src/lib.rs").lines().filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';'));
    assert_eq!(modules.filter(|module| !LAYERS.contains(module)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_layer_imports_only_from_those_below() {
    for (index, layer) in LAYERS.iter().enumerate() {
        for (path, text) in sources(layer) {
            let upward = LAYERS[index + 1..].iter().find(|above| text.contains(&format!("crate::{above}::")));
            assert_eq!(upward, None, "{path}");
        }
    }
}

#[test]
fn only_the_runtime_and_the_back_end_touch_a_device() {
    for layer in LAYERS.iter().filter(|layer| !["gpu", "cpu", "runtime", "backend"].contains(layer)) {
        for (path, text) in sources(layer) {
            let used = ["crate::gpu", "crate::cpu", "cpu_buffer", "living_buffer", "buffer()?", "GpuBuffer"]
                .into_iter()
                .find(|word| text.contains(word));
            assert_eq!(used, None, "{path}");
        }
    }
}
