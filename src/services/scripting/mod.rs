//! Scripts and functions.

pub mod interpreter;
