//! The `bit` library: operations on numbers as 32-bit integers.

use super::lua::{Exit, Index, Lua, Outcome};

pub(super) fn push_library(lua: &mut Lua) {
    lua.push_table(0, 12);
    lua.set_natives(&[
        ("tobit", |lua| return_bits(lua, bits(lua, 1)?)),
        ("bnot", |lua| return_bits(lua, !bits(lua, 1)?)),
        ("bswap", |lua| return_bits(lua, bits(lua, 1)?.swap_bytes())),
        ("band", |lua| fold(lua, |a, b| a & b)),
        ("bor", |lua| fold(lua, |a, b| a | b)),
        ("bxor", |lua| fold(lua, |a, b| a ^ b)),
        ("lshift", |lua| shift(lua, u32::wrapping_shl)),
        ("rshift", |lua| shift(lua, u32::wrapping_shr)),
        ("arshift", |lua| shift(lua, |a, by| a.cast_signed().wrapping_shr(by).cast_unsigned())),
        ("rol", |lua| shift(lua, u32::rotate_left)),
        ("ror", |lua| shift(lua, u32::rotate_right)),
        ("tohex", tohex),
    ]);
}

/// Adding 1.5 × 2^52 rounds to the nearest integer, and leaves it in the low bits.
fn bits(lua: &Lua, position: Index) -> Result<u32, Exit> {
    Ok((lua.number_argument(position)? + (3u64 << 51) as f64).to_bits() as u32)
}

fn return_bits(lua: &Lua, bits: u32) -> Outcome {
    lua.push_number(bits.cast_signed());
    Ok(1)
}

fn fold(lua: &Lua, combine: fn(u32, u32) -> u32) -> Outcome {
    let next = |so_far, position| Ok(combine(so_far, bits(lua, position)?));
    return_bits(lua, (2..=lua.top()).rev().try_fold(bits(lua, 1)?, next)?)
}

fn shift(lua: &Lua, apply: fn(u32, u32) -> u32) -> Outcome {
    return_bits(lua, apply(bits(lua, 1)?, bits(lua, 2)?))
}

/// A negative width asks for capitals.
fn tohex(lua: &mut Lua) -> Outcome {
    let value = bits(lua, 1)?;
    let width = if lua.top() < 2 { 8 } else { bits(lua, 2)?.cast_signed() };
    let digits = if width < 0 { format!("{value:08X}") } else { format!("{value:08x}") };
    lua.push_bytes(&digits[8 - width.unsigned_abs().min(8) as usize..]);
    Ok(1)
}
