//! The formats of Redis's append-only file: its manifest, its commands, and values as commands.

mod commands;
mod manifest;
mod rewrite;

pub use commands::{Commands, Ending, Unit};
pub use manifest::{Manifest, Part};
pub use rewrite::{write_entry_as_commands, write_entry_as_commands_with};
