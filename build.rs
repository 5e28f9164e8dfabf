//! Compiles Lua 5.1 from the `lua-src` crate, with two changes.
//!
//! Stock Lua hashes at most 32 bytes of a string. Long strings that differ elsewhere then collide,
//! and `pairs` gives long keys in another order than in Redis, whose copy hashes all of it.
//!
//! A write to a watched object sets a flag, which tells when a library keeps state between calls.
//! See `src/services/scripting/interpreter/lua/watch.rs`.
#![expect(clippy::disallowed_methods, reason = "a build script works on files")]

use std::path::{Path, PathBuf};
use std::{env, fs};

/// How far `luaS_newlstr` steps from one hashed byte to the next.
const STOCK_STEP: &str = "size_t step = (l>>5)+1;";
const OWN_STEP: &str = "size_t step = 1;";

/// The start of each function that writes to an existing object, and the object's mark. Lua changes
/// tables only through these.
#[rustfmt::skip]
const WRITERS: &[(&str, &str)] = &[
    ("luaH_set (lua_State *L, Table *t, const TValue *key) {", "t->marked"),
    ("luaH_setnum (lua_State *L, Table *t, int key) {", "t->marked"),
    ("luaH_setstr (lua_State *L, Table *t, TString *key) {", "t->marked"),
    // Type 5 is a table.
    ("lua_setmetatable (lua_State *L, int objindex) {",
        "index2adr(L, objindex)->tt == 5 ? index2adr(L, objindex)->value.gc->gch.marked : 0"),
    // Such an index is an upvalue of a C closure, where `string.gmatch` keeps its place.
    ("lua_replace (lua_State *L, int idx) {", "idx < -10002 ? L->ci->func->value.gc->gch.marked : 0"),
];
/// The start of `OP_SETUPVAL`, whose operand is the top nine bits of the instruction.
const UPVALUE_WRITE: (&str, &str) = ("UpVal *uv = cl->upvals[", "cl->upvals[i >> 23]->marked");

/// Each piece of the stock source that changes, and what it becomes.
fn changes() -> Vec<(&'static str, String)> {
    let check = |mark| format!("if (({mark}) & 128) L->l_G->mainthread->marked |= 128;");
    let writers = WRITERS.iter().map(|&(start, mark)| (start, format!("{start} {}", check(mark))));
    let (start, mark) = UPVALUE_WRITE;
    let others = [(start, format!("{} {start}", check(mark))), (STOCK_STEP, OWN_STEP.into())];
    writers.chain(others).collect()
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let (mut lua, changes) = (cc::Build::new(), changes());
    let mut found = vec![0; changes.len()];
    for unit in preprocess(&out_dir.join("stock")) {
        let mut source = fs::read_to_string(&unit).expect("Lua's source is text");
        for ((stock, own), found) in changes.iter().zip(&mut found) {
            *found += source.matches(stock).count();
            source = source.replace(stock, own);
        }
        let changed = out_dir.join(unit.file_name().expect("it is a file")).with_extension("i");
        fs::write(&changed, source).expect("OUT_DIR is writable");
        lua.file(changed);
    }
    assert_eq!(found, vec![1; changes.len()], "Lua's source is as this script expects");
    // As fast in a debug build as the other dependencies.
    lua.opt_level(if env::var("PROFILE").as_deref() == Ok("release") { 3 } else { 2 });
    lua.warnings(false).compile("lua");
}

/// `lua-src` does not say where its source is, but it can be made to stop after the preprocessor.
/// Each of its "objects" is then a C file that needs no header.
#[expect(unsafe_code, reason = "`lua-src` takes flags only from the environment")]
fn preprocess(dir: &Path) -> Vec<PathBuf> {
    let flags = env::var("CFLAGS").unwrap_or_default();
    // SAFETY: this is the only thread.
    unsafe { env::set_var("CFLAGS", format!("{flags} -E")) };
    _ = fs::remove_dir_all(dir);
    let built = lua_src::Build::new().out_dir(dir).build(lua_src::Lua51);
    // SAFETY: it is still the only one.
    unsafe { env::set_var("CFLAGS", flags) };
    let files = fs::read_dir(built.lib_dir()).expect("it was just made");
    let files = files.map(|file| file.expect("it was just made").path());
    let mut units = Vec::from_iter(files.filter(|path| path.extension() == Some("o".as_ref())));
    units.sort();
    units
}
