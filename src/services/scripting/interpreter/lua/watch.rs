//! Noticing writes to objects that outlast a script.
//!
//! Lua leaves one bit of each object's mark unused. `build.rs` makes a write to a table, an upvalue
//! or a C closure that has this bit set it on the main thread too.

use mlua_sys as ffi;

use super::{Index, Kind, Lua};

const WATCHED: u8 = 1 << 7;

/// The start of each of Lua 5.1's objects.
#[repr(C)]
struct Header {
    /// All objects but strings and userdata are in one list, from the newest to the oldest.
    older: *mut Header,
    tag: u8,
    mark: u8,
}

impl Lua<'_> {
    /// Watches every object that has been made since the table at `since`.
    pub fn watch_newer_than(&mut self, since: Index) {
        assert!(self.kind(since) == Kind::Table, "only a table marks a time");
        let since = self.absolute(since);
        self.push_table(0, 0);
        // SAFETY: both tables are on the stack, and so in the list, the new one first. Nothing is
        // allocated or freed during the walk, and the collector leaves this bit alone.
        unsafe {
            let header = |index| ffi::lua_topointer(self.raw, index).cast::<Header>().cast_mut();
            let (mut object, end) = (header(-1), header(since));
            while object != end {
                (*object).mark |= WATCHED;
                object = (*object).older;
            }
        }
        self.pop(1);
    }

    /// Whether a watched object has been written to since [`Self::forget_writes`].
    #[inline]
    pub fn has_written_watched(&self) -> bool {
        // SAFETY: the main thread is a live object.
        unsafe { (*self.shared.main.get().cast::<Header>()).mark & WATCHED != 0 }
    }

    #[inline]
    pub fn forget_writes(&self) {
        // SAFETY: as in `has_written_watched`, and nothing borrows its header.
        unsafe { (*self.shared.main.get().cast::<Header>()).mark &= !WATCHED };
    }
}
