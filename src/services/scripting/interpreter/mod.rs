//! Lua scripts: the interpreter, its libraries and its sandbox.
//!
//! This module knows no command. A running script reaches the rest through [`Server`].

mod api;
mod arguments;
mod bit;
pub mod header;
mod json;
mod lua;
mod msgpack;
mod packing;
pub mod proof;
mod registration;
mod sandbox;
mod tokens;
mod values;
mod vm;

use std::cell::{Cell, RefCell};

use sha1::{Digest as _, Sha1};

pub use self::json::{DEFAULT_JSON_SETTINGS, JsonSettings};
pub use self::lua::Handle;
pub use self::vm::{Invocation, KILLED, Vm};
use crate::protocol::resp::{Args, Protocol, Replies, Span};

/// The most that one interpreter may allocate, and the most that a script may encode or return.
pub const MEMORY_LIMIT: usize = 2 << 30;

/// The most native stack that a script can use, with every kind of nesting at its limit.
pub const STACK_BYTES: usize = 32 << 20;

/// The text of an error reply, from its code on.
pub type ErrorText = Box<[u8]>;

/// A SHA-1 in lower-case hexadecimal.
pub type Digest = [u8; 40];

pub fn digest(bytes: &[u8]) -> Digest {
    let hash = Sha1::digest(bytes);
    let nibble = |at: usize| hash[at / 2] >> (4 - at % 2 * 4) & 0xf;
    std::array::from_fn(|at| b"0123456789abcdef"[usize::from(nibble(at))])
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Eval,
    Functions,
}

/// What a script has chosen for the commands that it calls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CallOptions {
    pub protocol: Protocol,
    /// After `redis.set_repl`.
    pub skips_aof: bool,
    pub skips_replicas: bool,
}

/// The state of `math.random`.
#[derive(Debug, Clone, Copy)]
pub struct Generator {
    pub state: u64,
    /// The script has seeded it, as opposed to taking it over from an earlier one.
    pub is_seeded: bool,
}

/// What a script leaves behind that a later one could notice, besides its commands.
#[derive(Debug, Clone, Copy)]
pub struct Traces {
    /// Those of the global `cjson`, if the script has used them.
    pub json: Option<JsonSettings>,
    pub generator: Option<Generator>,
    /// It has written to a table or a variable that its library's top level made.
    pub has_changed_library: bool,
}

/// What a running script can reach outside its interpreter.
pub trait Server {
    /// Runs a command, and gives its reply. An error has been counted in the statistics.
    fn call(&mut self, args: Args, options: CallOptions) -> Result<&Replies, ErrorText>;

    /// Whether the script's user may run a command.
    fn permits(&mut self, args: Args) -> Result<bool, ErrorText>;

    /// Counts an error that the script itself made and its client gets.
    fn count_error(&mut self, text: &[u8]);

    /// Writes a line of `redis.log`.
    fn log(&mut self, level: log::Level, line: String) {
        log::log!(level, "{line}");
    }

    /// Called every few microseconds of a long script, which ends once this is true.
    fn should_stop(&mut self, so_far: &Traces) -> bool;

    /// Those that earlier scripts have left to the global `cjson`.
    fn json_settings(&self) -> JsonSettings {
        DEFAULT_JSON_SETTINGS
    }

    /// The state of `math.random`, unless no script has ever seeded it.
    fn take_generator(&mut self) -> Option<u64> {
        None
    }

    fn mono_nanos(&self) -> u64;
}

/// What the Rust functions of one interpreter share.
#[derive(Default)]
struct State {
    options: Cell<CallOptions>,
    /// The running script's, from its first use on.
    json: Cell<Option<JsonSettings>>,
    generator: Cell<Option<Generator>>,
    /// For `math.random` while no script has seeded it.
    own_random: Cell<u64>,
    /// The command that is being called, kept for its capacity.
    command: RefCell<(Vec<u8>, Vec<Span>)>,
    /// Present while a library loads.
    registered: RefCell<Option<registration::Registered>>,
    is_stopped: Cell<bool>,
    /// The chunk and line at which the script failed.
    location: Cell<Option<(Vec<u8>, i32)>>,
}

/// The part of `text` that C would see, which is all that Redis passes on in some places.
fn until_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}
