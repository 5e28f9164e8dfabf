//! The `cmsgpack` library. Like Redis's, it knows neither the binary nor the extension types.

use std::ffi::c_int;

use super::lua::{Exit, Index, Kind, Lua, Outcome};
use super::values::{array_keys, count_pairs};

/// Tables that are nested deeper are packed as nil, which also ends a cycle.
const PACKING_DEPTH: usize = 16;

const NIL: u8 = 0xc0;
const FALSE: u8 = 0xc2;
const TRUE: u8 = 0xc3;
const FLOAT: u8 = 0xca;
const DOUBLE: u8 = 0xcb;
/// Each of these is the first of the markers for 1, 2, 4 and 8 bytes.
const UNSIGNED: u8 = 0xcc;
const SIGNED: u8 = 0xd0;
/// The first of those for a length in 1, 2 and 4 bytes.
const STRING: u8 = 0xd9;
/// The first of those for a length in 2 and 4 bytes.
const ARRAY: u8 = 0xdc;
const MAP: u8 = 0xde;
/// These have the length in their low bits.
const SHORT_MAP: u8 = 0x80;
const SHORT_ARRAY: u8 = 0x90;
const SHORT_STRING: u8 = 0xa0;

pub(super) fn push_library(lua: &mut Lua) {
    lua.push_table(0, 8);
    lua.set_natives(&[
        ("pack", pack),
        ("unpack", |lua| unpack(lua, 0, 0)),
        ("unpack_one", |lua| unpack(lua, 1, lua.optional_int(2)?.unwrap_or(0))),
        ("unpack_limit", |lua| {
            unpack(lua, lua.int_argument(2)?, lua.optional_int(3)?.unwrap_or(0))
        }),
    ]);
    lua.set_strings(&[("_NAME", "cmsgpack"), ("_VERSION", "lua-cmsgpack 0.4.0")]);
}

fn pack(lua: &mut Lua) -> Outcome {
    if lua.top() == 0 {
        return Err(lua.bad_argument(0, "MessagePack pack needs input."));
    } else if !lua.reserve(2 * PACKING_DEPTH as c_int) {
        return Err(lua.bad_argument(0, "Too many arguments for MessagePack pack."));
    }
    let mut packer = Packer { out: Vec::new() };
    (1..=lua.top()).try_for_each(|position| packer.value(lua, position, 0))?;
    lua.push_bytes(packer.out);
    Ok(1)
}

struct Packer {
    out: Vec<u8>,
}

impl Packer {
    /// `index` counts from the bottom.
    fn value(&mut self, lua: &mut Lua, index: Index, depth: usize) -> Result<(), Exit> {
        match lua.kind(index) {
            Kind::Boolean => self.out.push(if lua.is_true(index) { TRUE } else { FALSE }),
            Kind::Number => self.number(lua.number(index).unwrap_or_default()),
            Kind::String => {
                let bytes = lua.string(index);
                match bytes.len() {
                    len @ ..32 => self.out.push(SHORT_STRING | len as u8),
                    len => self.unsigned(STRING, len as u64),
                }
                self.out.extend_from_slice(bytes);
            }
            Kind::Table if depth < PACKING_DEPTH => self.table(lua, index, depth + 1)?,
            _ => self.out.push(NIL),
        }
        lua.check_memory(self.out.len())
    }

    /// A marker, and the low `1 << scale` bytes of `bits`.
    fn scaled(&mut self, marker: u8, scale: u8, bits: u64) {
        self.out.push(marker);
        self.out.extend_from_slice(&bits.to_be_bytes()[8 - (1 << scale)..]);
    }

    fn unsigned(&mut self, first_marker: u8, value: u64) {
        let scale = (0..3).find(|scale| value >> (8 << scale) == 0).unwrap_or(3);
        self.scaled(first_marker + scale, scale, value);
    }

    fn number(&mut self, value: f64) {
        let whole = super::arguments::truncate(value);
        match whole {
            _ if whole as f64 != value && f64::from(value as f32) == value => {
                self.scaled(FLOAT, 2, (value as f32).to_bits().into());
            }
            _ if whole as f64 != value => self.scaled(DOUBLE, 3, value.to_bits()),
            -32..128 => self.out.push(whole as u8),
            128.. => self.unsigned(UNSIGNED, whole as u64),
            _ => {
                let scale = (0..3).find(|scale| whole >> ((8 << scale) - 1) == -1).unwrap_or(3);
                self.scaled(SIGNED + scale, scale, whole as u64);
            }
        }
    }

    fn table(&mut self, lua: &mut Lua, table: Index, depth: usize) -> Result<(), Exit> {
        let top = lua.top();
        let array_len = array_keys(lua, table).and_then(|(len, last)| (len == last).then_some(len));
        lua.set_top(top);
        let (short, long) =
            if array_len.is_some() { (SHORT_ARRAY, ARRAY) } else { (SHORT_MAP, MAP) };
        match array_len.unwrap_or_else(|| count_pairs(lua, table)) as u64 {
            len @ ..16 => self.out.push(short | len as u8),
            len @ ..0x10000 => self.scaled(long, 1, len),
            len => self.scaled(long + 1, 2, len),
        }
        if let Some(len) = array_len {
            for position in 1..=len as c_int {
                lua.push_element(table, position);
                self.value(lua, top + 1, depth)?;
                lua.pop(1);
            }
            return Ok(());
        }
        let mut pairs = lua.pairs(table);
        while let Some(lua) = &mut pairs.next() {
            self.value(lua, top + 1, depth)?;
            self.value(lua, top + 2, depth)?;
        }
        Ok(())
    }
}

/// Gives every value, unless there is a limit or an offset. Then the next offset comes first.
fn unpack(lua: &mut Lua, limit: i32, offset: i32) -> Outcome {
    let input = lua.string_argument(1)?;
    let len = input.len();
    if offset < 0 || limit < 0 {
        let text = format!("Invalid request to unpack with offset of {offset} and limit of {len}.");
        return Err(lua.fail(text));
    }
    let Some(rest) = input.get(offset as usize..) else {
        return Err(lua.fail(format!("Start offset {offset} greater than input length {len}.")));
    };
    let takes_all = limit == 0 && offset == 0;
    let (mut unpacker, mut count) = (Unpacker { rest }, 0);
    lua.set_top(1);
    while !unpacker.rest.is_empty() && (takes_all || count < limit) {
        unpacker.value(lua)?;
        count += 1;
    }
    if !takes_all {
        let left = unpacker.rest.len();
        lua.push_number(if left == 0 { -1.0 } else { (len - left) as f64 });
        lua.insert(2);
    }
    Ok(lua.top() - 1)
}

struct Unpacker<'a> {
    rest: &'a [u8],
}

impl<'a> Unpacker<'a> {
    fn take(&mut self, lua: &Lua, len: u64) -> Result<&'a [u8], Exit> {
        self.rest.split_off(..len as usize).ok_or_else(|| lua.fail("Missing bytes in input."))
    }

    /// A big-endian integer of `1 << scale` bytes.
    fn scaled(&mut self, lua: &Lua, scale: u8) -> Result<u64, Exit> {
        Ok(self.take(lua, 1 << scale)?.iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte)))
    }

    /// Each level of nesting takes a place on Lua's stack, whose limit thus bounds the recursion.
    fn value(&mut self, lua: &mut Lua) -> Result<(), Exit> {
        if !lua.reserve(2) {
            return Err(lua.fail("stack overflow (in function mp_decode_to_lua_array)"));
        }
        lua.check_memory(0)?;
        match self.scaled(lua, 0)? as u8 {
            marker @ (..SHORT_MAP | 0xe0..) => lua.push_number(marker.cast_signed()),
            marker @ SHORT_MAP..SHORT_ARRAY => self.map(lua, (marker - SHORT_MAP).into())?,
            marker @ SHORT_ARRAY..SHORT_STRING => self.array(lua, (marker - SHORT_ARRAY).into())?,
            marker @ SHORT_STRING..NIL => lua.push_bytes(self.take(lua, (marker & 31).into())?),
            NIL => lua.push_nil(),
            marker @ (FALSE | TRUE) => lua.push_boolean(marker == TRUE),
            FLOAT => lua.push_number(f32::from_bits(self.scaled(lua, 2)? as u32)),
            DOUBLE => lua.push_number(f64::from_bits(self.scaled(lua, 3)?)),
            // Redis too reads the largest as signed.
            marker @ UNSIGNED..SIGNED => {
                lua.push_number(self.scaled(lua, marker - UNSIGNED)?.cast_signed() as f64);
            }
            marker @ SIGNED..0xd4 => {
                let unused = 64 - (8 << (marker - SIGNED));
                let bits = self.scaled(lua, marker - SIGNED)? << unused;
                lua.push_number((bits.cast_signed() >> unused) as f64);
            }
            marker @ STRING..ARRAY => {
                let len = self.scaled(lua, marker - STRING)?;
                lua.push_bytes(self.take(lua, len)?);
            }
            marker @ ARRAY..0xe0 => {
                let len = self.scaled(lua, 1 + marker % 2)?;
                if marker < MAP { self.array(lua, len)? } else { self.map(lua, len)? }
            }
            _ => return Err(lua.fail("Bad data format in input.")),
        }
        Ok(())
    }

    fn array(&mut self, lua: &mut Lua, len: u64) -> Result<(), Exit> {
        lua.push_table((len as usize).min(self.rest.len()), 0);
        for position in 1..=len {
            self.value(lua)?;
            lua.set_element(-2, position as c_int);
        }
        Ok(())
    }

    fn map(&mut self, lua: &mut Lua, len: u64) -> Result<(), Exit> {
        lua.push_table(0, 0);
        for _ in 0..len {
            self.value(lua)?;
            self.value(lua)?;
            let key = if lua.kind(-2) == Kind::Nil { "nil" } else { "NaN" };
            if !lua.set(-3) {
                return Err(lua.raise(format!("table index is {key}")));
            }
        }
        Ok(())
    }
}
