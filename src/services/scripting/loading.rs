//! One shard's interpreters, and what they have built from scripts and libraries.

use std::sync::Arc;

use super::cache::Memo;
use super::routing::is_confined;
use crate::base::Clock;
use crate::base::hash::Map;
use crate::control::{Libraries, Library};
use crate::engine::context::Names;
use crate::engine::prelude::*;
use crate::protocol::REDIS_VERSION;
use crate::services::scripting::interpreter::{
    CallOptions, ErrorText, Handle, MEMORY_LIMIT, Purpose, Server, Traces, Vm, header, proof,
};

pub const NO_SCRIPT: CmdError = CmdError::Text("NOSCRIPT No matching script. Please use EVAL.");
/// Far above what a library had at first, so that a busy machine does not fail a call.
const REBUILDING_TIME: Millis = Millis(10_000);
pub const STORED_LOADING_TIME: Millis = Millis(60_000);

/// Each interpreter is made at its first use.
#[derive(Default)]
pub struct Interpreters {
    pub eval: Option<EvalVm>,
    pub functions: Option<FunctionVm>,
    /// Where the commands of a script reply, kept for its capacity.
    pub replies: Replies,
}

impl Interpreters {
    pub fn take(&mut self, purpose: Purpose) -> Option<Vm> {
        match purpose {
            Purpose::Eval => self.eval.take().map(|loaded| loaded.vm),
            Purpose::Functions => self.functions.take().map(|loaded| loaded.vm),
        }
    }
}

/// Shards must not all draw the same numbers from `math.random`.
fn new_vm(purpose: Purpose, ctx: &mut ServerCtx) -> Vm {
    Vm::new(purpose, REDIS_VERSION, ctx.db.rng().u64(..), MEMORY_LIMIT)
}

pub struct EvalVm {
    pub vm: Vm,
    pub compiled: Memo<Handle>,
}

impl EvalVm {
    pub fn new(ctx: &mut ServerCtx) -> Self {
        Self { vm: new_vm(Purpose::Eval, ctx), compiled: Memo::default() }
    }
}

pub struct FunctionVm {
    pub vm: Vm,
    /// By name.
    built: Map<Box<[u8]>, Built>,
}

/// A library, and its functions in their order.
type Built = (Arc<Library>, Vec<Handle>);

impl FunctionVm {
    pub fn new(ctx: &mut ServerCtx) -> Self {
        Self { vm: new_vm(Purpose::Functions, ctx), built: Map::default() }
    }

    /// Builds the library if it has not been yet.
    pub fn function(
        &mut self,
        (library, index): &(Arc<Library>, usize),
        clock: &dyn Clock,
    ) -> CmdResult<(&mut Vm, &Handle)> {
        if !self.built.get(&library.name).is_some_and(|(built, _)| Arc::ptr_eq(built, library)) {
            self.rebuild(library, clock)?;
        }
        Ok((&mut self.vm, &self.built[&library.name].1[*index]))
    }

    /// A top level need not do the same twice: the length of a table with holes depends on addresses.
    #[cold]
    fn rebuild(&mut self, library: &Arc<Library>, clock: &dyn Clock) -> CmdResult {
        let loader = &mut Loader { clock, deadline: clock.mono_millis() + REBUILDING_TIME };
        let loaded = self.vm.load_library(header::body(&library.source), loader);
        let (functions, handles): (Vec<_>, Vec<_>) =
            loaded.map_err(CmdError::Built)?.into_iter().unzip();
        if functions.iter().map(|it| &it.name).eq(library.functions.iter().map(|it| &it.name)) {
            self.keep(library, handles);
            return Ok(());
        }
        handles.into_iter().for_each(|handle| self.vm.release(handle));
        Err(CmdError::joined(&[
            b"ERR Library '",
            &library.name,
            b"' registered other functions than when it was loaded",
        ]))
    }

    /// Adds a new library to `libraries`, and keeps what it built for the first call.
    pub fn load(
        &mut self,
        source: &[u8],
        libraries: &mut Libraries,
        ctx: &ServerCtx,
        time: Millis,
    ) -> CmdResult {
        let (library, handles) =
            read_library(&mut self.vm, source, &ctx.server.names, (ctx.host, time))?;
        let outcome = add_library(libraries, &library);
        match outcome {
            Ok(()) => self.keep(&library, handles),
            Err(_) => handles.into_iter().for_each(|handle| self.vm.release(handle)),
        }
        outcome
    }

    /// Frees what was built under `name`, if `libraries` has another by that name, or none.
    pub(super) fn forget_unless_in(&mut self, libraries: &Libraries, name: &[u8]) {
        let versions = self.built.get(name).zip(libraries.get(name));
        if !versions.is_some_and(|((built, _), current)| Arc::ptr_eq(built, current)) {
            self.forget(name);
        }
    }

    fn keep(&mut self, library: &Arc<Library>, handles: Vec<Handle>) {
        self.forget(&library.name);
        self.built.insert(library.name.clone(), (Arc::clone(library), handles));
    }

    pub(super) fn forget(&mut self, name: &[u8]) {
        let handles = self.built.remove(name).into_iter().flat_map(|(_, handles)| handles);
        handles.for_each(|handle| self.vm.release(handle));
    }
}

/// What a library's top level has of the server, which is only time.
struct Loader<'a> {
    clock: &'a dyn Clock,
    deadline: MonoMillis,
}

impl Server for Loader<'_> {
    fn call(&mut self, _: Args, _: CallOptions) -> Result<&Replies, ErrorText> {
        Err(b"ERR commands cannot be called while a library loads"[..].into())
    }

    fn permits(&mut self, _: Args) -> Result<bool, ErrorText> {
        Ok(false)
    }

    fn count_error(&mut self, _: &[u8]) {}

    fn should_stop(&mut self, _: &Traces) -> bool {
        self.clock.mono_millis() > self.deadline
    }

    fn mono_nanos(&self) -> u64 {
        self.clock.mono_nanos()
    }
}

/// Runs a library's source, for no longer than `time`, to learn its functions.
fn read_library(
    vm: &mut Vm,
    source: &[u8],
    names: &Names,
    (clock, time): (&dyn Clock, Millis),
) -> CmdResult<(Arc<Library>, Vec<Handle>)> {
    let mut loader = Loader { clock, deadline: clock.mono_millis() + time };
    let (name, body) =
        (header::library_name(source).map_err(CmdError::Built)?, header::body(source));
    let loaded = vm.load_library(body, &mut loader).map_err(CmdError::Built)?;
    let (functions, handles): (Vec<_>, Vec<_>) = loaded.into_iter().unzip();
    if functions.is_empty() {
        return Err(CmdError::Text("ERR No functions registered"));
    }
    let is_confined = is_confined(proof::calls_of_library(body), names);
    Ok((Arc::new(Library::new(name, source.into(), functions, is_confined)), handles))
}

/// Adds a library, unless one of its functions' names is taken.
pub fn add_library(to: &mut Libraries, library: &Arc<Library>) -> CmdResult {
    match library.functions.iter().find(|function| to.function(&function.name).is_some()) {
        Some(taken) => Err(CmdError::joined(&[b"ERR Function ", &taken.name, b" already exists"])),
        None => {
            to.add(library);
            Ok(())
        }
    }
}

/// The libraries of a snapshot, from their sources. Any thread may call it. Each may take much
/// longer than a client's, since a busy machine must still be able to load its data.
pub fn build_libraries(
    sources: impl IntoIterator<Item = impl AsRef<[u8]>>,
    names: &Names,
    clock: &dyn Clock,
) -> CmdResult<Libraries> {
    build_within(STORED_LOADING_TIME, sources, names, clock)
}

/// `time` is for each library.
pub fn build_within(
    time: Millis,
    sources: impl IntoIterator<Item = impl AsRef<[u8]>>,
    names: &Names,
    clock: &dyn Clock,
) -> CmdResult<Libraries> {
    let (mut libraries, mut vm) = (Libraries::default(), None);
    for source in sources {
        let vm =
            vm.get_or_insert_with(|| Vm::new(Purpose::Functions, REDIS_VERSION, 0, MEMORY_LIMIT));
        let (library, handles) = read_library(vm, source.as_ref(), names, (clock, time))?;
        handles.into_iter().for_each(|handle| vm.release(handle));
        if libraries.get(&library.name).is_some() {
            return Err(library_exists(&library.name));
        }
        add_library(&mut libraries, &library)?;
    }
    Ok(libraries)
}

pub fn library_exists(name: &[u8]) -> CmdError {
    CmdError::joined(&[b"ERR Library '", name, b"' already exists"])
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;
    use crate::control::{Function, ScriptFlags};

    /// A second passes at each look.
    struct Hasty(AtomicU64);

    impl Clock for Hasty {
        fn unix_micros(&self) -> i64 {
            0
        }

        fn mono_nanos(&self) -> u64 {
            self.0.fetch_add(1_000_000_000, Ordering::Relaxed)
        }
    }

    /// Why `f` cannot be called, if its library now runs as `body`.
    fn refusal(body: &str) -> Option<String> {
        let function = Function::new((*b"f").into(), None, ScriptFlags::empty());
        let source = format!("#!lua name=lib\n{body}").into_bytes().into();
        let library = Library::new((*b"lib").into(), source, vec![function], true);
        let vm = Vm::new(Purpose::Functions, REDIS_VERSION, 0, MEMORY_LIMIT);
        let mut loaded = FunctionVm { vm, built: Map::default() };
        let error = loaded.function(&(Arc::new(library), 0), &Hasty(0.into())).err()?;
        Some(String::from_utf8_lossy(&error.text("")).into())
    }

    #[test]
    fn a_library_that_builds_differently_is_not_called() {
        let register = |name| format!("redis.register_function('{name}', function() end) ");
        assert_eq!(refusal(&register("f")), None);
        for body in [String::new(), register("g"), register("a") + &register("f")] {
            assert!(refusal(&body).unwrap().contains("registered other functions"), "{body}");
        }
        assert!(refusal("while true do end").unwrap().contains("timeout"));
    }
}
