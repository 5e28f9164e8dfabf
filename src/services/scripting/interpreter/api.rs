//! The `redis` table.

use std::ops::RangeInclusive;

use super::arguments::Outcome;
use super::lua::{Exit, Kind, Lua};
use super::values::{push_counted_error, push_error, push_reply};
use super::{CallOptions, Purpose, digest, until_nul};
use crate::base::double;
use crate::protocol::resp::{Args, Protocol, Span};

const LOG_LEVELS: [(&str, log::Level); 4] = [
    ("LOG_DEBUG", log::Level::Trace),
    ("LOG_VERBOSE", log::Level::Debug),
    ("LOG_NOTICE", log::Level::Info),
    ("LOG_WARNING", log::Level::Warn),
];
/// The release of Valkey whose libraries can be loaded.
const VALKEY_VERSION: &str = "9.1.0";
const TO_AOF: i32 = 1;
const TO_REPLICAS: i32 = 2;
/// How many bytes of a command's buffer are kept for the next.
const KEPT_BYTES: usize = 64 << 10;

pub(super) fn push_library(lua: Lua, purpose: Purpose, version: &str) {
    push_basics(lua, version);
    lua.set_natives(&[
        ("call", |lua| if call(lua)? { Ok(1) } else { Err(Exit::Raise) }),
        ("pcall", |lua| call(lua).map(|_| 1)),
        ("acl_check_cmd", acl_check_cmd),
        ("error_reply", error_reply),
        ("set_repl", set_repl),
        ("setresp", setresp),
        ("sha1hex", sha1hex),
        ("status_reply", status_reply),
    ]);
    let targets = [
        ("REPL_NONE", 0),
        ("REPL_AOF", TO_AOF),
        ("REPL_SLAVE", TO_REPLICAS),
        ("REPL_REPLICA", TO_REPLICAS),
        ("REPL_ALL", TO_AOF | TO_REPLICAS),
    ];
    for (name, bits) in targets {
        lua.push_number(bits);
        lua.set_field(-2, name);
    }
    if purpose == Purpose::Eval {
        // Writes are always journalled one by one, and no debugger is ever attached.
        lua.set_natives(&[
            ("replicate_commands", |lua| answer(lua, true)),
            ("breakpoint", |lua| answer(lua, false)),
            ("debug", |_| Ok(0)),
        ]);
    }
}

/// Pushes the part that a library can use while it loads.
pub(super) fn push_basics(lua: Lua, version: &str) {
    lua.push_table(0, 0);
    lua.set_natives(&[("log", log)]);
    for ((name, _), level) in LOG_LEVELS.iter().zip(0..) {
        lua.push_number(level);
        lua.set_field(-2, name);
    }
    set_version(lua, "REDIS", version);
}

/// Makes the table on top Valkey's `server`. A library is data, and may come from a Valkey primary
/// or its files. A script never does, and so sees only what it would in Redis.
pub(super) fn add_valkey_names(lua: Lua) {
    lua.set_strings(&[("SERVER_NAME", "valkey")]);
    ["SERVER", "VALKEY"].into_iter().for_each(|make| set_version(lua, make, VALKEY_VERSION));
}

fn set_version(lua: Lua, make: &str, version: &str) {
    lua.set_strings(&[(&format!("{make}_VERSION"), version)]);
    let parts = version.split('.').map(|part| part.parse().unwrap_or(0));
    lua.push_number(parts.fold(0, |number: u32, part: u32| number << 8 | part));
    lua.set_field(-2, &format!("{make}_VERSION_NUM"));
}

fn answer(lua: Lua, value: bool) -> Outcome {
    lua.push_boolean(value);
    Ok(1)
}

/// An error as this table's functions raise them: a table, with no place in its text.
#[cold]
pub(super) fn refuse(lua: Lua, reason: &str) -> Exit {
    push_error(lua, format!("ERR {reason}").as_bytes());
    Exit::Raise
}

/// Hands the arguments to `work` as a command, after taking them off the stack.
#[inline]
fn with_command<T>(lua: Lua, work: impl FnOnce(Args) -> T) -> Result<T, Exit> {
    let (bytes, spans) = &mut *lua.state().command.borrow_mut();
    bytes.clear();
    spans.clear();
    for position in 1..=lua.top() {
        spans.push(match lua.kind(position) {
            Kind::String => Span::store(lua.bytes(position).unwrap_or_default(), bytes),
            // With every digit, which Lua's own conversion would not keep.
            Kind::Number => match lua.number(position).unwrap_or_default() {
                value if value.is_nan() && value.is_sign_negative() => Span::store(b"-nan", bytes),
                value => Span::store(double::Text::of(value + 0.0).as_bytes(), bytes),
            },
            _ => {
                let reason = "Lua redis lib command arguments must be strings or integers";
                return Err(refuse(lua, reason));
            }
        });
        if bytes.len() > lua.memory_limit() / 2 {
            *bytes = Vec::new();
            return Err(refuse(lua, "the command's arguments are too large"));
        }
    }
    if spans.is_empty() {
        return Err(refuse(lua, "Please specify at least one argument for this redis lib call"));
    }
    lua.set_top(0);
    let result = work(Args::new(bytes, spans));
    if bytes.capacity() > KEPT_BYTES {
        *bytes = Vec::new();
    }
    Ok(result)
}

/// Pushes a command's reply, and says whether it succeeded.
#[inline]
fn call(lua: Lua) -> Result<bool, Exit> {
    let run = |args: Args| {
        lua.with_server(|server| match server.call(args, lua.state().options.get()) {
            Ok(reply) => push_reply(lua, &mut &*reply.wire()).map(|()| true),
            Err(text) => {
                push_counted_error(lua, &text);
                Ok(false)
            }
        })
    };
    with_command(lua, run).unwrap_or(Ok(false))
}

fn acl_check_cmd(lua: Lua) -> Outcome {
    match with_command(lua, |args| lua.with_server(|server| server.permits(args)))? {
        Ok(is_permitted) => answer(lua, is_permitted),
        Err(text) => {
            push_error(lua, &text);
            Err(Exit::Raise)
        }
    }
}

/// The only argument, if that is a string. Otherwise it pushes an error, to be returned.
fn sole_string(lua: Lua<'_>) -> Option<&[u8]> {
    let is_right = lua.top() == 1 && lua.kind(1) == Kind::String;
    if !is_right {
        push_error(lua, b"ERR wrong number or type of arguments");
    }
    lua.bytes(1).filter(|_| is_right)
}

fn error_reply(lua: Lua) -> Outcome {
    if let Some(text) = sole_string(lua).map(until_nul) {
        let text = text.strip_prefix(b"-").unwrap_or(text);
        let (code, mut reason) = match memchr::memchr(b' ', text) {
            Some(space) => text.split_at(space + 1),
            None => (&b"ERR "[..], text),
        };
        while let [b'\r' | b'\n', rest @ ..] = reason {
            reason = rest;
        }
        push_error(lua, &[code, reason].concat());
    }
    Ok(1)
}

fn status_reply(lua: Lua) -> Outcome {
    if sole_string(lua).is_some() {
        lua.wrap_in_field("ok");
    }
    Ok(1)
}

fn sha1hex(lua: Lua) -> Outcome {
    if lua.top() != 1 {
        return Err(refuse(lua, "wrong number of arguments"));
    }
    lua.push_bytes(digest(lua.bytes(1).unwrap_or_default()));
    Ok(1)
}

fn sole_choice(lua: Lua, name: &str, range: RangeInclusive<i32>, or: &str) -> Result<i32, Exit> {
    if lua.top() != 1 {
        return Err(refuse(lua, &format!("redis.{name}() requires one argument.")));
    }
    let choice = lua.number(1).unwrap_or_default() as i32;
    if range.contains(&choice) { Ok(choice) } else { Err(refuse(lua, or)) }
}

fn setresp(lua: Lua) -> Outcome {
    let protocol = match sole_choice(lua, "setresp", 2..=3, "RESP version must be 2 or 3.")? {
        2 => Protocol::Resp2,
        _ => Protocol::Resp3,
    };
    lua.state().options.update(|options| CallOptions { protocol, ..options });
    Ok(0)
}

fn set_repl(lua: Lua) -> Outcome {
    let invalid = "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.";
    let targets = sole_choice(lua, "set_repl", 0..=TO_AOF | TO_REPLICAS, invalid)?;
    let (skips_aof, skips_replicas) = (targets & TO_AOF == 0, targets & TO_REPLICAS == 0);
    lua.state().options.update(|options| CallOptions { skips_aof, skips_replicas, ..options });
    Ok(0)
}

fn log(lua: Lua) -> Outcome {
    /// Redis cuts its own lines at this length.
    const LINE_LIMIT: usize = 1024;
    if lua.top() < 2 {
        return Err(refuse(lua, "redis.log() requires two arguments or more."));
    }
    let number = lua.number(1);
    let number =
        number.ok_or_else(|| refuse(lua, "First argument must be a number (log level)."))?;
    let level = usize::try_from(number as i32).ok().and_then(|at| LOG_LEVELS.get(at));
    let &(_, level) = level.ok_or_else(|| refuse(lua, "Invalid log level."))?;
    if log::log_enabled!(level) {
        let words = (2..=lua.top()).filter_map(|position| lua.bytes(position));
        let spaced = words.flat_map(|word| b" ".iter().chain(word)).skip(1);
        let line: Vec<u8> = spaced.take(LINE_LIMIT).copied().collect();
        // A script must not be able to forge a line of the log.
        log::log!(level, "{}", String::from_utf8_lossy(&line).replace(char::is_control, " "));
    }
    Ok(0)
}
