//! Computes which tokens a grammar allows next.
//!
//! This is a wasm module of its own, so that only apps with structured output download it, and so that a schema that
//! makes llguidance panic, overflow its stack or run away takes down one instance and not the model.

mod guide;

use std::cell::RefCell;

use anyhow::{Context, Result};

use guide::Guide;

/// What checking one schema, or any later step with it, may spend: a few tenths of a second.
const FUEL: u64 = 3_000_000;

thread_local! {
    static GUIDE: RefCell<Option<Guide>> = const { RefCell::new(None) };
}

/// Takes a grammar in Lark, and fails unless it compiles and allows some text. It needs no vocabulary.
#[unsafe(no_mangle)]
pub extern "C" fn check() -> bool {
    command(FUEL, |input| Guide::check(str::from_utf8(input)?).map(|()| Vec::new()))
}

/// Takes each token's bytes in order of id, each followed by 0xFF. The last token stands for the end of the text.
#[unsafe(no_mangle)]
pub extern "C" fn vocabulary() -> bool {
    command(u64::MAX, |input| {
        let tokens = input.strip_suffix(&[0xff]).context("the vocabulary is cut short")?;
        GUIDE.set(Some(Guide::new(&tokens.split(|byte| *byte == 0xff).map(Vec::from).collect::<Vec<_>>())?));
        Ok(Vec::new())
    })
}

/// Takes a JSON list of grammars in Lark, and starts a text that must fit one of them.
#[unsafe(no_mangle)]
pub extern "C" fn begin() -> bool {
    with_guide(|guide, input| guide.begin(serde_json::from_slice(input)?).map(|()| Vec::new()))
}

/// Gives a bit for each token, set if the token may come next.
#[unsafe(no_mangle)]
pub extern "C" fn mask() -> bool {
    with_guide(|guide, _| Ok(guide.mask()?.iter().flat_map(|word| word.to_le_bytes()).collect()))
}

/// Takes a token's id in four bytes, and gives one byte: whether the text is now complete.
#[unsafe(no_mangle)]
pub extern "C" fn accept() -> bool {
    with_guide(|guide, input| Ok(vec![guide.accept(u32::from_le_bytes(input.try_into()?))?.into()]))
}

/// llguidance reads the clock only for its statistics.
#[unsafe(no_mangle)]
extern "C" fn now() -> f64 {
    0.0
}

fn with_guide(action: impl FnOnce(&mut Guide, &[u8]) -> Result<Vec<u8>>) -> bool {
    // More than `check` has, since a request may join many schemas.
    command(4 * FUEL, |input| GUIDE.with_borrow_mut(|guide| action(guide.as_mut().context("no vocabulary")?, input)))
}

fn command(fuel: u64, action: impl FnOnce(&[u8]) -> Result<Vec<u8>>) -> bool {
    holdfast_protocol::command(fuel, |input| action(&input))
}
