//! Lua scripts and functions.

mod busy;
mod eval;
mod functions;
mod libraries;
mod sandbox;
mod shared_state;
mod trials;
