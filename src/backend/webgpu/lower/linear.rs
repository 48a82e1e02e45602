//! A linear layer as its norm, a matmul for each part of its weight, and the epilogue that they share.

use super::Lowered;
use super::integer::Rounding;
use super::matmul::Matmul;
use crate::backend::webgpu::launch::Launch;
use crate::base::Result;
use crate::ensure;
use crate::ops::{Linear, LinearOp, MAX_STEP_ROWS, MatrixPart, Norm, NormOp, Precision, View};

impl Lowered {
    pub(super) fn linear(&mut self, LinearOp { x, linear, precision, result }: &LinearOp) -> Result<()> {
        let epilogue = (Launch::default().flag("TO_HEADS", false).activation(linear.activation))
            .optional("SCALED", linear.scales.as_ref(), |launch, scales| launch.by_row("scales", scales))
            .result(result);
        self.matmuls(x, linear, *precision, epilogue, true)
    }

    /// Multiplies `x` by each part of the weight. `epilogue` binds where the sums go, and `has_room` says that it leaves
    /// a binding for a second part.
    ///
    /// The kernels that read whole rows of `x` apply a plain RMS norm on the way. The tiled ones see only some columns
    /// at a time, so for them the norm is a launch of its own.
    pub(super) fn matmuls(
        &mut self,
        x: &View,
        linear: &Linear,
        precision: Precision,
        epilogue: Launch,
        has_room: bool,
    ) -> Result<()> {
        let (weight, rows) = (&linear.weight, x.rows());
        let is_allowed = precision != Precision::AsOneRow || rows <= MAX_STEP_ROWS;
        ensure!(is_allowed, Internal, "expected a step of at most {MAX_STEP_ROWS} rows, found {rows}");
        let tiled = rows > 1 && precision != Precision::AsOneRow && !self.capabilities.software;
        let fused = linear.norm.as_ref().filter(|_| !tiled).and_then(|norm| Some((plain_gain(norm)?, norm.eps)));
        let x = match &linear.norm {
            Some(norm) if fused.is_none() => &self.normed(x, norm)?,
            _ => x,
        };
        let epilogue = epilogue
            .flag("GATED", weight.gated)
            .optional("BIAS", linear.bias.as_ref(), |launch, bias| launch.by_row("bias", bias))
            .param("rows", rows)
            .param("outputs", weight.outputs());

        let mut inputs = Rounding { x, norm: fused, rounded: None };
        let split_as = if let Precision::AsInChunk(chunk) = precision { chunk } else { rows };
        let has_integers = self.capabilities.integer_dots;
        let in_integers = |part: &MatrixPart| has_integers && precision.allows_integers(part);
        let mut parts = weight.placed_parts().peekable();
        while let Some((first, part)) = parts.next() {
            // A team of a matvec has four rows, which must be of one part.
            let takes_second = has_room && !tiled && !weight.gated && in_integers(part) && part.rows.is_multiple_of(4);
            let second = parts.next_if(|(_, next)| takes_second && next.format != part.format && in_integers(next));
            let mut matmul =
                Matmul { x, weight, part, second: second.map(|(_, part)| part), epilogue: Launch::default() };
            matmul.epilogue = epilogue.clone().param("first", first).param("weight_rows", matmul.size()[1]);
            let on_matrices = precision != Precision::F32 && self.suits_subgroup_matrices(&matmul);
            match (tiled, in_integers(part)) {
                (false, false) => self.row_by_row(&matmul, fused),
                (false, true) => self.integer_matvec(&matmul, &mut inputs)?,
                _ if on_matrices => self.on_subgroup_matrices(&matmul)?,
                (true, false) => self.tiled(&matmul, split_as)?,
                (true, true) => self.integer_tiled(&matmul, &mut inputs, split_as)?,
            }
        }
        Ok(())
    }

    pub(super) fn normed(&mut self, x: &View, norm: &Norm) -> Result<View> {
        let normed = self.temporary(x.shape())?;
        self.norm(&NormOp { x: x.clone(), norm: norm.clone(), result: normed.clone().into(), factor: None });
        Ok(normed)
    }
}

/// The gain of an RMS norm that has nothing else to it.
fn plain_gain(norm: &Norm) -> Option<&View> {
    norm.gain.as_ref().filter(|_| !norm.centred && norm.shift.is_none() && norm.gain_base == 0.0)
}
