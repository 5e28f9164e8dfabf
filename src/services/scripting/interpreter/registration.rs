//! What a function library sees while it loads: `redis.register_function`, and little else.

use std::collections::BTreeMap;

use super::api::{add_valkey_names, api_error, push_basics};
use super::header::{INVALID_NAME, is_name};
use super::lua::{Exit, Handle, Kind, Lua, Outcome};
use super::sandbox::{make_read_only, refuse_unknown_names};
use crate::control::{Function, ScriptFlags};

/// By name in lower case.
pub(super) type Registered = BTreeMap<Vec<u8>, (Function, Handle)>;

pub(super) fn push_globals(lua: &mut Lua, version: &str) {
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

fn register_function(lua: &mut Lua) -> Outcome {
    let Some(registered) = &mut *lua.state().registered.borrow_mut() else {
        let reason = "redis.register_function can only be called on FUNCTION LOAD command";
        return Err(api_error(lua, reason));
    };
    let function = match lua.top() {
        1 => read_named(lua)?,
        2 => read_positional(lua)?,
        _ => return Err(api_error(lua, "wrong number of arguments to redis.register_function")),
    };
    let name = function.name.to_ascii_lowercase();
    if !is_name(&name) {
        return Err(api_error(lua, INVALID_NAME));
    } else if registered.contains_key(&name) {
        return Err(api_error(lua, "Function already exists in the library"));
    }
    // Names and descriptions are copied out of Lua, where many functions may share one.
    let copied = name.len() + function.description.as_ref().map_or(0, |text| text.len());
    lua.check_memory(copied.saturating_mul(registered.len() + 1))?;
    registered.insert(name, (function, lua.keep()));
    Ok(0)
}

/// Leaves the callback on top, as [`read_named`] does.
fn read_positional(lua: &mut Lua) -> Result<Function, Exit> {
    let Some(name) = lua.bytes(1) else {
        return Err(api_error(lua, "first argument to redis.register_function must be a string"));
    };
    if lua.kind(2) != Kind::Function {
        return Err(api_error(
            lua,
            "second argument to redis.register_function must be a function",
        ));
    }
    Ok(Function::new(name.into(), None, ScriptFlags::empty()))
}

fn read_named(lua: &mut Lua) -> Result<Function, Exit> {
    if lua.kind(1) != Kind::Table {
        let reason = "calling redis.register_function with a single argument is only applicable \
                      to Lua table (representing named arguments).";
        return Err(api_error(lua, reason));
    }
    let wrong = |lua: &mut Lua, what: &str, kind: &str| {
        let text = format!("{what} argument given to redis.register_function must be a {kind}");
        api_error(lua, &text)
    };
    let string = |lua: &mut Lua, what| {
        lua.bytes(-1).map(Box::from).ok_or_else(|| wrong(lua, what, "string"))
    };
    let (mut name, mut description, mut flags) = (None, None, ScriptFlags::empty());
    let (mut pairs, mut callback_key) = (lua.pairs(1), None);
    while let Some(lua) = &mut pairs.next() {
        let Some(key) = lua.bytes(-2) else {
            let reason = "named argument key given to redis.register_function is not a string";
            return Err(api_error(lua, reason));
        };
        match &*key.to_ascii_lowercase() {
            b"function_name" => name = Some(string(lua, "function_name")?),
            b"description" => description = Some(string(lua, "description")?),
            b"callback" if lua.kind(-1) == Kind::Function => callback_key = Some(key.to_vec()),
            b"callback" => return Err(wrong(lua, "callback", "function")),
            b"flags" => flags = read_flags(lua)?,
            _ => return Err(api_error(lua, "unknown argument given to redis.register_function")),
        }
    }
    match (name, callback_key.map(|key| lua.push_field(1, key))) {
        (Some(name), Some(Kind::Function)) => Ok(Function::new(name, description, flags)),
        (None, _) => {
            Err(api_error(lua, "redis.register_function must get a function name argument"))
        }
        _ => Err(api_error(lua, "redis.register_function must get a callback argument")),
    }
}

fn read_flags(lua: &mut Lua) -> Result<ScriptFlags, Exit> {
    if lua.kind(-1) != Kind::Table {
        let reason =
            "flags argument to redis.register_function must be a table representing function flags";
        return Err(api_error(lua, reason));
    }
    let mut flags = ScriptFlags::empty();
    for position in 1.. {
        lua.push_element(-1, position);
        if lua.kind(-1) == Kind::Nil {
            break;
        }
        let flag = lua.bytes(-1).and_then(|name| ScriptFlags::named(&name.to_ascii_lowercase()));
        flags |= flag.ok_or_else(|| api_error(lua, "unknown flag given"))?;
        lua.pop(1);
    }
    Ok(flags)
}
