//! Checks the primitive arguments of the runtime's methods, which plain JavaScript may get wrong.

use js_sys::Array;
use wasm_bindgen::prelude::*;

use crate::base::Result;
use crate::base::fields::wrong;
use crate::base::js_host::string_within;
use crate::object::Ticket;

/// 2^63. Converting a number of this size or more to `i64` would cut it.
const I64_LIMIT: f64 = 9_223_372_036_854_775_808.0;
const MAX_STRING_UNITS: u32 = 1 << 26;

pub fn ticket(number: f64) -> Ticket {
    // Processors convert signed integers faster.
    Ticket(number as i64 as u64)
}

pub fn ticket_number(ticket: Ticket) -> f64 {
    ticket.0 as i64 as f64
}

pub fn string(name: &str, value: &JsValue) -> Result<String> {
    match string_within(value, MAX_STRING_UNITS) {
        None if value.is_string() => Err(wrong(name, &format!("at most {MAX_STRING_UNITS} characters"), value.clone())),
        text => text.ok_or_else(|| wrong(name, "a string", value.clone())),
    }
}

pub fn exact_integer(number: f64) -> Option<i64> {
    let integer = number as i64;
    (integer as f64 == number && number < I64_LIMIT).then_some(integer)
}

pub fn as_integer<T: TryFrom<i64>>(value: &JsValue) -> Option<T> {
    exact_integer(value.as_f64()?)?.try_into().ok()
}

pub fn integer<T: TryFrom<i64>>(name: &str, expected: &str, value: &JsValue) -> Result<T> {
    as_integer(value).ok_or_else(|| wrong(name, expected, value.clone()))
}

/// The items of an array that `src/js` has copied, so that reading it runs none of the app's code.
pub fn integers<T: TryFrom<i64>>(name: &str, expected: &str, items: &Array) -> Result<Vec<T>> {
    items.iter().enumerate().map(|(index, item)| integer(&format!("{name}[{index}]"), expected, &item)).collect()
}

pub fn extents(name: &str, shape: &Array) -> Result<Vec<u32>> {
    integers(name, "an integer from 0 to 2^32 - 1", shape)
}
