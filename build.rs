//! Compiles Lua 5.1 from the `lua-src` crate, with one change that Redis's copy has too.
//!
//! Stock Lua hashes at most 32 bytes of a string. Long strings that differ elsewhere then collide,
//! and `pairs` gives long keys in another order than in Redis.
#![expect(clippy::disallowed_methods, reason = "a build script works on files")]

use std::path::{Path, PathBuf};
use std::{env, fs};

/// How far `luaS_newlstr` steps from one hashed byte to the next.
const STOCK_STEP: &str = "size_t step = (l>>5)+1;";
const OWN_STEP: &str = "size_t step = 1;";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let (mut lua, mut changes) = (cc::Build::new(), 0);
    for unit in preprocess(&out_dir.join("stock")) {
        let source = fs::read_to_string(&unit).expect("Lua's source is text");
        changes += source.matches(STOCK_STEP).count();
        let changed = out_dir.join(unit.file_name().expect("it is a file")).with_extension("i");
        fs::write(&changed, source.replace(STOCK_STEP, OWN_STEP)).expect("OUT_DIR is writable");
        lua.file(changed);
    }
    assert_eq!(changes, 1, "Lua's string hash is as this script expects");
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
