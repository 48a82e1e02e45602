//! Computes which tokens a grammar allows next.
//!
//! This is a wasm module of its own, so that only apps with structured output download it, and so that a schema that
//! makes llguidance panic, overflow its stack or run away takes down one instance and not the model.

mod guide;

use std::cell::RefCell;

use anyhow::{Context, Result};

use guide::{Guide, Vocabulary};

/// What checking one schema, or any later step with it, may spend: a few tenths of a second.
const FUEL: u64 = 3_000_000;

thread_local! {
    static VOCABULARY: RefCell<Option<Vocabulary>> = const { RefCell::new(None) };
    /// Each with its name. There are about as many as a model has running sequences.
    static GUIDES: RefCell<Vec<(u32, Guide)>> = const { RefCell::new(Vec::new()) };
}

/// Takes a grammar in Lark, and fails unless it compiles and allows some text. It needs no vocabulary.
#[unsafe(no_mangle)]
pub extern "C" fn check() -> bool {
    command(FUEL, |input| Vocabulary::check(str::from_utf8(input)?).map(|()| Vec::new()))
}

/// Takes each token's bytes in order of id, each followed by 0xFF. The last token stands for the end of the text.
#[unsafe(no_mangle)]
pub extern "C" fn vocabulary() -> bool {
    command(u64::MAX, |input| {
        let tokens = input.strip_suffix(&[0xff]).context("the vocabulary is cut short")?;
        VOCABULARY.set(Some(Vocabulary::new(&tokens.split(|byte| *byte == 0xff).map(Vec::from).collect::<Vec<_>>())?));
        Ok(Vec::new())
    })
}

/// Takes a JSON list of grammars in Lark, and starts a text that must fit one of them. For this command and the next
/// five, the input begins with four bytes that name the text.
#[unsafe(no_mangle)]
pub extern "C" fn begin() -> bool {
    with_id(|id, input| {
        let grammars = serde_json::from_slice(input)?;
        let guide =
            VOCABULARY.with_borrow(|vocabulary| vocabulary.as_ref().context("no vocabulary")?.begin(grammars))?;
        GUIDES.with_borrow_mut(|guides| guides.push((id, guide)));
        Ok(Vec::new())
    })
}

/// Takes a second name in four bytes, and gives it to a copy of the text.
#[unsafe(no_mangle)]
pub extern "C" fn fork() -> bool {
    with_id(|id, input| {
        let copy = (u32::from_le_bytes(input.try_into()?), named(id, |guide| Ok(guide.clone()))?);
        GUIDES.with_borrow_mut(|guides| guides.push(copy));
        Ok(Vec::new())
    })
}

/// Forgets a text.
#[unsafe(no_mangle)]
pub extern "C" fn end() -> bool {
    with_id(|id, _| {
        GUIDES.with_borrow_mut(|guides| guides.retain(|(name, _)| *name != id));
        Ok(Vec::new())
    })
}

/// Gives the bytes that have to come next.
#[unsafe(no_mangle)]
pub extern "C" fn forced() -> bool {
    with_guide(|guide, _| Ok(guide.forced()))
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
    with_id(|id, input| named(id, |guide| action(guide, input)))
}

fn named<T>(id: u32, action: impl FnOnce(&mut Guide) -> Result<T>) -> Result<T> {
    GUIDES.with_borrow_mut(|guides| {
        action(&mut guides.iter_mut().find(|(name, _)| *name == id).context("no such text")?.1)
    })
}

fn with_id(action: impl FnOnce(u32, &[u8]) -> Result<Vec<u8>>) -> bool {
    // More than `check` has, since a request may join many schemas.
    command(4 * FUEL, |input| {
        let (id, rest) = input.split_first_chunk().context("no text is named")?;
        action(u32::from_le_bytes(*id), rest)
    })
}

fn command(fuel: u64, action: impl FnOnce(&[u8]) -> Result<Vec<u8>>) -> bool {
    holdfast_protocol::command(fuel, |input| action(&input))
}
