//! The `struct` library: values to and from binary records, by a format.

use super::arguments::truncate;
use super::lua::{Exit, Lua, Outcome};
use super::until_nul;

const INTEGER_LIMIT: usize = 32;
const NATIVE_ALIGNMENT: usize = 8;

pub(super) fn push_library(lua: &mut Lua) {
    lua.push_table(0, 3);
    lua.set_natives(&[("pack", pack), ("unpack", unpack), ("size", size)]);
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Item {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// With size 0, the length comes from the data.
    Chars,
    Terminated,
}

struct Format<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn new(lua: &Lua<'a>) -> Result<Self, Exit> {
        let rest = until_nul(lua.string_argument(1)?);
        Ok(Self { rest, is_big_endian: false, alignment: 1 })
    }

    fn count_or(&mut self, lua: &Lua, default: usize) -> Result<usize, Exit> {
        let len = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let digits = self.rest.split_off(..len).unwrap_or_default();
        let append =
            |count: i32, digit: &u8| count.checked_mul(10)?.checked_add((digit - b'0').into());
        match digits.iter().try_fold(0, append) {
            _ if digits.is_empty() => Ok(default),
            Some(count) => Ok(count as usize),
            None => Err(lua.fail("integral size overflow")),
        }
    }

    /// The next item that stands for data, and its size.
    fn next(&mut self, lua: &Lua) -> Result<Option<(Item, usize)>, Exit> {
        while let Some(&option) = self.rest.split_off_first() {
            let integer = if option.is_ascii_lowercase() { Item::Signed } else { Item::Unsigned };
            return Ok(Some(match option {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => match self.count_or(lua, 4)? {
                    size @ ..=INTEGER_LIMIT => (integer, size),
                    size => {
                        return Err(lua.fail(format!(
                            "integral size {size} is larger than limit of {INTEGER_LIMIT}"
                        )));
                    }
                },
                b'f' => (Item::Float, 4),
                b'd' => (Item::Float, 8),
                b'x' => (Item::Padding, 1),
                b'c' => (Item::Chars, self.count_or(lua, 1)?),
                b's' => (Item::Terminated, 0),
                _ => {
                    self.apply(lua, option)?;
                    continue;
                }
            }));
        }
        Ok(None)
    }

    fn apply(&mut self, lua: &Lua, option: u8) -> Result<(), Exit> {
        match option {
            b' ' => {}
            b'<' | b'>' => self.is_big_endian = option == b'>',
            b'!' => match self.count_or(lua, NATIVE_ALIGNMENT)? {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                other => {
                    return Err(lua.fail(format!("alignment {other} is not a power of 2")));
                }
            },
            _ => {
                let reason = format!("invalid format option '{}'", char::from(option));
                return Err(lua.bad_argument(1, &reason));
            }
        }
        Ok(())
    }

    /// Where an item starts, after one that ended at `offset`.
    fn aligned(&self, offset: usize, item: Item, size: usize) -> usize {
        let unit = if item == Item::Chars { 1 } else { size.clamp(1, self.alignment) };
        offset + ((unit - (offset & (unit - 1))) & (unit - 1))
    }

    /// Turns the bytes of a number from little-endian to the format's order, or back.
    fn reorder(&self, bytes: &mut [u8]) {
        if self.is_big_endian {
            bytes.reverse();
        }
    }
}

fn pack(lua: &mut Lua) -> Outcome {
    let (mut format, mut out, mut position) = (Format::new(lua)?, Vec::new(), 1);
    // Redis reports the first missing argument as nil.
    lua.push_nil();
    while let Some((item, size)) = format.next(lua)? {
        out.resize(format.aligned(out.len(), item, size), 0);
        position += i32::from(item != Item::Padding);
        match item {
            Item::Padding => out.push(0),
            Item::Chars | Item::Terminated => {
                let text = lua.string_argument(position)?;
                let text = if size == 0 { Some(text) } else { text.get(..size) };
                out.extend(text.ok_or_else(|| lua.bad_argument(position + 1, "string too short"))?);
                out.extend((item == Item::Terminated).then_some(0));
            }
            Item::Signed | Item::Unsigned | Item::Float => {
                let bits = match (item, lua.number_argument(position)?) {
                    (Item::Float, value) if size == 4 => (value as f32).to_bits().into(),
                    (Item::Float, value) => value.to_bits(),
                    (_, value) if value < 0.0 => truncate(value).cast_unsigned(),
                    (_, value) => value as u64,
                };
                let start = out.len();
                out.extend(bits.to_le_bytes());
                out.resize(start + size, 0);
                format.reorder(&mut out[start..]);
            }
        }
        lua.check_memory(out.len())?;
    }
    lua.push_bytes(out);
    Ok(1)
}

fn unpack(lua: &mut Lua) -> Outcome {
    let (mut format, data) = (Format::new(lua)?, lua.string_argument(2)?);
    let first = if lua.is_omitted(3) { 1 } else { truncate(lua.number_argument(3)?) };
    let too_short = |lua: &Lua| lua.bad_argument(2, "data string too short");
    let mut offset = match first {
        0 => return Err(lua.bad_argument(3, "offset must be 1 or greater")),
        ..0 => return Err(too_short(lua)),
        _ => first as usize - 1,
    };
    lua.set_top(2);
    while let Some((item, mut size)) = format.next(lua)? {
        offset = format.aligned(offset, item, size);
        let rest = data.get(offset..).filter(|rest| rest.len() >= size);
        let rest = rest.ok_or_else(|| too_short(lua))?;
        if !lua.reserve(2) {
            return Err(lua.fail("stack overflow (too many results)"));
        }
        match item {
            Item::Padding => {}
            Item::Chars => {
                if size == 0 {
                    let previous = lua.number(-1).filter(|_| lua.top() > 2);
                    let previous =
                        previous.ok_or_else(|| lua.fail("format 'c0' needs a previous size"))?;
                    size = truncate(previous) as usize;
                    lua.pop(1);
                }
                lua.push_bytes(rest.get(..size).ok_or_else(|| too_short(lua))?);
            }
            Item::Terminated => {
                let end = memchr::memchr(0, rest);
                size = 1 + end.ok_or_else(|| lua.fail("unfinished string in data"))?;
                lua.push_bytes(&rest[..size - 1]);
            }
            Item::Signed | Item::Unsigned | Item::Float => {
                let mut bytes = [0; INTEGER_LIMIT];
                bytes[..size].copy_from_slice(&rest[..size]);
                format.reorder(&mut bytes[..size]);
                let bits = u64::from_le_bytes(bytes.as_chunks().0[0]);
                let unused = 64 - 8 * size.clamp(1, 8);
                lua.push_number(match item {
                    Item::Float if size == 4 => f32::from_bits(bits as u32).into(),
                    Item::Float => f64::from_bits(bits),
                    Item::Signed => ((bits << unused).cast_signed() >> unused) as f64,
                    _ => bits as f64,
                });
            }
        }
        offset += size;
    }
    lua.push_number(offset as f64 + 1.0);
    Ok(lua.top() - 2)
}

fn size(lua: &mut Lua) -> Outcome {
    let (mut format, mut total) = (Format::new(lua)?, 0);
    while let Some((item, size)) = format.next(lua)? {
        total = match (item, size) {
            (Item::Terminated, _) => {
                return Err(lua.bad_argument(1, "option 's' has no fixed size"));
            }
            (Item::Chars, 0) => return Err(lua.bad_argument(1, "option 'c0' has no fixed size")),
            _ => format.aligned(total, item, size) + size,
        };
    }
    lua.push_number(total as f64);
    Ok(1)
}
