//! Copies and activations.

use std::f64::consts::{PI, TAU};

use super::interpreter::Interpreter;
use super::program::{Destination, Output, Program};
use super::view::View;
use super::{Activation, Op};
use crate::base::Result;

/// `activation(x) * scale`.
pub struct MapOp {
    pub x: View,
    pub activation: Activation,
    pub scale: f32,
    pub result: Destination,
}

impl Program {
    pub fn map(&mut self, x: &View, activation: Activation, scale: f32, output: Output) -> Result<View> {
        x.expect_floats("map", "x", x.shape())?;
        self.push_to("map", output, x.shape(), |result| Op::Map(MapOp { x: x.clone(), activation, scale, result }))
    }

    pub fn copy(&mut self, x: &View, output: Output) -> Result<View> {
        self.map(x, Activation::Identity, 1.0, output)
    }
}

impl MapOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        let map =
            |row: Vec<f64>| row.into_iter().map(|x| activate(self.activation, x) * f64::from(self.scale)).collect();
        host.deliver(&self.result, host.read(&self.x).into_iter().map(map).collect());
    }
}

pub(super) fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Identity => x,
        Activation::Silu => x * sigmoid(x),
        Activation::Gelu => x * normal_cdf(x),
        Activation::GeluTanh => x / 2.0 * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044_715 * x.powi(3))).tanh()),
        Activation::Relu => x.max(0.0),
        Activation::Scale(factor) => f64::from(factor) * x,
        Activation::SoftCap(cap) => f64::from(cap) * (x / f64::from(cap)).tanh(),
    }
}

pub(super) fn sigmoid(x: f64) -> f64 {
    (1.0 + (-x).exp()).recip()
}

/// The standard normal distribution function, as 1/2 + density(x) · (x + x³/3 + x⁵/(3·5) + …).
fn normal_cdf(x: f64) -> f64 {
    // Further out it is 0 or 1 to the precision of an f64.
    if x.abs() > 9.0 {
        return f64::from(x > 0.0);
    }
    let terms = (1..200).scan(x, |term, n| Some(std::mem::replace(term, *term * x * x / f64::from(2 * n + 1))));
    0.5 + terms.sum::<f64>() * (-x * x / 2.0).exp() / TAU.sqrt()
}
