//! The one error type, which JavaScript sees as `HoldfastError`.

use std::any::Any;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as an app would branch on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    WebGpuUnavailable,
    DeviceLost,
    OutOfMemory,
    Disposed,
    NoScope,
    InvalidArgument,
    ShapeMismatch,
    KernelCompile,
    Network,
    InvalidModel,
    UnsupportedModel,
    ContextOverflow,
    Internal,
    /// A value that the app supplied (an abort reason, what a callback threw). It reaches the caller unchanged.
    Foreign,
}

impl Code {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::WebGpuUnavailable => "webgpu-unavailable",
            Self::DeviceLost => "device-lost",
            Self::OutOfMemory => "out-of-memory",
            Self::Disposed => "disposed",
            Self::NoScope => "no-scope",
            Self::InvalidArgument => "invalid-argument",
            Self::ShapeMismatch => "shape-mismatch",
            Self::KernelCompile => "kernel-compile",
            Self::Network => "network",
            Self::InvalidModel => "invalid-model",
            Self::UnsupportedModel => "unsupported-model",
            Self::ContextOverflow => "context-overflow",
            Self::Internal | Self::Foreign => "internal",
        }
    }
}

/// A failure whose message says what was expected, what was found and where.
///
/// It is one pointer. Nearly every function returns a `Result`, so a larger error makes the whole wasm larger.
#[derive(Clone)]
pub struct Error(Box<ErrorDetails>);

#[derive(Clone)]
pub struct ErrorDetails {
    pub code: Code,
    pub message: String,
    /// Of a [`Code::ContextOverflow`]: the prompt's tokens, as far as they were counted, and the context length.
    pub sizes: Option<[u32; 2]>,
    foreign: Option<Rc<dyn Any>>,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self(Box::new(ErrorDetails { code, message: message.into(), sizes: None, foreign: None }))
    }

    /// For the [`error!`](crate::error) macro, which so leaves only a call in its caller.
    #[cold]
    #[inline(never)]
    pub fn formatted(code: Code, message: fmt::Arguments) -> Self {
        Self::new(code, fmt::format(message))
    }

    /// Carries a value of the app's through Rust.
    pub fn foreign(value: impl Any) -> Self {
        let mut error = Self::new(Code::Foreign, "stopped by the caller");
        error.foreign = Some(Rc::new(value));
        error
    }

    pub fn foreign_value<T: Any>(&self) -> Option<&T> {
        self.foreign.as_deref()?.downcast_ref()
    }

    /// Prefixes the message with where the failure happened.
    pub fn context(self, place: impl fmt::Display) -> Self {
        self.prefixed(&place)
    }

    #[cold]
    #[inline(never)]
    fn prefixed(mut self, place: &dyn fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    pub fn with_sizes(mut self, prompt_tokens: usize, context_length: u32) -> Self {
        self.sizes = Some([prompt_tokens as u32, context_length]);
        self
    }

    /// The same message under another code.
    pub fn with_code(self, code: Code) -> Self {
        Self::new(code, self.0.message)
    }
}

impl Deref for Error {
    type Target = ErrorDetails;

    fn deref(&self) -> &ErrorDetails {
        &self.0
    }
}

impl DerefMut for Error {
    fn deref_mut(&mut self) -> &mut ErrorDetails {
        &mut self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.code.as_str(), self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// `a, b or c`, for a message that says what was expected.
pub fn alternatives<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    match &names.into_iter().collect::<Vec<_>>()[..] {
        [rest @ .., last] if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        names => names.concat(),
    }
}

/// Builds an [`Error`]: `error!(InvalidModel, "expected {a}, found {b}")`.
#[macro_export]
macro_rules! error {
    ($code:ident, $($message:tt)+) => {
        $crate::base::Error::formatted($crate::base::Code::$code, format_args!($($message)+))
    };
}

/// Returns an [`Error`] from the enclosing function.
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

/// Returns an [`Error`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail!($($error)+),
        }
    };
}
