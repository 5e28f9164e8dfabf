//! `locale-collate`: the order of text in `SORT … ALPHA`. Lua's comparisons follow it by themselves.
#![expect(unsafe_code, reason = "the C library has the locales")]

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static IS_BYTEWISE: AtomicBool = AtomicBool::new(true);

/// Says whether the host has this locale. The empty name is that of the environment.
///
/// Call this before any core starts, or while holding every shard.
pub fn choose(locale: &[u8]) -> bool {
    let Ok(locale) = CString::new(locale) else { return false };
    // SAFETY: only commands compare text, and none is running. The name is read before any other call.
    unsafe {
        let chosen = libc::setlocale(libc::LC_COLLATE, locale.as_ptr());
        if !chosen.is_null() {
            IS_BYTEWISE.store(CStr::from_ptr(chosen) == c"C", Relaxed);
        }
        !chosen.is_null()
    }
}

/// Whether text needs no [`sort_key`].
pub fn is_bytewise() -> bool {
    IS_BYTEWISE.load(Relaxed)
}

/// Bytes that are ordered as the locale orders `text`. As in Redis, a NUL ends the text.
pub fn sort_key(text: &[u8]) -> Vec<u8> {
    let text = [text, b"\0"].concat();
    // SAFETY: `text` ends in a NUL, and no more is written than the room that is stated.
    unsafe {
        let len = libc::strxfrm(ptr::null_mut(), text.as_ptr().cast(), 0);
        let mut key = vec![0; len + 1];
        libc::strxfrm(key.as_mut_ptr().cast(), text.as_ptr().cast(), key.len());
        key
    }
}
