//! What a function library sees while it loads: `redis.register_function`, and little else.

use std::collections::BTreeMap;

use super::api::{add_valkey_names, push_basics, refuse};
use super::arguments::Outcome;
use super::header::{INVALID_NAME, is_name};
use super::lua::{Exit, Handle, Index, Kind, Lua};
use super::sandbox::{make_read_only, refuse_unknown_names};
use crate::control::{Function, ScriptFlags};

/// By name in lower case.
pub(super) type Registered = BTreeMap<Vec<u8>, (Function, Handle)>;

pub(super) fn push_globals(lua: Lua, version: &str) {
    lua.push_table(0, 2);
    for name in ["redis", "server"] {
        push_basics(lua, version);
        if name == "server" {
            add_valkey_names(lua);
        }
        lua.set_natives(&[("register_function", register_function)]);
        refuse_unknown_names(lua);
        make_read_only(lua);
        lua.set_field(-2, name);
    }
    refuse_unknown_names(lua);
}

fn register_function(lua: Lua) -> Outcome {
    let Some(registered) = &mut *lua.state().registered.borrow_mut() else {
        let reason = "redis.register_function can only be called on FUNCTION LOAD command";
        return Err(refuse(lua, reason));
    };
    let function = match lua.top() {
        1 => read_named(lua)?,
        2 => read_positional(lua)?,
        _ => return Err(refuse(lua, "wrong number of arguments to redis.register_function")),
    };
    let name = function.name.to_ascii_lowercase();
    if !is_name(&name) {
        return Err(refuse(lua, INVALID_NAME));
    } else if registered.contains_key(&name) {
        return Err(refuse(lua, "Function already exists in the library"));
    }
    // Names and descriptions are copied out of Lua, where many functions may share one.
    let copied = name.len() + function.description.as_ref().map_or(0, |text| text.len());
    lua.check_memory(copied.saturating_mul(registered.len() + 1))?;
    registered.insert(name, (function, lua.keep()));
    Ok(0)
}

/// It leaves the callback on top, as [`read_named`] does.
fn read_positional(lua: Lua) -> Result<Function, Exit> {
    let Some(name) = lua.bytes(1) else {
        return Err(refuse(lua, "first argument to redis.register_function must be a string"));
    };
    if lua.kind(2) != Kind::Function {
        return Err(refuse(lua, "second argument to redis.register_function must be a function"));
    }
    Ok(Function { name: name.into(), description: None, flags: ScriptFlags::empty() })
}

fn read_named(lua: Lua) -> Result<Function, Exit> {
    const CALLBACK: Index = 2;
    if lua.kind(1) != Kind::Table {
        let reason = "calling redis.register_function with a single argument is only applicable \
                      to Lua table (representing named arguments).";
        return Err(refuse(lua, reason));
    }
    let wrong = |what: &str, kind: &str| {
        refuse(lua, &format!("{what} argument given to redis.register_function must be a {kind}"))
    };
    let string = |what| lua.bytes(-1).map(Box::from).ok_or_else(|| wrong(what, "string"));
    let (mut name, mut description, mut flags) = (None, None, ScriptFlags::empty());
    lua.set_top(CALLBACK);
    lua.push_nil();
    while lua.next(1) {
        let key = match lua.kind(-2) {
            Kind::String | Kind::Number => lua.bytes(-2).unwrap_or_default().to_ascii_lowercase(),
            _ => {
                let reason = "named argument key given to redis.register_function is not a string";
                return Err(refuse(lua, reason));
            }
        };
        match &*key {
            b"function_name" => name = Some(string("function_name")?),
            b"description" => description = Some(string("description")?),
            b"callback" if lua.kind(-1) != Kind::Function => {
                return Err(wrong("callback", "function"));
            }
            b"callback" => {
                lua.push_copy(-1);
                lua.replace(CALLBACK);
            }
            b"flags" => flags = read_flags(lua)?,
            _ => return Err(refuse(lua, "unknown argument given to redis.register_function")),
        }
        lua.pop(1);
    }
    let missing =
        |what| refuse(lua, &format!("redis.register_function must get a {what} argument"));
    let name = name.ok_or_else(|| missing("function name"))?;
    match lua.kind(CALLBACK) {
        Kind::Function => Ok(Function { name, description, flags }),
        _ => Err(missing("callback")),
    }
}

fn read_flags(lua: Lua) -> Result<ScriptFlags, Exit> {
    if lua.kind(-1) != Kind::Table {
        let reason =
            "flags argument to redis.register_function must be a table representing function flags";
        return Err(refuse(lua, reason));
    }
    let mut flags = ScriptFlags::empty();
    for position in 1.. {
        lua.push_element(-1, position);
        if lua.kind(-1) == Kind::Nil {
            break;
        }
        let flag = lua.bytes(-1).and_then(|name| ScriptFlags::named(&name.to_ascii_lowercase()));
        flags |= flag.ok_or_else(|| refuse(lua, "unknown flag given"))?;
        lua.pop(1);
    }
    lua.pop(1);
    Ok(flags)
}
