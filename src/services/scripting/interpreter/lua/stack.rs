//! Checked operations on Lua's stack.
//!
//! Reading and pushing take `&self`. Whatever can remove or overwrite a value takes `&mut self`, so
//! the compiler ends every borrow of a string first. A string that must outlast such calls is
//! *pinned*: its place, and all below, can then no longer be changed.
//!
//! Lua itself checks nothing. Here a push makes room, a read outside the stack finds
//! [`Kind::Absent`], and every other misuse is a panic.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use mlua_sys as ffi;

use super::{CAPTURED, GLOBALS, Handle, Index, Kind, Lua, Native, REGISTRY, enter};

/// What [`Lua::reserve`] leaves free, enough for temporaries and for building an error.
const STACK_SLACK: c_int = 8;

/// The start of Lua 5.1's `lua_State`. Reading it directly makes a check cheaper than a call to C.
#[repr(C)]
struct Thread {
    header: [usize; 2],
    top: *const Value,
    base: *const Value,
    global: *const c_void,
    /// The start of a `CallInfo`: its base, its function, and the end of its room.
    call: *const [*const Value; 3],
}

/// Lua 5.1's `TValue`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Value {
    /// Lua leaves it unset for nil, and half set for a boolean.
    number: MaybeUninit<f64>,
    tag: c_int,
}

impl<'a> Lua<'a> {
    pub fn top(&self) -> Index {
        let thread = self.raw.cast::<Thread>();
        // SAFETY: the thread is live, and both pointers are into its stack.
        unsafe { (*thread).top.offset_from((*thread).base) as Index }
    }

    /// An index for the same place that stays right when the top moves.
    pub fn absolute(&self, index: Index) -> Index {
        if (REGISTRY + 1..0).contains(&index) { self.top() + 1 + index } else { index }
    }

    /// Only what is on the stack, and so not the globals, the registry or what is captured.
    #[inline(always)]
    fn value(&self, index: Index) -> Option<Value> {
        let offset = self.absolute(index).wrapping_sub(1) as u32;
        // SAFETY: the offset is on the stack.
        (offset < self.top() as u32)
            .then(|| unsafe { *(*self.raw.cast::<Thread>()).base.add(offset as usize) })
    }

    #[inline(always)]
    pub fn kind(&self, index: Index) -> Kind {
        // SAFETY: only a native asks, and it has this upvalue.
        let has_captured_table = || unsafe { ffi::lua_istable(self.raw, CAPTURED) != 0 };
        let tag = match (self.value(index), index) {
            (Some(value), _) => value.tag,
            (None, GLOBALS | REGISTRY) => ffi::LUA_TTABLE,
            (None, CAPTURED) if self.is_native && has_captured_table() => ffi::LUA_TTABLE,
            (None, _) => ffi::LUA_TNONE,
        };
        match tag {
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

    /// The thread, once `count` values can be pushed.
    #[inline]
    pub(super) fn with_room(&self, count: c_int) -> *mut ffi::lua_State {
        let thread = self.raw.cast::<Thread>();
        // SAFETY: the thread is live, both pointers are into its stack, and growing cannot raise.
        unsafe {
            let room = (*(*thread).call)[2].offset_from((*thread).top);
            let fits = room >= count as isize || ffi::lua_checkstack(self.raw, count) != 0;
            assert!(fits, "code that pushes without bound reserves room first");
        }
        self.raw
    }

    /// The thread, once its top `count` values are known to be there and not pinned.
    #[inline]
    pub(super) fn with_unpinned(&mut self, count: c_int) -> *mut ffi::lua_State {
        assert!(
            (0..=self.top() - self.pinned.get()).contains(&count),
            "only unpinned values change"
        );
        self.raw
    }

    #[inline(always)]
    fn checked_table(&self, index: Index) -> Index {
        assert!(self.kind(index) == Kind::Table, "only a table has fields");
        index
    }

    /// Makes room for more values, unless the stack has reached Lua's limit of 8,000.
    #[must_use]
    pub fn reserve(&self, count: c_int) -> bool {
        // SAFETY: any count is allowed, and growing cannot raise.
        unsafe { ffi::lua_checkstack(self.raw, count + STACK_SLACK) != 0 }
    }

    #[inline(always)]
    pub fn set_top(&mut self, top: Index) {
        assert!(top >= self.pinned.get(), "only unpinned values change");
        // SAFETY: the new top is neither negative nor beyond the room.
        unsafe { ffi::lua_settop(self.with_room(top - self.top()), top) }
    }

    pub fn pop(&mut self, count: c_int) {
        let thread = self.with_unpinned(count).cast::<Thread>();
        // SAFETY: the values are there, and this is all that `lua_settop` would do.
        unsafe { (*thread).top = (*thread).top.sub(count as usize) }
    }

    /// The thread, once `index` is known to be on the stack and not pinned.
    fn with_unpinned_from(&mut self, index: Index) -> *mut ffi::lua_State {
        assert!(self.absolute(index) <= self.top(), "an index names a value");
        self.with_unpinned(self.top() + 1 - self.absolute(index))
    }

    /// Moves the top value to `index`, and those above that up.
    pub fn insert(&mut self, index: Index) {
        // SAFETY: the index is on the stack.
        unsafe { ffi::lua_insert(self.with_unpinned_from(index), index) }
    }

    /// Pops a value into the place of another, or a table into the place of [`GLOBALS`].
    pub fn replace(&mut self, index: Index) {
        let lowest = if index == GLOBALS { self.checked_table(-1) } else { index };
        self.note_change();
        // SAFETY: the index is on the stack, or the globals stay a table.
        unsafe { ffi::lua_replace(self.with_unpinned_from(lowest), index) }
    }

    pub fn is_true(&self, index: Index) -> bool {
        // SAFETY: the index names a value.
        self.kind(index) != Kind::Absent && unsafe { ffi::lua_toboolean(self.raw, index) != 0 }
    }

    /// A number, or a string that reads as one.
    #[inline(always)]
    pub fn number(&self, index: Index) -> Option<f64> {
        let value = self.value(index)?;
        // SAFETY: the index names a value, and the tag says when that is a number.
        unsafe {
            if value.tag == ffi::LUA_TNUMBER {
                return Some(value.number.assume_init());
            }
            let number = ffi::lua_tonumber(self.raw, index);
            (number != 0.0 || ffi::lua_isnumber(self.raw, index) != 0).then_some(number)
        }
    }

    /// A string, or a number, which becomes a string where it stands.
    #[inline(always)]
    pub fn bytes(&self, index: Index) -> Option<&[u8]> {
        match self.kind(index) {
            Kind::String => {}
            Kind::Number => self.note_change(),
            _ => return None,
        }
        let mut len = 0;
        // SAFETY: the string is on the stack, and stays there while `self` is borrowed. The
        // collector therefore keeps it, and strings never move or change.
        unsafe {
            let start = ffi::lua_tolstring(self.raw, index, &mut len);
            Some(std::slice::from_raw_parts(start.cast(), len))
        }
    }

    /// As [`Self::bytes`], and pins the string.
    pub fn pin_bytes(&self, index: Index) -> Option<&'a [u8]> {
        let bytes = ptr::from_ref(self.bytes(index)?);
        self.pinned.update(|pinned| pinned.max(self.absolute(index)));
        // SAFETY: nothing else can change this stack during `'a`, and `self` now refuses to.
        Some(unsafe { &*bytes })
    }

    pub fn len(&self, table: Index) -> usize {
        // SAFETY: the index names a table.
        unsafe { ffi::lua_objlen(self.raw, self.checked_table(table)) }
    }

    #[inline(always)]
    pub fn push_copy(&self, index: Index) {
        assert!(self.kind(index) != Kind::Absent, "an index names a value");
        // SAFETY: the index names a value, and there is room.
        unsafe { ffi::lua_pushvalue(self.with_room(1), index) }
    }

    pub fn push_nil(&self) {
        // SAFETY: there is room.
        unsafe { ffi::lua_pushnil(self.with_room(1)) }
    }

    pub fn push_null(&self) {
        // SAFETY: there is room.
        unsafe { ffi::lua_pushlightuserdata(self.with_room(1), ptr::null_mut()) }
    }

    pub fn push_boolean(&self, value: bool) {
        // SAFETY: there is room.
        unsafe { ffi::lua_pushboolean(self.with_room(1), value.into()) }
    }

    pub fn push_number(&self, value: impl Into<f64>) {
        let value = value.into();
        // SAFETY: there is room.
        unsafe { ffi::lua_pushnumber(self.with_room(1), value) }
    }

    pub fn push_bytes(&self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        // SAFETY: there is room, and Lua copies the bytes.
        unsafe { ffi::lua_pushlstring_(self.with_room(1), bytes.as_ptr().cast(), bytes.len()) }
    }

    /// The sizes are hints.
    pub fn push_table(&self, elements: usize, fields: u8) {
        let elements = elements.min(1 << 20) as c_int;
        // SAFETY: there is room, and both sizes are far below Lua's limit.
        unsafe { ffi::lua_createtable(self.with_room(1), elements, fields.into()) }
    }

    /// Pushes the chunk and line that the running native was called from, as errors begin with them.
    pub fn push_location(&self) {
        // SAFETY: there is room.
        unsafe { ffi::luaL_where(self.with_room(1), 1) }
    }

    /// Pops a value, and pushes a function that captures it: a table to find at [`CAPTURED`], or a
    /// function to delegate to. That function must have no upvalues, since it would see the wrong ones.
    pub fn push_closure(&mut self, native: Native) {
        self.with_unpinned(1);
        // SAFETY: the value is there, and so is room. `enter` expects these two upvalues.
        unsafe {
            assert!(ffi::lua_getupvalue(self.with_room(1), -1, 1).is_null(), "it has no upvalues");
            ffi::lua_pushlightuserdata(self.raw, native as *mut c_void);
            ffi::lua_insert(self.raw, -2);
            ffi::lua_pushcclosure(self.raw, enter, 2);
        }
    }

    /// Pushes a field of a table, and says what it is.
    #[inline(always)]
    pub fn push_field(&self, table: Index, name: impl AsRef<[u8]>) -> Kind {
        let (name, table) = (name.as_ref(), self.absolute(self.checked_table(table)));
        self.push_bytes(name);
        // SAFETY: the index names a table. The key that is overwritten is too new to be borrowed.
        unsafe { ffi::lua_rawget_(self.raw, table) };
        self.kind(-1)
    }

    /// As [`Self::push_field`], for a key that is on the stack.
    pub fn push_entry(&self, table: Index, key: Index) -> Kind {
        let table = self.absolute(self.checked_table(table));
        self.push_copy(key);
        // SAFETY: as in `push_field`.
        unsafe { ffi::lua_rawget_(self.raw, table) };
        self.kind(-1)
    }

    /// Pops a value and its key into a table, unless the key is nil or NaN.
    #[inline(always)]
    pub fn set(&mut self, table: Index) -> bool {
        let kind = self.kind(-2);
        if kind == Kind::Nil || kind == Kind::Number && self.number(-2).is_some_and(f64::is_nan) {
            self.pop(2);
            return false;
        }
        self.note_change();
        // SAFETY: the values are there, the index names a table, and the key is one that Lua takes.
        unsafe { ffi::lua_rawset(self.with_unpinned(2), self.checked_table(table)) };
        true
    }

    #[inline(always)]
    pub fn push_element(&self, table: Index, position: c_int) {
        // SAFETY: there is room, and the index names a table.
        unsafe { ffi::lua_rawgeti_(self.with_room(1), self.checked_table(table), position) }
    }

    /// Pops a value into a table.
    #[inline(always)]
    pub fn set_element(&mut self, table: Index, position: c_int) {
        self.note_change();
        // SAFETY: the value is there, and the index names a table.
        unsafe { ffi::lua_rawseti_(self.with_unpinned(1), self.checked_table(table), position) }
    }

    /// Whether there is one to push.
    pub fn push_metatable(&self, index: Index) -> bool {
        // SAFETY: the index names a value, and there is room.
        self.kind(index) != Kind::Absent
            && unsafe { ffi::lua_getmetatable(self.with_room(1), index) != 0 }
    }

    /// Pops a table, which becomes the metatable of another.
    pub fn set_metatable(&mut self, table: Index) {
        self.checked_table(-1);
        // SAFETY: both are tables.
        unsafe { ffi::lua_setmetatable(self.with_unpinned(1), self.checked_table(table)) };
    }

    /// Pops a value into the registry.
    pub fn keep(&mut self) -> Handle {
        self.with_unpinned(1);
        self.note_change();
        // SAFETY: the value is there, and so is room for a temporary.
        Handle(unsafe { ffi::luaL_ref(self.with_room(1), REGISTRY) })
    }

    pub fn release(&mut self, handle: Handle) {
        self.note_change();
        // SAFETY: there is room for a temporary. A wrong handle only clears the wrong element.
        unsafe { ffi::luaL_unref(self.with_room(1), REGISTRY, handle.0) }
    }

    /// Walks a table. A walk that is left early leaves its key on the stack, and what is above.
    #[inline(always)]
    pub fn pairs(&mut self, table: Index) -> Pairs<'_> {
        let table = self.absolute(self.checked_table(table));
        self.push_nil();
        Pairs { table, key: self.top(), changes: self.shared.changes.get(), lua: self.reborrow() }
    }
}

pub(in super::super) struct Pairs<'a> {
    lua: Lua<'a>,
    table: Index,
    key: Index,
    changes: u64,
}

impl Pairs<'_> {
    /// The stack with the next key, which is pinned, and its value on top.
    #[inline(always)]
    pub fn next(&mut self) -> Option<Lua<'_>> {
        let lua = &mut self.lua;
        if lua.top() != self.key {
            lua.set_top(self.key);
        }
        // Lua raises an error if the key is no longer in the table.
        if lua.shared.changes.get() != self.changes && lua.kind(-1) != Kind::Nil {
            assert!(lua.push_entry(self.table, -1) != Kind::Nil, "a walk's key stays in its table");
            lua.pop(1);
        }
        self.changes = lua.shared.changes.get();
        // SAFETY: the table is below the key and so is still there. The key is nil or one of its own.
        let is_found = unsafe { ffi::lua_next(lua.with_room(1), self.table) != 0 };
        is_found.then(|| Lua { pinned: self.key.into(), ..lua.reborrow() })
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::super::Interpreter;
    use super::*;

    #[test]
    fn a_pinned_string_outlasts_a_growing_stack_and_the_collector() {
        let mut interpreter = Interpreter::new(Default::default(), usize::MAX);
        let lua = &mut interpreter.lua();
        lua.push_number(1.5);
        let text = lua.pin_bytes(1).unwrap();
        (0..5000).for_each(|number| lua.push_bytes(number.to_string()));
        // SAFETY: the thread is live.
        assert_eq!([lua.top(), unsafe { ffi::lua_gettop(lua.raw) }], [5001; 2]);
        lua.set_top(1);
        lua.collect_garbage();
        assert_eq!((text, lua.kind(-1)), (&b"1.5"[..], Kind::String));
        assert_eq!([0, 2, -2, CAPTURED].map(|index| lua.kind(index)), [Kind::Absent; 4]);
    }

    #[test]
    fn a_misuse_panics_before_it_reaches_lua() {
        // The stack holds a pinned string, and a table whose only key is 1.
        let misuses: [(_, fn(&mut Lua)); _] = [
            ("unpinned", |lua| lua.pop(2)),
            ("unpinned", |lua| lua.set_top(0)),
            ("unpinned", |lua| lua.replace(1)),
            ("unpinned", |lua| _ = lua.call(1, None, 0)),
            ("unpinned", |lua| lua.pairs(2).next().unwrap().pop(2)),
            ("names a value", |lua| lua.insert(3)),
            ("names a value", |lua| lua.push_copy(-3)),
            ("only a table", |lua| lua.push_element(1, 1)),
            ("reserves room", |lua| (0..10_000).for_each(|_| lua.push_nil())),
            ("key stays", |lua| {
                let mut pairs = lua.pairs(2);
                while pairs.next().is_some_and(|lua| lua.bytes(-2).is_some()) {}
            }),
        ];
        for (expected, misuse) in misuses {
            let mut interpreter = Interpreter::new(Default::default(), usize::MAX);
            let lua = &mut interpreter.lua();
            lua.push_bytes("pinned");
            lua.pin_bytes(1);
            lua.push_table(1, 0);
            lua.push_boolean(true);
            lua.set_element(2, 1);
            let panic = catch_unwind(AssertUnwindSafe(|| misuse(lua))).expect_err(expected);
            assert!(panic.downcast_ref::<&str>().unwrap().contains(expected), "{expected}");
        }
    }
}
