//! The module's memory by address. Nothing else here loads or stores through a raw pointer.
//!
//! The compiler cannot check these accesses. They rest on the main crate, which has checked each op's shapes against
//! its tensors, and on the tasks of a stage writing apart from one another. Wasm confines a mistake to this module.

use core::arch::wasm32::{v128, v128_load32_splat};
use std::ops::Add;

use bytemuck::Pod;

#[derive(Clone, Copy)]
pub struct Address(*mut u8);

impl From<u32> for Address {
    fn from(address: u32) -> Self {
        Self(address as *mut u8)
    }
}

impl Add<usize> for Address {
    type Output = Self;

    #[inline(always)]
    fn add(self, bytes: usize) -> Self {
        // SAFETY: the result lies in the same allocation. That promise lets a load take the offset as a constant.
        Self(unsafe { self.0.add(bytes) })
    }
}

impl Address {
    pub fn of<T>(values: &mut [T]) -> Self {
        Self(values.as_mut_ptr().cast())
    }

    pub fn number(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    pub fn load<T: Pod>(self) -> T {
        // SAFETY: see above.
        unsafe { self.0.cast::<T>().read_unaligned() }
    }

    #[inline(always)]
    pub fn store<T: Pod>(self, value: T) {
        // SAFETY: see above.
        unsafe { self.0.cast::<T>().write_unaligned(value) }
    }

    /// The word here in all four lanes.
    #[inline(always)]
    pub fn splat(self) -> v128 {
        // SAFETY: see above.
        unsafe { v128_load32_splat(self.0.cast()) }
    }

    pub fn slice<'a, T: Pod>(self, count: usize) -> &'a [T] {
        // SAFETY: see above. Elements are aligned in every tensor.
        unsafe { std::slice::from_raw_parts(self.0.cast(), count) }
    }

    pub fn slice_mut<'a, T: Pod>(self, count: usize) -> &'a mut [T] {
        // SAFETY: as in `slice`.
        unsafe { std::slice::from_raw_parts_mut(self.0.cast(), count) }
    }
}

/// A load that the compiler may not replace by its result. V8 builds a constant vector anew at each use, in three
/// instructions.
#[inline(always)]
pub fn constant(vector: &'static v128) -> v128 {
    // SAFETY: it reads through a reference.
    unsafe { std::ptr::read_volatile(vector) }
}

/// The memory that a task has to itself, with any contents. A copy hands out the same memory again.
#[derive(Clone)]
pub struct Workspace {
    next: Address,
    left: usize,
}

impl Workspace {
    pub fn new(start: Address, bytes: usize) -> Self {
        Self { next: start, left: bytes }
    }

    /// The bytes that hold runs of these many words.
    pub fn bytes_for(words: &[usize]) -> usize {
        words.iter().map(|words| (4 * words).next_multiple_of(64)).sum()
    }

    pub fn take<'a, T: Pod>(&mut self, count: usize) -> &'a mut [T] {
        let (start, bytes) = (self.next, (count * size_of::<T>()).next_multiple_of(64));
        assert!(bytes <= self.left);
        (self.next, self.left) = (start + bytes, self.left - bytes);
        start.slice_mut(count)
    }
}
