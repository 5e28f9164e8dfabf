//! The `#!` line of a script or a library.

use super::ErrorText;
use crate::base::words;
use crate::control::ScriptFlags;

pub(super) const INVALID_NAME: &str = "Library names can only contain letters, numbers, or \
                                       underscores(_) and must be at least one character long";

/// Whether a library or a function may be called so.
pub(super) fn is_name(name: &[u8]) -> bool {
    !name.is_empty() && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}

fn error(pieces: &[&[u8]]) -> ErrorText {
    [b"ERR ", &*pieces.concat()].concat().into()
}

/// The `#!` line, if there is a whole one, and the rest. That keeps the line's end, so that errors
/// give the right line numbers.
fn split(source: &[u8]) -> Option<(&[u8], &[u8])> {
    source.starts_with(b"#!").then(|| Some(source.split_at(memchr::memchr(b'\n', source)?)))?
}

/// The Lua of a source whose header is valid.
pub fn body(source: &[u8]) -> &[u8] {
    split(source).map_or(source, |(_, body)| body)
}

/// `None` for a script without the line, which is held to the rules of Redis 6.
pub fn script_flags(source: &[u8]) -> Result<Option<ScriptFlags>, ErrorText> {
    if !source.starts_with(b"#!") {
        return Ok(None);
    }
    let (line, _) = split(source).ok_or_else(|| error(&[b"Invalid script shebang"]))?;
    let words = words::split(line).map_err(|_| error(&[b"Invalid engine in script shebang"]))?;
    if words[0] != b"#!lua" {
        return Err(error(&[b"Unexpected engine in script shebang: ", &words[0]]));
    }
    let mut flags = ScriptFlags::empty();
    for option in &words[1..] {
        let Some(names) = option.strip_prefix(b"flags=") else {
            return Err(error(&[b"Unknown lua shebang option: ", option]));
        };
        for name in names.split(|byte| *byte == b',').filter(|_| !names.is_empty()) {
            flags |= ScriptFlags::named(name)
                .ok_or_else(|| error(&[b"Unexpected flag in script shebang: ", name]))?;
        }
    }
    Ok(Some(flags))
}

pub fn library_name(source: &[u8]) -> Result<Box<[u8]>, ErrorText> {
    if !source.starts_with(b"#!") {
        return Err(error(&[b"Missing library metadata"]));
    }
    let words = split(source).and_then(|(line, _)| words::split(line).ok());
    let words = words.ok_or_else(|| error(&[b"Invalid library metadata"]))?;
    let mut name = None;
    for option in &words[1..] {
        match option.split_at_checked(5) {
            Some((key, value)) if key.eq_ignore_ascii_case(b"name=") => {
                if name.replace(value).is_some() {
                    let reason = b"Invalid metadata value, name argument was given multiple times";
                    return Err(error(&[reason]));
                }
            }
            _ => return Err(error(&[b"Invalid metadata value given: ", option])),
        }
    }
    let (name, engine) = (name.ok_or_else(|| error(&[b"Library name was not given"]))?, &words[0]);
    if !is_name(name) {
        Err(error(&[INVALID_NAME.as_bytes()]))
    } else if !engine.eq_ignore_ascii_case(b"#!lua") {
        Err(error(&[b"Engine '", &engine[2..], b"' not found"]))
    } else {
        Ok(name.into())
    }
}
