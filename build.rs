//! Compiles Lua 5.1 from the `lua-src` crate as one unit, so that its files inline each other, and
//! with the [`changes`] below.
#![expect(clippy::disallowed_methods, reason = "a build script works on files")]

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The core, and then the libraries that scripts have.
const UNITS: &str = "api code debug do dump func gc lex mem object opcodes parser state string \
    table tm undump vm zio auxlib baselib mathlib strlib tablib";

/// The header must precede Lua's own `getline`. The functions are in
/// `src/services/scripting/interpreter/lua/shortcuts.rs`.
const PRELUDE: &str = "#include <stdio.h>
    unsigned slotwise_lua_hash(const char *, size_t);
    _Bool slotwise_lua_read_whole(const char *, double *);
    _Bool slotwise_lua_write_whole(char *, double);\n";

/// The start of each function that writes to an existing object, and the object's mark. Lua changes
/// tables only through these.
#[rustfmt::skip]
const WRITERS: &[(&str, &str)] = &[
    ("luaH_set (lua_State *L, Table *t, const TValue *key) {", "t->marked"),
    ("luaH_setnum (lua_State *L, Table *t, int key) {", "t->marked"),
    ("luaH_setstr (lua_State *L, Table *t, TString *key) {", "t->marked"),
    ("lua_setmetatable (lua_State *L, int objindex) {",
        "ttistable(index2adr(L, objindex)) ? hvalue(index2adr(L, objindex))->marked : 0"),
    // Such an index is an upvalue of a C closure, where `string.gmatch` keeps its place.
    ("lua_replace (lua_State *L, int idx) {", "idx < LUA_GLOBALSINDEX ? curr_func(L)->c.marked : 0"),
    // This is in `OP_SETUPVAL`.
    ("UpVal *uv = cl->upvals[GETARG_B(i)];", "uv->marked"),
];

/// Lua's hash of a string decides the order of `pairs`, so it must be as in Redis, where it covers
/// every byte. That is slow, and most strings never become keys. So they are interned by a quick
/// hash, and Lua's own is worked out when a table first needs it.
#[rustfmt::skip]
const HASHES: &[(&str, &str)] = &[
    ("size_t step = (l>>5)+1;", "size_t step = 1;"),
    ("TString *luaS_newlstr (lua_State *L, const char *str, size_t l) {",
        "static unsigned key_hash(const char *str, size_t l) {"),
    ("for (o = G(L)->strt.hash[",
        "return h; } TString *luaS_newlstr(lua_State *L, const char *str, size_t l) {
            GCObject *o; unsigned h = slotwise_lua_hash(str, l); for (o = G(L)->strt.hash["),
    ("} tsv;", "unsigned key_hash; } tsv;"),
    ("ts->tsv.hash = h;", "ts->tsv.hash = h; ts->tsv.key_hash = 0;"),
    ("(str)->tsv.hash", "(__builtin_expect((str)->tsv.key_hash, 1) ? (str)->tsv.key_hash
        : ((str)->tsv.key_hash = key_hash(getstr(str), (str)->tsv.len)))"),
];

/// Whole numbers do without `strtod` and `sprintf`.
#[rustfmt::skip]
const NUMBERS: &[(&str, &str)] = &[
    ("*result = lua_str2number(",
        "if (slotwise_lua_read_whole(s, result)) return 1; *result = lua_str2number("),
    ("lua_number2str(s, n);", "if (!slotwise_lua_write_whole(s, n)) lua_number2str(s, n);"),
];

/// Each piece of the stock source that changes, and what it becomes.
fn changes() -> Vec<(&'static str, String)> {
    // This tells when a library keeps state. See `src/services/scripting/interpreter/lua/watch.rs`.
    let watched = |&(start, mark)| {
        (start, format!("{start} if (({mark}) & 128) G(L)->mainthread->marked |= 128;"))
    };
    let others = HASHES.iter().chain(NUMBERS).map(|&(stock, own)| (stock, own.replace('\n', "")));
    WRITERS.iter().map(watched).chain(others).collect()
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let changes = changes();
    let mut found = vec![0; changes.len()];
    for file in files_in(&stock_source(&out_dir.join("stock"))) {
        let mut source = fs::read_to_string(&file).expect("Lua's source is text");
        for ((stock, own), found) in changes.iter().zip(&mut found) {
            *found += source.matches(stock).count();
            source = source.replace(stock, own);
        }
        let name = file.file_name().expect("it is a file");
        fs::write(out_dir.join(name), source).expect("OUT_DIR is writable");
    }
    assert_eq!(found, vec![1; changes.len()], "Lua's source is as this script expects");

    let includes = UNITS.split_whitespace().map(|unit| format!("#include \"l{unit}.c\"\n"));
    let whole = out_dir.join("whole.c");
    fs::write(&whole, PRELUDE.to_owned() + &String::from_iter(includes))
        .expect("OUT_DIR is writable");
    let mut lua = cc::Build::new();
    lua.define("luaall_c", None).define("LUA_USE_POSIX", None).flag("-fno-semantic-interposition");
    // As fast in a debug build as the other dependencies.
    lua.opt_level(if env::var("PROFILE").as_deref() == Ok("release") { 3 } else { 2 });
    lua.file(whole).warnings(false).compile("lua");
}

/// `lua-src` does not say where its source is, but it can be made to stop after the preprocessor.
/// Each of its "objects" then begins with the path of its source, in quotes.
#[expect(unsafe_code, reason = "`lua-src` takes flags only from the environment")]
fn stock_source(scratch: &Path) -> PathBuf {
    let flags = env::var("CFLAGS").unwrap_or_default();
    // SAFETY: this is the only thread.
    unsafe { env::set_var("CFLAGS", format!("{flags} -E")) };
    _ = fs::remove_dir_all(scratch);
    let built = lua_src::Build::new().out_dir(scratch).build(lua_src::Lua51);
    // SAFETY: it is still the only one.
    unsafe { env::set_var("CFLAGS", flags) };
    let object = files_in(built.lib_dir()).find(|path| path.extension() == Some("o".as_ref()));
    let text = fs::read_to_string(object.expect("it was just made")).expect("it is text");
    let source = Path::new(text.split('"').nth(1).expect("it names its source"));
    source.parent().expect("that is in a directory").into()
}

fn files_in(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).expect("it can be read").map(|file| file.expect("it can be read").path())
}
