//! How a host calls a sandbox.
//!
//! The host writes a command's input where [`input`] points, calls the command, and reads [`output`]. A command
//! returns whether it succeeded; if not, its output is the reason. After a trap the instance must be thrown away.

mod fuel;

use std::cell::RefCell;

thread_local! {
    /// A command's input, and then its output.
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Makes room for a command's input.
#[unsafe(no_mangle)]
pub extern "C" fn input(length: usize) -> *mut u8 {
    BUFFER.take();
    BUFFER.set(vec![0; length]);
    output()
}

#[unsafe(no_mangle)]
pub extern "C" fn output() -> *mut u8 {
    BUFFER.with_borrow_mut(Vec::as_mut_ptr)
}

#[unsafe(no_mangle)]
pub extern "C" fn output_length() -> usize {
    BUFFER.with_borrow(Vec::len)
}

/// The body of a command, which traps if `action` spends more than `fuel`.
pub fn command<E: ToString>(fuel: u64, action: impl FnOnce(Vec<u8>) -> Result<Vec<u8>, E>) -> bool {
    let result = fuel::limit(fuel, || action(BUFFER.take()));
    let succeeded = result.is_ok();
    BUFFER.set(result.unwrap_or_else(|error| error.to_string().into_bytes()));
    succeeded
}
