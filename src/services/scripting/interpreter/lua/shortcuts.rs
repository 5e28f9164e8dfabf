//! What `build.rs` has Lua call in place of slower code of its own.

use std::ffi::c_char;
use std::slice;

use crate::base::{double, hash};

/// Lua prints 14 digits, and an exponent from here on.
const FIRST_WITH_EXPONENT: f64 = 1e14;

/// # Safety
/// `start` has `len` bytes, if there are any.
#[unsafe(no_mangle)]
unsafe extern "C" fn slotwise_lua_hash(start: *const u8, len: usize) -> u32 {
    // SAFETY: by the contract.
    hash::of(if len == 0 { b"" } else { unsafe { slice::from_raw_parts(start, len) } }) as u32
}

/// Says whether `text` is a whole number in its usual spelling.
///
/// # Safety
/// `text` ends with a NUL, and `number` can be written.
#[unsafe(no_mangle)]
unsafe extern "C" fn slotwise_lua_read_whole(text: *const c_char, number: *mut f64) -> bool {
    // SAFETY: by the contract.
    unsafe {
        let text =
            slice::from_raw_parts(text.cast(), libc::strnlen(text, double::LONGEST_WHOLE + 1));
        double::parse_whole(text).map(|whole| number.write(whole)).is_some()
    }
}

/// Says whether `number` is one that Lua prints as an integer.
///
/// # Safety
/// `text` has room for 16 bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn slotwise_lua_write_whole(text: *mut u8, number: f64) -> bool {
    let whole = number as i64;
    // By their bits, since -0 keeps its sign.
    if (whole as f64).to_bits() != number.to_bits() || number.abs() >= FIRST_WITH_EXPONENT {
        return false;
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(whole);
    // SAFETY: a sign, 14 digits and a NUL fit.
    unsafe {
        text.copy_from_nonoverlapping(digits.as_ptr(), digits.len());
        text.add(digits.len()).write(0);
    }
    true
}
