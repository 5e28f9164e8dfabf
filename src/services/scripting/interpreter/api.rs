//! The `redis` table.

use super::lua::{Exit, Kind, Lua, Outcome};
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
const TO_ALL: i32 = TO_AOF | TO_REPLICAS;
/// How many bytes of a command's buffer are kept for the next.
const KEPT_BYTES: usize = 64 << 10;

pub(super) fn push_library(lua: &mut Lua, purpose: Purpose, version: &str) {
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
        ("REPL_ALL", TO_ALL),
    ];
    for (name, bits) in targets {
        lua.push_number(bits);
        lua.set_field(-2, name);
    }
    if purpose == Purpose::Eval {
        // Writes are always journalled one by one, and no debugger is ever attached.
        lua.set_natives(&[
            ("replicate_commands", |lua| return_boolean(lua, true)),
            ("breakpoint", |lua| return_boolean(lua, false)),
            ("debug", |_| Ok(0)),
        ]);
    }
}

/// Pushes the part that a library can use while it loads.
pub(super) fn push_basics(lua: &mut Lua, version: &str) {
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
pub(super) fn add_valkey_names(lua: &mut Lua) {
    lua.set_strings(&[("SERVER_NAME", "valkey")]);
    ["SERVER", "VALKEY"].into_iter().for_each(|product| set_version(lua, product, VALKEY_VERSION));
}

fn set_version(lua: &mut Lua, product: &str, version: &str) {
    lua.set_strings(&[(&format!("{product}_VERSION"), version)]);
    let parts = version.split('.').map(|part| part.parse().unwrap_or(0));
    lua.push_number(parts.fold(0, |number: u32, part: u32| number << 8 | part));
    lua.set_field(-2, &format!("{product}_VERSION_NUM"));
}

fn return_boolean(lua: &mut Lua, value: bool) -> Outcome {
    lua.push_boolean(value);
    Ok(1)
}

/// An error as this table's functions raise them: a table, with no chunk or line in its text.
#[cold]
pub(super) fn api_error(lua: &mut Lua, reason: &str) -> Exit {
    push_error(lua, format!("ERR {reason}").as_bytes());
    Exit::Raise
}

/// Hands the arguments to `work` as a command, after taking them off the stack.
#[inline]
fn with_command<T>(lua: &mut Lua, work: impl FnOnce(&mut Lua, Args) -> T) -> Result<T, Exit> {
    let (bytes, spans) = &mut *lua.state().command.borrow_mut();
    bytes.clear();
    spans.clear();
    for position in 1..=lua.top() {
        spans.push(match lua.kind(position) {
            Kind::String => Span::store(lua.string(position), bytes),
            // With every digit, which Lua's own conversion would not keep.
            Kind::Number => match lua.number(position).unwrap_or_default() {
                value if value.is_nan() && value.is_sign_negative() => Span::store(b"-nan", bytes),
                value => Span::store(double::Text::of(value + 0.0).as_bytes(), bytes),
            },
            _ => {
                let reason = "Lua redis lib command arguments must be strings or integers";
                return Err(api_error(lua, reason));
            }
        });
        if bytes.len() > lua.memory_limit() / 2 {
            *bytes = Vec::new();
            return Err(api_error(lua, "the command's arguments are too large"));
        }
    }
    if spans.is_empty() {
        return Err(api_error(lua, "Please specify at least one argument for this redis lib call"));
    }
    lua.set_top(0);
    let result = work(lua, Args::new(bytes, spans));
    if bytes.capacity() > KEPT_BYTES {
        *bytes = Vec::new();
    }
    Ok(result)
}

/// Pushes a command's reply, and says whether the command succeeded.
#[inline]
fn call(lua: &mut Lua) -> Result<bool, Exit> {
    let run = |lua: &mut Lua, args: Args| match lua.server().call(args, lua.state().options.get()) {
        Ok(reply) => push_reply(lua, &mut &*reply.wire()).map(|()| true),
        Err(text) => {
            push_counted_error(lua, &text);
            Ok(false)
        }
    };
    with_command(lua, run).unwrap_or(Ok(false))
}

fn acl_check_cmd(lua: &mut Lua) -> Outcome {
    match with_command(lua, |lua, args| lua.server().permits(args))? {
        Ok(is_permitted) => return_boolean(lua, is_permitted),
        Err(text) => {
            push_error(lua, &text);
            Err(Exit::Raise)
        }
    }
}

/// Whether the only argument is a string. If not, an error is pushed, to be returned.
fn has_one_string(lua: &mut Lua) -> bool {
    let is_right = lua.top() == 1 && lua.kind(1) == Kind::String;
    if !is_right {
        push_error(lua, b"ERR wrong number or type of arguments");
    }
    is_right
}

fn error_reply(lua: &mut Lua) -> Outcome {
    if has_one_string(lua) {
        let text = until_nul(lua.string_argument(1)?);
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

fn status_reply(lua: &mut Lua) -> Outcome {
    if has_one_string(lua) {
        lua.wrap_in_field("ok");
    }
    Ok(1)
}

fn sha1hex(lua: &mut Lua) -> Outcome {
    if lua.top() != 1 {
        return Err(api_error(lua, "wrong number of arguments"));
    }
    lua.push_bytes(digest(lua.string(1)));
    Ok(1)
}

fn one_integer(lua: &mut Lua, name: &str) -> Result<i32, Exit> {
    if lua.top() != 1 {
        return Err(api_error(lua, &format!("redis.{name}() requires one argument.")));
    }
    Ok(lua.number(1).unwrap_or_default() as i32)
}

fn setresp(lua: &mut Lua) -> Outcome {
    let protocol = match one_integer(lua, "setresp")? {
        2 => Protocol::Resp2,
        3 => Protocol::Resp3,
        _ => return Err(api_error(lua, "RESP version must be 2 or 3.")),
    };
    lua.state().options.update(|options| CallOptions { protocol, ..options });
    Ok(0)
}

fn set_repl(lua: &mut Lua) -> Outcome {
    let invalid = "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.";
    let targets @ 0..=TO_ALL = one_integer(lua, "set_repl")? else {
        return Err(api_error(lua, invalid));
    };
    let (skips_aof, skips_replicas) = (targets & TO_AOF == 0, targets & TO_REPLICAS == 0);
    lua.state().options.update(|options| CallOptions { skips_aof, skips_replicas, ..options });
    Ok(0)
}

fn log(lua: &mut Lua) -> Outcome {
    /// Redis cuts its own lines at this length.
    const LINE_LIMIT: usize = 1024;
    if lua.top() < 2 {
        return Err(api_error(lua, "redis.log() requires two arguments or more."));
    }
    let reason = "First argument must be a number (log level).";
    let number = lua.number(1).ok_or_else(|| api_error(lua, reason))?;
    let level = usize::try_from(number as i32).ok().and_then(|at| LOG_LEVELS.get(at));
    let &(_, level) = level.ok_or_else(|| api_error(lua, "Invalid log level."))?;
    if log::log_enabled!(level) {
        let words = (2..=lua.top()).filter_map(|position| lua.bytes(position));
        let spaced = words.flat_map(|word| b" ".iter().chain(word)).skip(1);
        let line: Vec<u8> = spaced.take(LINE_LIMIT).copied().collect();
        // A script must not be able to forge a line of the log.
        lua.server().log(level, String::from_utf8_lossy(&line).replace(char::is_control, " "));
    }
    Ok(0)
}
