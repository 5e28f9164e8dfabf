//! One sandboxed interpreter: compiling, loading libraries, and running a script to its reply.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;

use super::arguments::Outcome;
use super::lua::{Failure, GLOBALS, Handle, Index, Interpreter, Kind, Lua};
use super::registration::{self, Registered};
use super::values::{self, ReplyWriter};
use super::{CallOptions, ErrorText, Server, api, bit, json, msgpack, packing, sandbox, until_nul};
use crate::control::Function;
use crate::protocol::resp::{Args, Replies, Span};

/// What stays at the bottom of the main stack.
const REAL_GLOBALS: Index = 1;
const ERROR_HANDLER: Index = 2;
const KEYS_NAME: Index = 3;
const ARGV_NAME: Index = 4;
const LOADING_GLOBALS: Index = 5;

/// Lua collects only while it allocates, so after growing by this much it is made to.
const GARBAGE_ALLOWANCE: usize = 8 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Eval,
    Functions,
}

pub struct Invocation<'a> {
    /// The digest of a script, or the name of a function.
    pub name: &'a [u8],
    pub keys: Args<'a>,
    pub arguments: Args<'a>,
}

/// What natives share.
#[derive(Default)]
pub(super) struct State {
    pub options: Cell<CallOptions>,
    pub random: Cell<u64>,
    /// The command that is being called, kept for its capacity.
    pub command: RefCell<(Vec<u8>, Vec<Span>)>,
    /// Present while a library loads.
    pub registered: RefCell<Option<Registered>>,
    is_stopped: Cell<bool>,
    /// The chunk and line at which the script failed.
    place: Cell<Option<(Vec<u8>, c_int)>>,
}

impl Lua<'_> {
    /// Whether the script must end. If so, the function at `level` is noted as where it did.
    pub(super) fn should_stop(self, level: c_int) -> bool {
        let state = self.state();
        if !state.is_stopped.get() && self.with_server(|server| server.should_stop()) {
            state.place.set(self.frame(level).map(|frame| (frame.source, frame.line)));
            state.is_stopped.set(true);
        }
        state.is_stopped.get()
    }
}

pub struct Vm {
    interpreter: Interpreter,
    purpose: Purpose,
    /// Its size after the last full collection.
    live_bytes: usize,
}

impl Vm {
    /// `version` is that of Redis, as in `8.8.0`.
    pub fn new(purpose: Purpose, version: &str, seed: u64, memory_limit: usize) -> Self {
        let state = State { random: seed.into(), ..State::default() };
        let interpreter = Interpreter::new(state, memory_limit);
        let lua = interpreter.lua();
        sandbox::guard_library(lua);
        let libraries: [(_, fn(Lua)); 4] = [
            ("bit", bit::push_library),
            ("cjson", json::push_library),
            ("cmsgpack", msgpack::push_library),
            ("struct", packing::push_library),
        ];
        for (name, push_library) in libraries {
            push_library(lua);
            lua.set_field(GLOBALS, name);
        }
        api::push_library(lua, purpose, version);
        lua.set_field(GLOBALS, "redis");
        if purpose == Purpose::Functions {
            api::push_library(lua, purpose, version);
            api::add_valkey_names(lua);
            lua.set_field(GLOBALS, "server");
        }
        sandbox::seal(lua);
        lua.push_native(handle_error);
        lua.push_bytes("KEYS");
        lua.push_bytes("ARGV");
        match purpose {
            Purpose::Eval => lua.push_nil(),
            Purpose::Functions => registration::push_globals(lua, version),
        }
        lua.collect_garbage();
        Self { live_bytes: lua.used_bytes(), interpreter, purpose }
    }

    #[inline]
    pub fn used_bytes(&self) -> usize {
        self.interpreter.lua().used_bytes()
    }

    pub fn release(&mut self, handle: Handle) {
        self.interpreter.lua().release(handle);
    }

    pub fn compile(&mut self, body: &[u8]) -> Result<Handle, ErrorText> {
        let lua = self.interpreter.lua();
        let compiled = match sandbox::compile(lua, body, b"@user_script") {
            true => Ok(lua.keep()),
            false => Err(prefixed(lua, "ERR Error compiling script (new function): ")),
        };
        self.tidy();
        compiled
    }

    /// Runs a library's top level, and gives the functions that it registers, in order of name.
    pub fn load_library(
        &mut self,
        body: &[u8],
        server: &mut dyn Server,
    ) -> Result<Vec<(Function, Handle)>, ErrorText> {
        let loaded = self.interpreter.serving(server, |lua| {
            if !sandbox::compile(lua, body, b"@user_function") {
                return Err(prefixed(lua, "ERR Error compiling function: "));
            }
            lua.push_copy(LOADING_GLOBALS);
            sandbox::switch_globals(lua);
            lua.state().registered.replace(Some(Registered::new()));
            let outcome = lua.call(0, Some(0), 0);
            lua.push_copy(REAL_GLOBALS);
            sandbox::switch_globals(lua);
            let functions = lua.state().registered.take().unwrap_or_default().into_values();
            let cause = match outcome {
                _ if lua.state().is_stopped.take() => b"ERR FUNCTION LOAD timeout".into(),
                Ok(()) => return Ok(functions.collect()),
                Err(failure) => describe_error(lua, failure).0,
            };
            lua.state().place.take();
            functions.for_each(|(_, callback)| lua.release(callback));
            Err([b"ERR Error registering functions: ", &*cause].concat().into())
        });
        self.tidy();
        loaded
    }

    /// Writes the script's reply, and says whether that is or holds an error.
    pub fn run(
        &mut self,
        function: &Handle,
        invocation: &Invocation,
        server: &mut dyn Server,
        reply: &mut Replies,
    ) -> bool {
        let purpose = self.purpose;
        let has_failed = self.interpreter.serving(server, |lua| {
            lua.state().options.take();
            lua.push_kept(function);
            for (name, words) in [(KEYS_NAME, invocation.keys), (ARGV_NAME, invocation.arguments)] {
                if purpose == Purpose::Eval {
                    lua.push_copy(name);
                    values::push_words(lua, words);
                    lua.set(REAL_GLOBALS);
                } else {
                    values::push_words(lua, words);
                }
            }
            let count = if purpose == Purpose::Eval { 0 } else { 2 };
            match lua.call(count, Some(1), ERROR_HANDLER) {
                Ok(()) if !lua.state().is_stopped.get() => ReplyWriter::write_top(lua, reply),
                outcome => {
                    write_failure(lua, outcome.err(), invocation.name, reply);
                    true
                }
            }
        });
        self.tidy();
        has_failed
    }

    /// Gives a function that frees a slice of what scripts have built, until it says that it is done.
    pub fn dismantle(self) -> impl FnMut() -> bool + Send {
        forget_arguments(self.interpreter.lua());
        self.interpreter.lua().release_all();
        // The collection that is under way may have marked things already.
        let (interpreter, mut collections) = (self.interpreter, 0);
        move || {
            collections += u8::from(interpreter.lua().collect_slice());
            collections >= 2
        }
    }

    #[inline]
    fn tidy(&mut self) {
        let lua = self.interpreter.lua();
        lua.set_top(LOADING_GLOBALS);
        let allowed = (2 * self.live_bytes + GARBAGE_ALLOWANCE).min(lua.memory_limit() / 2);
        if lua.used_bytes() > allowed {
            forget_arguments(lua);
            // Each collection only halves Lua's buffer for joining strings.
            self.live_bytes = usize::MAX;
            while lua.used_bytes() < self.live_bytes - self.live_bytes / 8 {
                self.live_bytes = lua.used_bytes();
                lua.collect_garbage();
            }
        }
    }
}

fn forget_arguments(lua: Lua) {
    for name in [KEYS_NAME, ARGV_NAME] {
        lua.push_copy(name);
        lua.push_nil();
        lua.set(REAL_GLOBALS);
    }
}

fn prefixed(lua: Lua, prefix: &str) -> ErrorText {
    [prefix.as_bytes(), until_nul(lua.bytes(-1).unwrap_or_default())].concat().into()
}

/// Notes where an error arose, while the stack still shows it.
fn handle_error(lua: Lua) -> Outcome {
    let frame = lua.frame(1).filter(|frame| !frame.is_native).or_else(|| lua.frame(2));
    lua.state().place.set(frame.map(|frame| (frame.source, frame.line)));
    Ok(1)
}

/// The text of the error on top, and whether the statistics already have it.
fn describe_error(lua: Lua, failure: Failure) -> (Vec<u8>, bool) {
    let error = lua.top();
    let text = match lua.kind(error) {
        _ if failure == Failure::OutOfMemory => b"not enough memory",
        Kind::Table => {
            lua.push_field(error, "err");
            let text = lua.bytes(-1).map_or(&b"ERR unknown error"[..], until_nul);
            return (text.into(), values::is_counted(lua, error));
        }
        Kind::Boolean if lua.is_true(error) => &b"true"[..],
        Kind::Boolean => b"false",
        kind => lua.bytes(error).map_or(kind.name().as_bytes(), until_nul),
    };
    ([b"ERR ", text].concat(), false)
}

#[cold]
fn write_failure(lua: Lua, failure: Option<Failure>, name: &[u8], reply: &mut Replies) {
    let (mut text, is_counted) = match (lua.state().is_stopped.take(), failure) {
        (false, Some(failure)) => describe_error(lua, failure),
        _ => (b"ERR Script killed by user with SCRIPT KILL...".into(), false),
    };
    if let Some((source, line)) = lua.state().place.take() {
        text.extend([b" script: ", name, b", on ", &source].concat());
        text.extend(format!(":{line}.").bytes());
    }
    if !is_counted {
        lua.with_server(|server| server.count_error(&text));
    }
    reply.error(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dismantled_interpreter_is_freed_in_many_slices() {
        let mut vm = Vm::new(Purpose::Eval, "8.8.0", 0, usize::MAX);
        for number in 0..50_000 {
            vm.compile(format!("return 'text {number}'").as_bytes()).unwrap();
        }
        let mut free_slice = vm.dismantle();
        assert!((0..).take_while(|_| !free_slice()).count() > 20);
    }
}
