//! What natives share: reading their arguments, failing as Lua's own library does, and named fields.

use super::lua::{Exit, Index, Kind, Lua, Native};

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Absent => "no value",
            Self::Nil => "nil",
            Self::Boolean => "boolean",
            Self::Null => "userdata",
            Self::Number => "number",
            Self::String => "string",
            Self::Table => "table",
            Self::Function => "function",
            Self::Thread => "thread",
        }
    }
}

/// A cast as C does it on x86-64, where whatever is out of range gives the lowest integer.
pub(super) fn truncate(value: f64) -> i64 {
    if value < i64::MAX as f64 { value as i64 } else { i64::MIN }
}

impl<'a> Lua<'a> {
    /// An error that begins with the chunk and line of the call.
    #[cold]
    pub fn fail(&self, text: impl AsRef<[u8]>) -> Exit {
        self.push_location();
        self.raise([self.string(-1), text.as_ref()].concat())
    }

    #[cold]
    pub fn raise(&self, text: impl AsRef<[u8]>) -> Exit {
        self.push_bytes(text);
        Exit::Raise
    }

    #[cold]
    pub fn bad_argument(&self, position: Index, reason: &str) -> Exit {
        let (name, is_method) = self.frame(0).map_or((None, false), |at| (at.name, at.is_method));
        let name = String::from_utf8_lossy(name.as_deref().unwrap_or(b"?"));
        self.fail(match position - Index::from(is_method) {
            0 if is_method => format!("calling '{name}' on bad self ({reason})"),
            position => format!("bad argument #{position} to '{name}' ({reason})"),
        })
    }

    #[cold]
    pub fn wrong_kind(&self, position: Index, expected: Kind) -> Exit {
        let (expected, found) = (expected.name(), self.kind(position).name());
        self.bad_argument(position, &format!("{expected} expected, got {found}"))
    }

    /// Natives are never refused memory, so one that builds without bound checks as it goes.
    /// `pending` is how many bytes the native holds outside Lua.
    #[inline]
    pub fn check_memory(&self, pending: usize) -> Result<(), Exit> {
        let fits = self.used_bytes().saturating_add(pending) <= self.memory_limit();
        if fits { Ok(()) } else { Err(self.raise("not enough memory")) }
    }

    pub fn is_omitted(&self, position: Index) -> bool {
        matches!(self.kind(position), Kind::Absent | Kind::Nil)
    }

    #[inline]
    pub fn number_argument(&self, position: Index) -> Result<f64, Exit> {
        self.number(position).ok_or_else(|| self.wrong_kind(position, Kind::Number))
    }

    /// As a C `int`, which wraps.
    pub fn int_argument(&self, position: Index) -> Result<i32, Exit> {
        Ok(truncate(self.number_argument(position)?) as i32)
    }

    pub fn optional_int(&self, position: Index) -> Result<Option<i32>, Exit> {
        (!self.is_omitted(position)).then(|| self.int_argument(position)).transpose()
    }

    /// The argument is pinned, so its bytes last for the whole call.
    pub fn string_argument(&self, position: Index) -> Result<&'a [u8], Exit> {
        self.pin_bytes(position).ok_or_else(|| self.wrong_kind(position, Kind::String))
    }

    /// Empty for a value that is neither a string nor a number.
    pub fn string(&self, index: Index) -> &[u8] {
        self.bytes(index).unwrap_or_default()
    }

    /// Pops a value into a field of a table.
    pub fn set_field(&mut self, table: Index, name: &str) {
        let table = self.absolute(table);
        self.push_bytes(name);
        self.insert(-2);
        self.set(table);
    }

    /// Replaces the value on top by a table with just that field.
    pub fn wrap_in_field(&mut self, name: &str) {
        self.push_table(0, 1);
        self.insert(-2);
        self.set_field(-2, name);
    }

    pub fn push_native(&mut self, native: Native) {
        self.push_nil();
        self.push_closure(native);
    }

    /// Adds functions to the table on top.
    pub fn set_natives(&mut self, natives: &[(&str, Native)]) {
        for (name, native) in natives {
            self.push_native(*native);
            self.set_field(-2, name);
        }
    }

    /// Adds strings to the table on top.
    pub fn set_strings(&mut self, strings: &[(&str, &str)]) {
        for (name, text) in strings {
            self.push_bytes(text);
            self.set_field(-2, name);
        }
    }
}
