//! Decompresses the package's other wasm modules, which ship as xz files. Browsers have no decoder for that format.
//!
//! An instance reads one file, piece by piece as it arrives. `src/js/wasm-file.ts` is the other side.

use std::cell::RefCell;

use lzma_rust2::{Action, Status, XzStream};

thread_local! {
    static STREAM: RefCell<XzStream> = RefCell::new(XzStream::new(false));
}

/// Takes the file's next piece, and gives the bytes that are ready.
#[unsafe(no_mangle)]
pub extern "C" fn feed() -> bool {
    holdfast_protocol::command(u64::MAX, |piece| decompress(&piece, Action::Run))
}

/// Gives the last bytes. It fails if the file has ended early.
#[unsafe(no_mangle)]
pub extern "C" fn finish() -> bool {
    holdfast_protocol::command(u64::MAX, |_| decompress(&[], Action::Finish))
}

fn decompress(mut input: &[u8], action: Action) -> Result<Vec<u8>, String> {
    let (mut output, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
    loop {
        let step = STREAM
            .with_borrow_mut(|stream| stream.process(input, &mut buffer, action))
            .map_err(|cause| format!("expected a whole xz file, found {cause:?}"))?;
        output.extend_from_slice(&buffer[..step.bytes_produced]);
        input = &input[step.bytes_consumed..];
        if step.status == Status::StreamEnd || step.bytes_consumed + step.bytes_produced == 0 {
            return Ok(output);
        }
    }
}
