//! What scripts see of Lua's own library, and the guards around it.
//!
//! Stock Lua has no read-only tables. Scripts get an empty proxy for each shared table, whose
//! metatable reads from the real one and refuses writes. The functions that ignore metatables are
//! guarded so that they know of proxies.

use super::lua::{CAPTURED, Exit, GLOBALS, Index, Kind, Lua, Native, Outcome, REGISTRY};
use super::{Generator, State, until_nul};

/// Far above real scripts, and far below the 1 GiB at which the lexer's count of `=` in a long
/// bracket overflows (CVE-2025-46819).
pub(super) const SOURCE_LIMIT: usize = 64 << 20;
/// Lua's matcher recurses for each repetition and capture in a pattern, with no limit of its own.
const PATTERN_DEPTH_LIMIT: usize = 10_000;
/// How many more places `table.insert` and `table.remove` may shift than could hold an element.
const EMPTY_MOVES_LIMIT: usize = 1_000_000;
const READ_ONLY: &str = "Attempt to modify a readonly table";

/// `newproxy` would let a script run from the collector. `getfenv` and `setfenv` would let it
/// change what other scripts see (CVE-2025-46818).
const REMOVED: &[&str] = &["dofile", "getfenv", "loadfile", "newproxy", "print", "setfenv"];

/// Each guard replaces one of Lua's functions, and can delegate to the original.
const GUARDS: &[(&str, &str, Native)] = &[
    ("_G", "load", load),
    ("_G", "loadstring", loadstring),
    ("_G", "getmetatable", getmetatable),
    ("_G", "pcall", pcall),
    ("_G", "rawget", read_real_table),
    ("_G", "rawset", refuse_proxy),
    ("_G", "setmetatable", refuse_proxy),
    ("_G", "unpack", unpack),
    ("coroutine", "create", start_coroutine),
    ("coroutine", "wrap", start_coroutine),
    ("math", "random", random),
    ("math", "randomseed", randomseed),
    ("string", "find", find),
    ("string", "gfind", check_pattern),
    ("string", "gmatch", check_pattern),
    ("string", "gsub", check_pattern),
    ("string", "match", check_pattern),
    ("string", "rep", rep),
    ("table", "foreach", read_real_table),
    ("table", "insert", insert),
    ("table", "remove", remove),
];

/// Guards the library that is in the globals.
pub(super) fn guard_library(lua: &mut Lua) {
    for name in REMOVED {
        lua.push_nil();
        lua.set_field(GLOBALS, name);
    }
    for (library, name, guard) in GUARDS {
        lua.push_field(GLOBALS, library);
        lua.push_field(-1, name);
        lua.push_closure(*guard);
        lua.set_field(-2, name);
        lua.pop(1);
    }
    // `pairs` chooses between Lua's `next`, for speed, and the guarded one.
    lua.push_table(2, 0);
    lua.push_field(GLOBALS, "next");
    lua.push_copy(-1);
    lua.set_element(-3, 1);
    lua.push_closure(read_real_table);
    lua.push_copy(-1);
    lua.set_field(GLOBALS, "next");
    lua.set_element(-2, 2);
    lua.push_closure(pairs);
    lua.set_field(GLOBALS, "pairs");

    lua.push_table(0, 1);
    lua.set_natives(&[("clock", clock)]);
    lua.set_field(GLOBALS, "os");
}

/// Makes the globals and every table among them read-only, and pushes the real table of globals.
pub(super) fn seal(lua: &mut Lua) {
    lua.push_copy(GLOBALS);
    let globals = lua.top();
    lua.push_nil();
    lua.set_field(globals, "_G");
    let mut pairs = lua.pairs(globals);
    while let Some(lua) = &mut pairs.next() {
        if lua.kind(-1) == Kind::Table {
            make_read_only(lua);
            lua.push_copy(-2);
            lua.insert(-2);
            lua.set(globals);
        }
    }

    // All strings share one metatable (CVE-2025-46818).
    lua.push_bytes("");
    lua.push_metatable(-1);
    lua.push_field(globals, "string");
    lua.wrap_in_field("__index");
    make_read_only(lua);
    lua.set_field(-2, "__metatable");
    lua.pop(2);

    lua.push_copy(globals);
    refuse_unknown_names(lua);
    make_read_only(lua);
    lua.push_metatable(-1);
    lua.push_native(unknown_name);
    lua.wrap_in_field("__index");
    make_read_only(lua);
    lua.set_field(-2, "__metatable");
    lua.pop(1);
    lua.push_copy(-1);
    lua.set_field(globals, "_G");
    lua.replace(GLOBALS);
}

/// Makes scripts find their globals in `table`, which counts from the bottom.
pub(super) fn switch_globals(lua: &mut Lua, table: Index) {
    lua.push_metatable(GLOBALS);
    lua.push_copy(table);
    lua.set_field(-2, "__index");
    lua.pop(1);
}

/// Replaces the table on top by its proxy. The registry maps each proxy to its table.
pub(super) fn make_read_only(lua: &mut Lua) {
    lua.push_table(0, 0);
    lua.push_copy(-1);
    lua.push_copy(-3);
    lua.set(REGISTRY);
    lua.insert(-2);
    lua.wrap_in_field("__index");
    lua.set_natives(&[("__newindex", |lua| Err(lua.fail(READ_ONLY)))]);
    lua.set_metatable(-2);
}

/// Makes it an error to read a field that the table on top lacks.
pub(super) fn refuse_unknown_names(lua: &mut Lua) {
    lua.push_native(unknown_name);
    lua.wrap_in_field("__index");
    lua.set_metatable(-2);
}

fn unknown_name(lua: &mut Lua) -> Outcome {
    Err(match lua.bytes(2).map(until_nul) {
        Some(name) => lua.fail(
            [b"Script attempted to access nonexistent global variable '", name, b"'"].concat(),
        ),
        None => lua.fail("Second argument to luaProtectedTableError must be a string or number"),
    })
}

/// Pushes the real table behind a value, if the value is a proxy.
#[inline]
fn push_real_table(lua: &mut Lua, index: Index) -> bool {
    if lua.kind(index) != Kind::Table {
        return false;
    }
    let is_proxy = lua.push_entry(REGISTRY, index) == Kind::Table;
    if !is_proxy {
        lua.pop(1);
    }
    is_proxy
}

fn read_real_table(lua: &mut Lua) -> Outcome {
    if push_real_table(lua, 1) {
        lua.replace(1);
    }
    Err(Exit::Delegate)
}

fn refuse_proxy(lua: &mut Lua) -> Outcome {
    Err(if push_real_table(lua, 1) { lua.raise(READ_ONLY) } else { Exit::Delegate })
}

fn insert(lua: &mut Lua) -> Outcome {
    if lua.top() == 3 && lua.kind(1) == Kind::Table {
        check_moves(lua)?;
    }
    refuse_proxy(lua)
}

fn remove(lua: &mut Lua) -> Outcome {
    if lua.kind(1) == Kind::Table && lua.optional_int(2)?.is_some_and(|position| position > 0) {
        check_moves(lua)?;
    }
    Err(Exit::Delegate)
}

/// Lua steps over every index from the position to the length, out of the hook's reach. With a
/// negative position or a table with holes, those can be billions more than there are elements.
fn check_moves(lua: &mut Lua) -> Result<(), Exit> {
    const ELEMENT_BYTES: usize = 16;
    let moves = lua.len(1) as i64 - i64::from(lua.int_argument(2)?);
    if moves > (lua.used_bytes() / ELEMENT_BYTES + EMPTY_MOVES_LIMIT) as i64 {
        return Err(lua.bad_argument(2, "too far from the end of the table"));
    }
    Ok(())
}

fn getmetatable(lua: &mut Lua) -> Outcome {
    if !push_real_table(lua, 1) {
        return Err(Exit::Delegate);
    }
    lua.push_metatable(1);
    lua.push_field(-1, "__metatable");
    Ok(1)
}

fn pairs(lua: &mut Lua) -> Outcome {
    if lua.kind(1) != Kind::Table {
        return Err(lua.wrong_kind(1, Kind::Table));
    }
    let is_proxy = push_real_table(lua, 1);
    lua.push_element(CAPTURED, if is_proxy { 2 } else { 1 });
    lua.push_copy(1);
    lua.push_nil();
    Ok(3)
}

/// As in Redis, the error of a command is caught as its text, not as a table.
fn pcall(lua: &mut Lua) -> Outcome {
    if lua.top() == 0 {
        return Err(lua.bad_argument(1, "value expected"));
    }
    lua.push_boolean(true);
    lua.insert(1);
    if lua.call(lua.top() - 2, None, 0).is_ok() {
        return Ok(lua.top());
    }
    if lua.kind(2) == Kind::Table && matches!(lua.push_field(2, "err"), Kind::String | Kind::Number)
    {
        lua.replace(2);
    }
    lua.set_top(2);
    lua.push_boolean(false);
    lua.replace(1);
    Ok(2)
}

/// Lua's count of results can overflow (CVE-2025-46817).
fn unpack(lua: &mut Lua) -> Outcome {
    if lua.kind(1) == Kind::Table {
        let first = lua.optional_int(2)?.unwrap_or(1);
        let last = lua.optional_int(3)?.map_or_else(|| lua.len(1) as i64, i64::from);
        if last - i64::from(first) >= i64::from(i32::MAX) {
            return Err(lua.fail("too many results to unpack"));
        }
    }
    Err(Exit::Delegate)
}

/// Each coroutine counts instructions anew, so a tree of short ones would never meet the hook.
fn start_coroutine(lua: &mut Lua) -> Outcome {
    Err(if lua.should_stop(1) { Exit::Stop } else { Exit::Delegate })
}

fn find(lua: &mut Lua) -> Outcome {
    let is_plain = lua.is_true(4);
    if is_plain { Err(Exit::Delegate) } else { check_pattern(lua) }
}

fn check_pattern(lua: &mut Lua) -> Outcome {
    let pattern = lua.bytes(2).filter(|pattern| pattern.len() > PATTERN_DEPTH_LIMIT);
    let depth = pattern.into_iter().flatten().filter(|byte| b"?*+-()".contains(byte)).count();
    Err(if depth > PATTERN_DEPTH_LIMIT { lua.fail("pattern too complex") } else { Exit::Delegate })
}

/// Lua's `rep` copies byte by byte, and would take seconds to find that the result is too large.
fn rep(lua: &mut Lua) -> Outcome {
    let (piece, count) = (lua.string_argument(1)?, lua.int_argument(2)?.max(0) as usize);
    lua.check_memory(piece.len().saturating_mul(count))?;
    lua.push_bytes(piece.repeat(count));
    Ok(1)
}

/// Pushes a function, or the text of an error.
pub(super) fn compile(lua: &mut Lua, source: &[u8], name: &[u8]) -> bool {
    if source.len() > SOURCE_LIMIT {
        lua.push_bytes(format!("the source is longer than {} MB", SOURCE_LIMIT >> 20));
        return false;
    }
    lua.compile(source, name).is_ok()
}

/// The results of `load` and `loadstring` for the error on top.
fn load_failure(lua: &mut Lua) -> Outcome {
    lua.push_nil();
    lua.insert(-2);
    Ok(2)
}

fn loadstring(lua: &mut Lua) -> Outcome {
    let source = lua.string_argument(1)?;
    let name = if lua.is_omitted(2) { source } else { lua.string_argument(2)? };
    if compile(lua, source, name) { Ok(1) } else { load_failure(lua) }
}

/// Reads the whole source first, so that no script runs in the middle of the parser.
fn load(lua: &mut Lua) -> Outcome {
    let name = if lua.is_omitted(2) { b"=(load)" } else { lua.string_argument(2)? };
    if lua.kind(1) != Kind::Function {
        return Err(lua.wrong_kind(1, Kind::Function));
    }
    let mut source = Vec::new();
    while source.len() <= SOURCE_LIMIT {
        lua.push_copy(1);
        if lua.call(0, Some(1), 0).is_err() {
            return load_failure(lua);
        }
        match lua.bytes(-1) {
            Some(piece @ [_, ..]) => source.extend(piece),
            None if lua.kind(-1) != Kind::Nil => {
                lua.fail("reader function must return a string");
                return load_failure(lua);
            }
            _ => break,
        }
        lua.pop(1);
    }
    if compile(lua, &source, name) { Ok(1) } else { load_failure(lua) }
}

fn clock(lua: &mut Lua) -> Outcome {
    lua.push_number((lua.server().mono_nanos() / 1000) as f64 / 1e6);
    Ok(1)
}

/// POSIX's `lrand48`, so that a seed gives the numbers that it gives in Redis.
fn random(lua: &mut Lua) -> Outcome {
    let State { generator, own_random, .. } = lua.state();
    let taken = || Some(Generator { state: lua.server().take_generator()?, is_seeded: false });
    let shared = generator.get().or_else(taken);
    let state = shared.map_or(own_random.get(), |shared| shared.state);
    let state = state.wrapping_mul(0x5_deec_e66d).wrapping_add(0xb) & ((1 << 48) - 1);
    match shared {
        Some(shared) => generator.set(Some(Generator { state, ..shared })),
        None => own_random.set(state),
    }
    let fraction = f64::from((state >> 17) as i32 % i32::MAX) / f64::from(i32::MAX);
    let (low, high) = match lua.top() {
        0 => {
            lua.push_number(fraction);
            return Ok(1);
        }
        1 => (1, lua.int_argument(1)?),
        2 => (lua.int_argument(1)?, lua.int_argument(2)?),
        _ => return Err(lua.fail("wrong number of arguments")),
    };
    if low > high {
        return Err(lua.bad_argument(lua.top(), "interval is empty"));
    }
    let (low, high) = (f64::from(low), f64::from(high));
    lua.push_number((fraction * (high - low + 1.0)).floor() + low);
    Ok(1)
}

fn randomseed(lua: &mut Lua) -> Outcome {
    let state = u64::from(lua.int_argument(1)?.cast_unsigned()) << 16 | 0x330e;
    lua.state().generator.set(Some(Generator { state, is_seeded: true }));
    Ok(0)
}
