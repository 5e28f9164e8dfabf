//! One sandboxed interpreter: compiling, loading libraries, and running a script to its reply.

use super::lua::{Failure, GLOBALS, Handle, Index, Interpreter, Kind, Lua, Outcome, REGISTRY};
use super::registration::{self, Registered};
use super::values::{self, ReplyWriter};
use super::{ErrorText, Purpose, Server, State, Traces, until_nul};
use super::{api, bit, json, msgpack, packing, sandbox};
use crate::control::Function;
use crate::protocol::resp::{Args, Replies};

/// What stays at the bottom of the main stack.
const REAL_GLOBALS: Index = 1;
const ERROR_HANDLER: Index = 2;
const KEYS_NAME: Index = 3;
const ARGV_NAME: Index = 4;
const LOADING_GLOBALS: Index = 5;

/// Lua collects only while it allocates, so a collection is forced after this much growth.
const GARBAGE_ALLOWANCE: usize = 8 << 20;

pub const KILLED: &str = "ERR Script killed by user with SCRIPT KILL...";

pub struct Invocation<'a> {
    /// The digest of a script, or the name of a function.
    pub name: &'a [u8],
    pub keys: Args<'a>,
    pub arguments: Args<'a>,
}

pub struct Vm {
    interpreter: Interpreter,
    purpose: Purpose,
    /// The size after the last full collection.
    live_bytes: usize,
}

impl Vm {
    /// `version` is that of Redis, as in `8.8.0`.
    pub fn new(purpose: Purpose, version: &str, seed: u64, memory_limit: usize) -> Self {
        let state = State { own_random: seed.into(), ..State::default() };
        let mut interpreter = Interpreter::new(state, memory_limit);
        let lua = &mut interpreter.lua();
        sandbox::guard_library(lua);
        bit::push_library(lua);
        lua.set_field(GLOBALS, "bit");
        json::push_library(lua);
        lua.set_field(GLOBALS, "cjson");
        msgpack::push_library(lua);
        lua.set_field(GLOBALS, "cmsgpack");
        packing::push_library(lua);
        lua.set_field(GLOBALS, "struct");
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
        self.interpreter.used_bytes()
    }

    pub fn release(&mut self, handle: Handle) {
        self.interpreter.lua().release(handle);
    }

    pub fn compile(&mut self, body: &[u8]) -> Result<Handle, ErrorText> {
        let lua = &mut self.interpreter.lua();
        let compiled = match sandbox::compile(lua, body, b"@user_script") {
            true => Ok(lua.keep()),
            false => Err(error_with_prefix(lua, "ERR Error compiling script (new function): ")),
        };
        self.clean_up();
        compiled
    }

    /// Runs a library's top level, and gives the functions that it registers, in order of name.
    pub fn load_library(
        &mut self,
        body: &[u8],
        server: &mut dyn Server,
    ) -> Result<Vec<(Function, Handle)>, ErrorText> {
        let loaded = load_library(&mut self.interpreter.serving(server), body);
        self.clean_up();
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
        let lua = &mut self.interpreter.serving(server);
        let State { options, json, generator, .. } = lua.state();
        _ = (options.take(), json.take(), generator.take());
        lua.forget_writes();
        lua.push_kept(function);
        for (name, words) in [(KEYS_NAME, invocation.keys), (ARGV_NAME, invocation.arguments)] {
            if self.purpose == Purpose::Eval {
                lua.push_copy(name);
                values::push_words(lua, words);
                lua.set(REAL_GLOBALS);
            } else {
                values::push_words(lua, words);
            }
        }
        let count = if self.purpose == Purpose::Eval { 0 } else { 2 };
        let has_failed = match lua.call(count, Some(1), ERROR_HANDLER) {
            Ok(()) if !lua.state().is_stopped.get() => ReplyWriter::write_top(lua, reply),
            outcome => {
                write_failure(lua, outcome.err(), invocation.name, reply);
                true
            }
        };
        self.clean_up();
        has_failed
    }

    /// What the last script has left to later ones.
    #[inline]
    pub fn traces(&mut self) -> Traces {
        self.interpreter.lua().traces()
    }

    /// Each call of the result frees a slice of what scripts built, and returns true after the last.
    pub fn dismantle(self) -> impl FnMut() -> bool + Send {
        let (mut interpreter, mut collections) = (self.interpreter, 0);
        let lua = &mut interpreter.lua();
        forget_arguments(lua);
        for handle in 1..=lua.len(REGISTRY) {
            lua.push_nil();
            lua.set_element(REGISTRY, handle as Index);
        }
        // The collection that is under way may have marked values already, so it takes two.
        move || {
            collections += u8::from(interpreter.lua().collect_slice());
            collections >= 2
        }
    }

    #[inline]
    fn clean_up(&mut self) {
        let lua = &mut self.interpreter.lua();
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

fn load_library(lua: &mut Lua, body: &[u8]) -> Result<Vec<(Function, Handle)>, ErrorText> {
    lua.push_table(0, 0);
    let start = lua.top();
    if !sandbox::compile(lua, body, b"@user_function") {
        return Err(error_with_prefix(lua, "ERR Error compiling function: "));
    }
    sandbox::switch_globals(lua, LOADING_GLOBALS);
    lua.state().registered.replace(Some(Registered::new()));
    let outcome = lua.call(0, Some(0), 0);
    sandbox::switch_globals(lua, REAL_GLOBALS);
    let functions = lua.state().registered.take().unwrap_or_default().into_values();
    let cause = match outcome {
        _ if lua.state().is_stopped.take() => b"ERR FUNCTION LOAD timeout".into(),
        Ok(()) => {
            // A top level can reach nothing older that could be changed.
            lua.watch_newer_than(start);
            return Ok(functions.collect());
        }
        Err(failure) => describe_error(lua, failure).0,
    };
    lua.state().location.take();
    functions.for_each(|(_, callback)| lua.release(callback));
    Err([b"ERR Error registering functions: ", &*cause].concat().into())
}

fn forget_arguments(lua: &mut Lua) {
    for name in [KEYS_NAME, ARGV_NAME] {
        lua.push_copy(name);
        lua.push_nil();
        lua.set(REAL_GLOBALS);
    }
}

fn error_with_prefix(lua: &Lua, prefix: &str) -> ErrorText {
    [prefix.as_bytes(), until_nul(lua.string(-1))].concat().into()
}

/// Notes where an error arose, while the stack still shows it.
fn handle_error(lua: &mut Lua) -> Outcome {
    let frame = lua.frame(1).filter(|frame| !frame.is_native).or_else(|| lua.frame(2));
    lua.state().location.set(frame.map(|frame| (frame.source, frame.line)));
    Ok(1)
}

/// The text of the error on top, and whether the statistics already have it.
fn describe_error(lua: &Lua, failure: Failure) -> (Vec<u8>, bool) {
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
fn write_failure(lua: &Lua, failure: Option<Failure>, name: &[u8], reply: &mut Replies) {
    let (mut text, is_counted) = match (lua.state().is_stopped.take(), failure) {
        (false, Some(failure)) => describe_error(lua, failure),
        _ => (KILLED.into(), false),
    };
    if let Some((source, line)) = lua.state().location.take() {
        text.extend([b" script: ", name, b", on ", &source].concat());
        text.extend(format!(":{line}.").bytes());
    }
    if !is_counted {
        lua.server().count_error(&text);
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
