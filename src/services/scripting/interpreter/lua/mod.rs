//! Lua's C interface, cut down to the calls that cannot raise an error.
//!
//! Lua raises errors with `longjmp`, which must not pass over a Rust frame that owns anything.
//! Nothing here runs a metamethod, and allocation is only ever refused while Lua's own code runs.
//! A [`Native`] returns its error, and [`enter`] raises it once every other Rust frame is gone.
//!
//! The rest of `script` keeps to the rules of Lua's stack, which builds with debug assertions check:
//! an index names a value that is there, and a table where one is needed; a function pushes fewer
//! than 20 values unless it has called [`Lua::reserve`]; and the bytes of a string are used only
//! while the string stays on the stack.

#![expect(unsafe_code, reason = "the C interface of Lua")]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{self, NonNull};

use mimalloc::sys as heap;
use mlua_sys as ffi;

use super::Server;
use super::vm::State;

/// How many instructions run between two questions to [`Server::should_stop`].
const HOOK_INTERVAL: c_int = 2000;
/// What [`Lua::reserve`] leaves free, enough for temporaries and for building an error.
const STACK_SLACK: c_int = 8;

/// A place on the stack: from 1 at the bottom, or from -1 at the top.
pub(super) type Index = c_int;

pub(super) const GLOBALS: Index = ffi::LUA_GLOBALSINDEX;
pub(super) const REGISTRY: Index = ffi::LUA_REGISTRYINDEX;
/// The value that [`Lua::push_closure`] gave the running native.
pub(super) const CAPTURED: Index = ffi::lua_upvalueindex(2);

/// A function that scripts can call. It says how many results it has pushed.
pub(super) type Native = fn(Lua) -> Result<c_int, Exit>;

/// How a native ends if it does not return.
#[derive(Debug)]
pub(super) enum Exit {
    /// With the value on top as its error.
    Raise,
    /// By handing its arguments to the function of Lua's library that it captured.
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
    used: Cell<usize>,
    limit: usize,
    /// Lua's own code is running, so an allocation may be refused.
    can_refuse: Cell<bool>,
    server: Cell<Option<NonNull<dyn Server>>>,
    state: State,
}

/// Owns a Lua state.
pub(super) struct Interpreter(NonNull<Shared>);

// SAFETY: it alone owns the state, which is tied to no thread. `server` is empty between calls.
unsafe impl Send for Interpreter {}

impl Interpreter {
    /// It has the base, string, table and math libraries, unguarded.
    pub fn new(state: State, limit: usize) -> Self {
        let (main, used, can_refuse, server) = Default::default();
        let shared = Box::new(Shared { main, used, limit, can_refuse, server, state });
        let this = Self(NonNull::from(Box::leak(shared)));
        // SAFETY: `Shared` outlives the state, and no allocation is refused yet.
        let main = unsafe { ffi::lua_newstate(allocate, this.0.as_ptr().cast()) };
        this.lua().shared.main.set(main);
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

    #[inline]
    pub fn lua(&self) -> Lua<'_> {
        // SAFETY: it lives until `drop`, and is only ever shared.
        let shared = unsafe { self.0.as_ref() };
        Lua { raw: shared.main.get(), shared }
    }

    /// Makes `server` available to natives for as long as `work` runs.
    #[inline]
    pub fn serving<T>(&mut self, server: &mut dyn Server, work: impl FnOnce(Lua) -> T) -> T {
        // SAFETY: only the lifetime changes, and the pointer is removed before that ends.
        let server = unsafe {
            std::mem::transmute::<NonNull<dyn Server + '_>, NonNull<dyn Server>>(server.into())
        };
        let lua = self.lua();
        lua.shared.server.set(Some(server));
        let result = work(lua);
        lua.shared.server.set(None);
        result
    }
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        // SAFETY: no `Lua` outlives the borrow of `self`, and the box was leaked in `new`.
        unsafe {
            ffi::lua_close(self.lua().raw);
            drop(Box::from_raw(self.0.as_ptr()));
        }
    }
}

/// It goes round the counting allocator, since Redis leaves Lua out of `used_memory`.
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
            heap::mi_free(block);
            return ptr::null_mut();
        }
        let block = if old == 0 { heap::mi_malloc(new) } else { heap::mi_realloc(block, new) };
        if block.is_null() {
            shared.used.set(used - new + old);
        }
        block
    }
}

/// The C function behind every native.
unsafe extern "C-unwind" fn enter(raw: *mut ffi::lua_State) -> c_int {
    // SAFETY: `push_closure` made the first upvalue a `Native`. This frame owns nothing, so errors
    // may pass over it.
    unsafe {
        let lua = Lua::of(raw);
        let native = ffi::lua_touserdata(raw, ffi::lua_upvalueindex(1));
        let native = std::mem::transmute::<*mut c_void, Native>(native);
        lua.shared.can_refuse.set(false);
        let outcome = native(lua);
        lua.shared.can_refuse.set(true);
        match outcome {
            Ok(results) => results,
            Err(Exit::Raise) => ffi::lua_error(raw),
            Err(Exit::Delegate) => ffi::lua_tocfunction(raw, CAPTURED).map_or(0, |run| run(raw)),
            Err(Exit::Stop) => stop(lua),
        }
    }
}

unsafe extern "C-unwind" fn hook(raw: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: Lua's own code is running, and this frame owns nothing.
    unsafe {
        let lua = Lua::of(raw);
        if lua.should_stop(0) {
            stop(lua);
        } else if ffi::lua_gethookcount(raw) != HOOK_INTERVAL {
            lua.set_hook_interval(HOOK_INTERVAL);
        }
    }
}

/// Unwinds, and does so again at every instruction, so that `pcall` cannot keep the script alive.
/// It raises a memory error, since any other would run `xpcall`'s handler with the hook off.
///
/// # Safety
/// Allocations can be refused, and no frame up to Lua's own owns anything.
unsafe fn stop(lua: Lua) -> c_int {
    lua.set_hook_interval(1);
    Lua { raw: lua.shared.main.get(), ..lua }.set_hook_interval(1);
    // SAFETY: as the caller promises.
    unsafe { ffi::lua_newuserdata(lua.raw, lua.shared.limit) };
    0
}

/// The stack of the running function.
#[derive(Clone, Copy)]
pub(super) struct Lua<'a> {
    raw: *mut ffi::lua_State,
    shared: &'a Shared,
}

/// Calls a function of the C interface that is safe under this file's rules.
macro_rules! c {
    ($function:ident($lua:expr $(, $argument:expr)*)) => {
        // SAFETY: the state is live, the call cannot raise, and its caller keeps the stack's rules.
        unsafe { ffi::$function($lua.raw $(, $argument)*) }
    };
}

impl<'a> Lua<'a> {
    /// # Safety
    /// `raw` is a thread of an [`Interpreter`] that lives for `'a`.
    #[inline]
    unsafe fn of(raw: *mut ffi::lua_State) -> Self {
        let mut shared = ptr::null_mut();
        // SAFETY: the allocator's argument is the interpreter's `Shared`.
        unsafe {
            ffi::lua_getallocf(raw, &mut shared);
            Self { raw, shared: &*shared.cast() }
        }
    }

    #[inline]
    pub fn state(self) -> &'a State {
        &self.shared.state
    }

    /// `work` must not run Lua code.
    #[inline]
    pub fn with_server<T>(self, work: impl FnOnce(&mut dyn Server) -> T) -> T {
        let mut server = self.shared.server.take().expect("Lua runs only while it has a server");
        // SAFETY: `serving` holds the borrow, and the pointer is out of its cell meanwhile.
        let result = work(unsafe { server.as_mut() });
        self.shared.server.set(Some(server));
        result
    }

    fn set_hook_interval(self, instructions: c_int) {
        c!(lua_sethook(self, Some(hook), ffi::LUA_MASKCOUNT, instructions));
    }

    #[inline]
    pub fn used_bytes(self) -> usize {
        self.shared.used.get()
    }

    #[inline]
    pub fn memory_limit(self) -> usize {
        self.shared.limit
    }

    pub fn collect_garbage(self) {
        c!(lua_gc(self, ffi::LUA_GCCOLLECT, 0));
    }

    /// Does a bounded piece of a collection, and says whether that finished it.
    pub fn collect_slice(self) -> bool {
        // A script may have asked for steps of any size.
        c!(lua_gc(self, ffi::LUA_GCSETSTEPMUL, 200));
        c!(lua_gc(self, ffi::LUA_GCSTEP, 16)) != 0
    }

    /// Makes room for more values, unless the stack has reached Lua's limit of 8,000.
    #[inline]
    #[must_use]
    pub fn reserve(self, count: c_int) -> bool {
        c!(lua_checkstack(self, count + STACK_SLACK)) != 0
    }

    #[inline]
    pub fn top(self) -> Index {
        c!(lua_gettop(self))
    }

    #[inline]
    pub fn set_top(self, top: Index) {
        c!(lua_settop(self, top));
    }

    #[inline]
    pub fn pop(self, count: c_int) {
        self.set_top(-count - 1);
    }

    /// Moves the top value to `index`, and those above that up.
    pub fn insert(self, index: Index) {
        c!(lua_insert(self, index));
    }

    /// Pops a value into the place of another.
    pub fn replace(self, index: Index) {
        c!(lua_replace(self, index));
    }

    #[inline]
    pub fn kind(self, index: Index) -> Kind {
        match c!(lua_type(self, index)) {
            ffi::LUA_TNIL => Kind::Nil,
            ffi::LUA_TBOOLEAN => Kind::Boolean,
            ffi::LUA_TLIGHTUSERDATA | ffi::LUA_TUSERDATA => Kind::Null,
            ffi::LUA_TNUMBER => Kind::Number,
            ffi::LUA_TSTRING => Kind::String,
            ffi::LUA_TTABLE => Kind::Table,
            ffi::LUA_TFUNCTION => Kind::Function,
            ffi::LUA_TTHREAD => Kind::Thread,
            _ => Kind::Absent,
        }
    }

    #[inline]
    pub fn is_true(self, index: Index) -> bool {
        c!(lua_toboolean(self, index)) != 0
    }

    /// A number, or a string that reads as one.
    #[inline]
    pub fn number(self, index: Index) -> Option<f64> {
        let value = c!(lua_tonumber(self, index));
        (value != 0.0 || c!(lua_isnumber(self, index)) != 0).then_some(value)
    }

    /// A string, or a number, which becomes a string where it stands.
    #[inline]
    pub fn bytes(self, index: Index) -> Option<&'a [u8]> {
        let mut len = 0;
        let start = c!(lua_tolstring(self, index, &mut len));
        // SAFETY: strings never move or change, and this one is used only while on the stack.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), len) })
    }

    pub fn len(self, index: Index) -> usize {
        c!(lua_objlen(self, index))
    }

    #[inline]
    pub fn push_copy(self, index: Index) {
        c!(lua_pushvalue(self, index));
    }

    #[inline]
    pub fn push_nil(self) {
        c!(lua_pushnil(self));
    }

    pub fn push_null(self) {
        c!(lua_pushlightuserdata(self, ptr::null_mut()));
    }

    #[inline]
    pub fn push_boolean(self, value: bool) {
        c!(lua_pushboolean(self, value.into()));
    }

    #[inline]
    pub fn push_number(self, value: impl Into<f64>) {
        c!(lua_pushnumber(self, value.into()));
    }

    #[inline]
    pub fn push_bytes(self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        c!(lua_pushlstring_(self, bytes.as_ptr().cast(), bytes.len()));
    }

    /// The sizes are hints.
    #[inline]
    pub fn push_table(self, elements: usize, fields: c_int) {
        c!(lua_createtable(self, elements.min(1 << 20) as c_int, fields));
    }

    /// Pushes the place that the running native was called from, as errors begin with it.
    pub fn push_place(self) {
        c!(luaL_where(self, 1));
    }

    /// Pops a value, and pushes a function that finds it at [`CAPTURED`].
    pub fn push_closure(self, native: Native) {
        c!(lua_pushlightuserdata(self, native as *mut c_void));
        self.insert(-2);
        c!(lua_pushcclosure(self, enter, 2));
    }

    /// Replaces the key on top by its value.
    #[inline]
    pub fn get(self, table: Index) {
        c!(lua_rawget_(self, table));
    }

    /// Pops a value and its key into a table, unless the key is nil or NaN.
    #[inline]
    pub fn set(self, table: Index) -> bool {
        let is_key = match self.kind(-2) {
            Kind::Number => self.number(-2).is_some_and(|key| !key.is_nan()),
            kind => kind != Kind::Nil,
        };
        if is_key {
            c!(lua_rawset(self, table))
        } else {
            self.pop(2)
        }
        is_key
    }

    #[inline]
    pub fn push_element(self, table: Index, position: c_int) {
        c!(lua_rawgeti_(self, table, position));
    }

    /// Pops a value into a table.
    #[inline]
    pub fn set_element(self, table: Index, position: c_int) {
        c!(lua_rawseti_(self, table, position));
    }

    /// Replaces the key on top, which is nil or one that this gave, by the next key and its value.
    #[inline]
    pub fn next(self, table: Index) -> bool {
        c!(lua_next(self, table)) != 0
    }

    /// Whether there is one to push.
    #[inline]
    pub fn push_metatable(self, index: Index) -> bool {
        c!(lua_getmetatable(self, index)) != 0
    }

    /// Pops a table, which becomes the metatable of a value.
    pub fn set_metatable(self, index: Index) {
        c!(lua_setmetatable(self, index));
    }

    /// Pops a value and keeps it.
    pub fn keep(self) -> Handle {
        Handle(c!(luaL_ref(self, REGISTRY)))
    }

    #[inline]
    pub fn push_kept(self, handle: &Handle) {
        self.push_element(REGISTRY, handle.0);
    }

    pub fn release(self, handle: Handle) {
        c!(luaL_unref(self, REGISTRY, handle.0));
    }

    pub fn release_all(self) {
        for handle in 1..=self.len(REGISTRY) {
            self.push_nil();
            self.set_element(REGISTRY, handle as c_int);
        }
    }

    /// Pops a function and its arguments, and pushes `results` values (all, if `None`) or an error.
    /// `handler` is the index of a function that sees an error before the stack unwinds, or 0.
    #[inline]
    pub fn call(self, count: c_int, results: Option<c_int>, handler: Index) -> Result<(), Failure> {
        let results = results.unwrap_or(ffi::LUA_MULTRET);
        self.protected(|| c!(lua_pcall(self, count, results, handler)))
    }

    /// Pushes a function or an error. The string on top is the name of the chunk, and has no NUL.
    ///
    /// Lua's parser does not anchor that name, so it must be on the stack (CVE-2025-49844). It would
    /// also take a source that starts with an escape for bytecode, so a space goes ahead of that.
    pub fn compile(self, source: &[u8]) -> Result<(), Failure> {
        let spaced = source.starts_with(b"\x1b").then(|| [b" ", source].concat());
        let source = spaced.as_deref().unwrap_or(source);
        let name = c!(lua_tolstring(self, -1, ptr::null_mut()));
        self.protected(|| c!(luaL_loadbuffer(self, source.as_ptr().cast(), source.len(), name)))
    }

    /// `run` is a call that catches errors itself, and gives a status.
    #[inline]
    fn protected(self, run: impl FnOnce() -> c_int) -> Result<(), Failure> {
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
    pub fn frame(self, level: c_int) -> Option<Frame> {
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
