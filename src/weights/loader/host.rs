//! Loads weights for the [`Interpreter`], so that a whole model can be checked natively.

use std::cell::RefCell;

use super::WeightLoader;
use crate::base::Result;
use crate::base::bytes::Bytes;
use crate::ops::Interpreter;
use crate::runtime::Tensor;
use crate::source::File;
use crate::weights::transform::TensorWriter;
use crate::weights::upload::Piece;

impl WeightLoader {
    /// Gives `host` the contents of the declared tensors, none of which may be packed. `read` gives a whole file.
    pub fn load_on_host(&self, host: &mut Interpreter, read: impl Fn(&File) -> Vec<u8>) -> Result<()> {
        let empty = |(tensor, _): &(Tensor, String)| RefCell::new(vec![0; tensor.byte_length() as usize]);
        let targets: Vec<_> = self.targets.iter().map(empty).collect();
        for (file, pieces) in &self.pieces {
            let file = read(file);
            for Piece { bytes, target, transform } in pieces {
                let stored = Bytes::Wasm(&file[bytes.start as usize..bytes.end as usize]);
                transform.apply(0, stored, &targets[*target])?;
            }
        }
        for ((tensor, _), bytes) in self.targets.iter().zip(targets) {
            host.store(tensor, 0, &tensor.dtype().decode(&bytes.borrow()).collect::<Vec<_>>());
        }
        Ok(())
    }
}

impl TensorWriter for RefCell<Vec<u8>> {
    fn write(&self, offset: u64, bytes: Bytes) -> Result<()> {
        let bytes = bytes.in_wasm();
        self.borrow_mut()[offset as usize..][..bytes.len()].copy_from_slice(&bytes);
        Ok(())
    }
}
