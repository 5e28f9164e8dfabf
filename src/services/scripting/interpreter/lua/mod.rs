//! A safe wrapper of Lua's C interface: the state, its memory, and calls in both directions.
//!
//! Lua raises errors with `longjmp`, which must not pass over a Rust frame that owns anything. So
//! nothing here runs a metamethod, allocation is only ever refused while Lua's own code runs, and a
//! [`Native`] returns its error for [`enter`] to raise once every other Rust frame is gone.
//!
//! Two things are left to the callers. `sandbox` closes the holes in Lua's own library, and the
//! memory limit keeps a table below the 2^26 keys (2.5 GB) at which adding one would raise.

#![expect(unsafe_code, reason = "the C interface of Lua")]

mod blocks;
mod shortcuts;
mod stack;
mod watch;

use std::cell::{Cell, RefCell, RefMut};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{self, NonNull};
use std::rc::Rc;

use mlua_sys as ffi;

use self::blocks::Blocks;
use super::{Server, State, Traces, until_nul};

/// How many instructions run between two questions to [`Server::should_stop`].
const HOOK_INTERVAL: c_int = 2000;

/// A place on the stack: from 1 at the bottom, or from -1 at the top.
pub(super) type Index = c_int;

pub(super) const GLOBALS: Index = ffi::LUA_GLOBALSINDEX;
pub(super) const REGISTRY: Index = ffi::LUA_REGISTRYINDEX;
/// The table that [`Lua::push_closure`] gave the running native.
pub(super) const CAPTURED: Index = ffi::lua_upvalueindex(2);

/// A Rust function that scripts can call.
pub(super) type Native = fn(&mut Lua) -> Outcome;
/// How many results a native has pushed.
pub(super) type Outcome = Result<c_int, Exit>;

/// How a native ends if it does not return.
#[derive(Debug)]
pub(super) enum Exit {
    /// With the value on top as its error.
    Raise,
    /// By handing its arguments to the captured function of Lua's library.
    Delegate,
    /// By ending the script.
    Stop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    Error,
    OutOfMemory,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Absent,
    Nil,
    Boolean,
    /// The only light userdata that scripts see is `cjson.null`.
    Null,
    Number,
    String,
    Table,
    Function,
    Thread,
}

/// A value that one interpreter keeps until it is released.
#[derive(Debug)]
pub struct Handle(c_int);

/// A call that is in progress.
pub(super) struct Frame {
    pub is_native: bool,
    pub is_method: bool,
    pub name: Option<Vec<u8>>,
    pub source: Vec<u8>,
    pub line: c_int,
}

struct Shared {
    main: Cell<*mut ffi::lua_State>,
    blocks: Blocks,
    used: Cell<usize>,
    limit: usize,
    /// Lua's own code is running, so an allocation may be refused.
    can_refuse: Cell<bool>,
    /// Counts what could remove a key from a table or alter one on the stack.
    changes: Cell<u64>,
    server: RefCell<Option<NonNull<dyn Server>>>,
    state: State,
}

/// Owns a Lua state. The `Rc` is never cloned: unlike a `Box`, it lets Lua keep a pointer.
pub(super) struct Interpreter(Rc<Shared>);

// SAFETY: nothing else owns the state, which is tied to no thread. `lua` clears an old `server` unread.
unsafe impl Send for Interpreter {}

impl Interpreter {
    /// The new state has the base, string, table and math libraries, unguarded.
    pub fn new(state: State, limit: usize) -> Self {
        let (main, blocks, used, can_refuse, changes, server) = Default::default();
        let mut this =
            Self(Rc::new(Shared { main, blocks, used, limit, can_refuse, changes, server, state }));
        // SAFETY: `Shared` outlives the state, and no allocation is refused yet.
        let main = unsafe { ffi::lua_newstate(allocate, Rc::as_ptr(&this.0).cast_mut().cast()) };
        this.0.main.set(main);
        for open in [ffi::luaopen_base, ffi::luaopen_string, ffi::luaopen_table, ffi::luaopen_math]
        {
            // SAFETY: these take no arguments, and could fail only for want of memory.
            unsafe {
                ffi::lua_pushcclosure(main, open, 0);
                ffi::lua_call(main, 0, 0);
            }
        }
        this.lua().set_hook_interval(HOOK_INTERVAL);
        this
    }

    pub fn used_bytes(&self) -> usize {
        self.0.used.get()
    }

    /// The main stack, for work that runs no script.
    pub fn lua(&mut self) -> Lua<'_> {
        let shared = &*self.0;
        shared.server.take();
        Lua { raw: shared.main.get(), shared, pinned: 0.into(), is_native: false }
    }

    /// The main stack, with `server` available to natives.
    pub fn serving<'a>(&'a mut self, server: &'a mut dyn Server) -> Lua<'a> {
        // SAFETY: only the lifetime changes. After `'a`, `lua` clears the pointer before any use.
        let server = unsafe {
            std::mem::transmute::<NonNull<dyn Server + '_>, NonNull<dyn Server>>(server.into())
        };
        let lua = self.lua();
        lua.shared.server.replace(Some(server));
        lua
    }
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        // SAFETY: no `Lua` outlives the borrow of `self`.
        unsafe { ffi::lua_close(self.0.main.get()) }
    }
}

unsafe extern "C" fn allocate(
    shared: *mut c_void,
    block: *mut c_void,
    old: usize,
    new: usize,
) -> *mut c_void {
    // SAFETY: Lua passes what `Interpreter::new` gave it, and null or a block from this function.
    unsafe {
        let shared = &*shared.cast::<Shared>();
        let used = (shared.used.get() - old).saturating_add(new);
        if new > old && used > shared.limit && shared.can_refuse.get() {
            return ptr::null_mut();
        }
        shared.used.set(used);
        if new == 0 {
            shared.blocks.free(block, old);
            return ptr::null_mut();
        }
        let block =
            if old == 0 { shared.blocks.allocate(new) } else { shared.blocks.resize(block, new) };
        if block.is_null() {
            assert!(shared.can_refuse.get(), "the system is out of memory");
            shared.used.set(used - new + old);
        }
        block
    }
}

/// The C function behind every native.
unsafe extern "C-unwind" fn enter(raw: *mut ffi::lua_State) -> c_int {
    // SAFETY: `push_closure` made the first upvalue a `Native`, and the second no closure. Lua's
    // needs of the stack are checked. This frame owns nothing, so errors may pass over it.
    unsafe {
        let native = ffi::lua_touserdata(raw, ffi::lua_upvalueindex(1));
        let native = std::mem::transmute::<*mut c_void, Native>(native);
        let mut lua = Lua::of(raw);
        lua.shared.can_refuse.set(false);
        let outcome = native(&mut lua);
        lua.pinned.set(0);
        match outcome {
            Ok(results) => lua.with_unpinned(results),
            Err(Exit::Raise) => lua.with_unpinned(1),
            Err(_) => lua.with_room(ffi::LUA_MINSTACK),
        };
        lua.shared.can_refuse.set(true);
        match outcome {
            Ok(results) => results,
            Err(Exit::Raise) => ffi::lua_error(raw),
            Err(Exit::Delegate) => ffi::lua_tocfunction(raw, CAPTURED).map_or(0, |run| run(raw)),
            Err(Exit::Stop) => stop(&lua),
        }
    }
}

unsafe extern "C-unwind" fn hook(raw: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: Lua's own code is running, and this frame owns nothing. Allocations can be refused,
    // but `should_stop` does not touch the stack.
    unsafe {
        let lua = Lua { is_native: false, ..Lua::of(raw) };
        if lua.should_stop(0) {
            stop(&lua);
        } else if ffi::lua_gethookcount(raw) != HOOK_INTERVAL {
            lua.set_hook_interval(HOOK_INTERVAL);
        }
    }
}

/// Unwinds, and does so again at every instruction, so that `pcall` cannot keep the script alive.
/// The error is one of memory, since any other would run `xpcall`'s handler with the hook off.
///
/// # Safety
/// Allocations can be refused, and no frame up to Lua's own owns anything.
unsafe fn stop(lua: &Lua) -> c_int {
    lua.set_hook_interval(1);
    Lua { raw: lua.shared.main.get(), pinned: 0.into(), ..*lua }.set_hook_interval(1);
    // SAFETY: the allocation is refused, which the caller has made safe.
    unsafe { ffi::lua_newuserdata(lua.raw, lua.shared.limit) };
    0
}

/// The only access to the stack of the running function during `'a`.
pub(super) struct Lua<'a> {
    raw: *mut ffi::lua_State,
    shared: &'a Shared,
    /// The values up to this index can be neither removed nor overwritten.
    pinned: Cell<Index>,
    is_native: bool,
}

impl<'a> Lua<'a> {
    /// # Safety
    /// `raw` is a thread of an [`Interpreter`], and is in a call to Rust that lasts for `'a`.
    unsafe fn of(raw: *mut ffi::lua_State) -> Self {
        let mut shared = ptr::null_mut();
        // SAFETY: the allocator's argument is the interpreter's `Shared`.
        unsafe {
            ffi::lua_getallocf(raw, &mut shared);
            Self { raw, shared: &*shared.cast(), pinned: 0.into(), is_native: true }
        }
    }

    /// The same stack for a while. What the result pins is free again afterwards.
    pub fn reborrow(&mut self) -> Lua<'_> {
        Lua { pinned: self.pinned.clone(), ..*self }
    }

    pub fn state(&self) -> &'a State {
        &self.shared.state
    }

    /// No Lua code may run while this is held.
    pub fn server(&self) -> RefMut<'a, dyn Server> {
        RefMut::map(self.shared.server.borrow_mut(), |server| {
            // SAFETY: `serving` holds the borrow, and the cell lends it to one user at a time.
            unsafe { server.expect("Lua runs only while it has a server").as_mut() }
        })
    }

    /// What the running script, or the last, would leave to later ones.
    #[inline]
    pub fn traces(&self) -> Traces {
        let State { json, generator, .. } = self.state();
        let has_changed_library = self.has_written_watched();
        Traces { json: json.get(), generator: generator.get(), has_changed_library }
    }

    /// Whether the script must end. If so, the function at `level` is noted as where it did.
    pub fn should_stop(&self, level: c_int) -> bool {
        let state = self.state();
        if !state.is_stopped.get() && self.server().should_stop(&self.traces()) {
            state.location.set(self.frame(level).map(|frame| (frame.source, frame.line)));
            state.is_stopped.set(true);
        }
        state.is_stopped.get()
    }

    fn set_hook_interval(&self, instructions: c_int) {
        // SAFETY: this only stores its arguments.
        unsafe { ffi::lua_sethook(self.raw, Some(hook), ffi::LUA_MASKCOUNT, instructions) };
    }

    fn note_change(&self) {
        self.shared.changes.update(|changes| changes + 1);
    }

    pub fn used_bytes(&self) -> usize {
        self.shared.used.get()
    }

    pub fn memory_limit(&self) -> usize {
        self.shared.limit
    }

    pub fn collect_garbage(&self) {
        // SAFETY: the stack's values are kept, and none has a finalizer.
        unsafe { ffi::lua_gc(self.raw, ffi::LUA_GCCOLLECT, 0) };
    }

    /// Does a bounded piece of a collection, and says whether the collection has ended.
    pub fn collect_slice(&self) -> bool {
        // SAFETY: as in `collect_garbage`.
        unsafe {
            // A script may have asked for steps of any size.
            ffi::lua_gc(self.raw, ffi::LUA_GCSETSTEPMUL, 200);
            ffi::lua_gc(self.raw, ffi::LUA_GCSTEP, 16) != 0
        }
    }

    pub fn push_kept(&self, handle: &Handle) {
        self.push_element(REGISTRY, handle.0);
    }

    /// Pops a function and its arguments, and pushes `wanted` results (all, if `None`) or an error.
    /// `handler` is the index of a function that sees an error before the stack unwinds, or 0.
    #[inline(always)]
    pub fn call(&mut self, count: i32, wanted: Option<u8>, handler: Index) -> Result<(), Failure> {
        let results = wanted.map_or(ffi::LUA_MULTRET, c_int::from);
        self.with_unpinned(count + 1);
        assert!(count >= 0 && (0..self.top() - count).contains(&handler), "the handler is below");
        let raw = self.with_room(results - count);
        self.note_change();
        // SAFETY: the values, the handler and room for the results are there. The called code
        // cannot reach the values below its function.
        self.protected(|| unsafe { ffi::lua_pcall(raw, count, results, handler) })
    }

    /// Pushes a function or an error.
    ///
    /// Lua's parser does not anchor the chunk's name, so that is kept on the stack (CVE-2025-49844).
    /// The parser takes a source that starts with an escape for bytecode, so a space goes first.
    pub fn compile(&mut self, source: &[u8], name: &[u8]) -> Result<(), Failure> {
        let spaced = source.starts_with(b"\x1b").then(|| [b" ", source].concat());
        let source = spaced.as_deref().unwrap_or(source);
        self.push_bytes(until_nul(name));
        let raw = self.with_room(1);
        // SAFETY: the source is text, there is room, and Lua ends each of its strings with a NUL.
        let outcome = self.protected(|| unsafe {
            let name = ffi::lua_tolstring(raw, -1, ptr::null_mut());
            ffi::luaL_loadbuffer(raw, source.as_ptr().cast(), source.len(), name)
        });
        self.replace(-2);
        outcome
    }

    /// `run` is a call that catches errors itself, and gives a status.
    fn protected(&self, run: impl FnOnce() -> c_int) -> Result<(), Failure> {
        self.shared.can_refuse.set(true);
        let status = run();
        self.shared.can_refuse.set(false);
        match status {
            ffi::LUA_OK => Ok(()),
            ffi::LUA_ERRMEM => Err(Failure::OutOfMemory),
            _ => Err(Failure::Error),
        }
    }

    /// Level 0 is the running function, and 1 its caller.
    pub fn frame(&self, level: c_int) -> Option<Frame> {
        // SAFETY: zeroes are a valid `lua_Debug`. `lua_getinfo` leaves null or live C strings in it.
        unsafe {
            let mut info: ffi::lua_Debug = std::mem::zeroed();
            if ffi::lua_getstack(self.raw, level, &mut info) == 0 {
                return None;
            }
            ffi::lua_getinfo(self.raw, c"nSl".as_ptr(), &mut info);
            let text = |at: *const c_char| (!at.is_null()).then(|| CStr::from_ptr(at).to_bytes());
            Some(Frame {
                is_native: text(info.what) == Some(b"C"),
                is_method: text(info.namewhat) == Some(b"method"),
                name: text(info.name).map(Vec::from),
                source: text(info.source).unwrap_or_default().into(),
                line: info.currentline,
            })
        }
    }
}
