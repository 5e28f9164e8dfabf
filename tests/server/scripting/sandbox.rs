//! What a script must not be able to do, including what Redis has had to fix in its own Lua.

use crate::support::{Server, Setup, Transcript, transcript};

/// For what the peer may not survive, or words in its own way.
#[track_caller]
fn refusals(text: &str) {
    Transcript::new(&format!("{text}\nEVAL \"return 1\" 0 => 1")).slotwise_only().run();
}

#[test]
fn there_are_no_files_and_no_operating_system() {
    let names = "io package require module dofile loadfile print debug getfenv setfenv newproxy";
    let absent = |name| {
        let error = "ERR user_script:1: Script attempted to access nonexistent global variable";
        format!("EVAL \"return {name}\" 0 => -{error} '{name}' ...\n")
    };
    let os = r#"EVAL "local all = {} for name in pairs(os) do all[#all + 1] = name end return all" 0 => ["clock"]"#;
    transcript(&(names.split(' ').map(absent).collect::<String>() + os));
}

/// CVE-2022-24735 and CVE-2025-46818.
#[test]
fn a_script_cannot_change_what_another_sees() {
    let attempts = [
        "x = 1",
        "redis = nil",
        "redis.call = 1",
        "string.len = 1",
        "cjson.encode = 1",
        "rawset(_G, 'x', 1)",
        "rawset(redis, 'call', 1)",
        "table.insert(math, 1)",
        "setmetatable(_G, {})",
        "setmetatable(string, {})",
        "getmetatable(_G).__index = {}",
        "getmetatable('').__index = {}",
        "getmetatable('').__index.len = 1",
        "rawget(_G, 'redis').call = 1",
        "select(2, pairs(_G)).x = 1",
        "loadstring('x = 1')()",
        "coroutine.wrap(function() x = 1 end)()",
    ];
    let refused = |attempt| {
        let reason = "Attempt to modify a readonly table";
        format!("EVAL \"return select(2, pcall(function() {attempt} end))\" 0 => ~\"*{reason}\"\n")
    };
    transcript(&attempts.map(refused).concat());
}

#[test]
fn a_shared_table_can_be_walked() {
    transcript(r#"EVAL "return table.foreach(os, function(name) return name end)" 0 => "clock""#);
}

#[test]
fn a_table_is_not_shifted_over_billions_of_empty_places() {
    transcript(
        r#"
        EVAL "local t = {1, 2} table.insert(t, 1, 0) table.insert(t, 3) return {table.remove(t, 2), table.remove(t), t}" 0 => [1, 3, [0, 2]]
        EVAL "local t = {} table.insert(t, -5, 7) table.remove(t, -2^31) return t[-5]" 0 => 7
        EVAL "local t = {} for i = 1, 2e6 do t[i] = i end table.insert(t, 1, 0) return table.remove(t, 2)" 0 => 1
        "#,
    );
    let holes = (0..30).map(|power| format!("[{}] = 1,", 1 << power)).collect::<String>();
    refusals(&format!(
        r#"
        EVAL "table.insert({{}}, -2^31, 1)" 0 => -ERR user_script:1: bad argument #2 to 'insert' (too far from the end of the table) ...
        EVAL "table.remove({{{holes}}}, 1)" 0 => -ERR user_script:1: bad argument #2 to 'remove' (too far from the end of the table) ...
        "#
    ));
}

/// CVE-2015-4335 and CVE-2022-24736.
#[test]
fn bytecode_is_never_loaded() {
    refusals(
        r##"
        EVAL "return type(loadstring(string.dump(function() end)))" 0 => "nil"
        EVAL "local code = string.dump(function() end) return type(load(function() local piece = code code = nil return piece end))" 0 => "nil"
        EVAL "\x1bLuaQ\x00\x01\x04\x08\x04\x08\x00" 0 => -ERR Error compiling script ...
        SCRIPT LOAD "\x1bLuaQ\x00\x01\x04\x08\x04\x08\x00" => -ERR Error compiling script ...
        FUNCTION LOAD "#!lua name=lib\n\x1bLuaQ" => -ERR Error compiling function ...
        "##,
    );
}

/// CVE-2021-32626 and CVE-2018-11218.
#[test]
fn recursion_is_bounded_everywhere() {
    refusals(
        r#"
        EVAL "local function f() return 1 + f() end return f()" 0 => -ERR user_script:1: stack overflow ...
        EVAL "local function f() string.gsub('x', 'x', f) end f()" 0 => -ERR C stack overflow ...
        EVAL "return select(2, loadstring('return ' .. ARGV[1]))" 0 "("*100000 => ~"*too many syntax levels*"
        EVAL "return string.find(ARGV[1], ARGV[2])" 0 "a"*300000 "a?"*300000 => -ERR user_script:1: pattern too complex ...
        EVAL "return #string.match(ARGV[1], ARGV[2])" 0 "a"*10000 "a?"*10000 => 10000
        EVAL "local own = cjson.new() own.decode_max_depth(1e9) return own.decode(ARGV[1])" 0 "["*1000000 => -ERR user_script:1: Found too many nested data structures ...
        EVAL "local own, t = cjson.new(), {} t[1] = t own.encode_max_depth(1e9) return own.encode(t)" 0 => -ERR user_script:1: Cannot serialise, excessive nesting ...
        EVAL "return cmsgpack.unpack(ARGV[1])" 0 "\x91"*1000000 => -ERR user_script:1: stack overflow ...
        EVAL "return cmsgpack.unpack(ARGV[1])" 0 "\x01"*1000000 => -ERR user_script:1: stack overflow ...
        EVAL "return struct.unpack(ARGV[1], ARGV[1])" 0 "b"*100000 => -ERR user_script:1: stack overflow ...
        "#,
    );
}

/// The reply is too deep for the tests' own reader.
#[test]
fn a_table_that_holds_itself_makes_a_finite_reply() {
    for setup in Setup::all() {
        let server = Server::start(setup, &[]);
        let mut client = server.connect();
        client.send(&["EVAL", "local t = {} t[1] = t return t", "0"]);
        let mut start = client.read_raw(4);
        while start == b"*1\r\n" {
            start = client.read_raw(4);
        }
        let error = [start, client.read_raw(26)].concat();
        assert_eq!(error, b"-ERR reached lua stack limit\r\n");
    }
}

/// CVE-2025-46817, CVE-2024-31449, CVE-2022-24834, CVE-2020-14147 and CVE-2018-11219.
#[test]
fn sizes_do_not_overflow() {
    refusals(
        r#"
        EVAL "return {unpack({1, 2, 3}, 0, 2147483647)}" 0 => -ERR user_script:1: too many results to unpack ...
        EVAL "return {unpack({1, 2, 3}, -2147483648, 2147483647)}" 0 => -ERR user_script:1: too many results to unpack ...
        EVAL "return {unpack({1, 2, 3}, -2, 2147483647)}" 0 => -ERR user_script:1: too many results to unpack ...
        EVAL "return bit.tohex(65535, -2147483648)" 0 => "0000FFFF"
        EVAL "return struct.pack('>I2147483648', 1)" 0 => -ERR user_script:1: integral size overflow ...
        EVAL "return struct.unpack('bc0', ARGV[1])" 0 "\xffx" => -ERR user_script:1: bad argument #2 to 'unpack' (data string too short) ...
        EVAL "return struct.unpack('b', 'x', -5)" 0 => -ERR user_script:1: bad argument #2 to 'unpack' (data string too short) ...
        EVAL "return cmsgpack.unpack(ARGV[1])" 0 "\xdb\xff\xff\xff\xffx" => -ERR user_script:1: Missing bytes in input. ...
        EVAL "return cmsgpack.unpack(ARGV[1])" 0 "\xdd\xff\xff\xff\xff\x01" => -ERR user_script:1: Missing bytes in input. ...
        EVAL "return string.rep('abcd', 2^30)" 0 => -ERR not enough memory ...
        "#,
    );
}

/// CVE-2025-46819 needs a source of a gigabyte.
#[test]
fn a_source_has_a_limit() {
    refusals(
        r#"
        EVAL "return select(2, loadstring('return [' .. string.rep('=', 2^26) .. '['))" 0 => "the source is longer than 64 MB"
        "#,
    );
}

/// CVE-2025-49844: the collector freed the name of a chunk while it was being parsed.
#[test]
fn the_collector_may_run_during_compilation() {
    refusals(
        r#"
        EVAL "collectgarbage('setpause', 0) collectgarbage('setstepmul', 1e6) collectgarbage() for i = 1, 50 do local _, text = pcall(loadstring('local a, b = {}, [[x]] error(b)', '=name' .. i .. '\\0rest')) if text ~= 'name' .. i .. ':1: x' then return text end end return 'intact'" 0 => "intact"
        "#,
    );
}

/// CVE-2024-46981 began with a script that left the collector in a state of its choosing.
#[test]
fn an_interpreter_survives_any_setting_of_its_collector() {
    refusals(
        r#"
        EVAL "collectgarbage('stop') collectgarbage('step', 1) local t = setmetatable({}, {__mode = 'kv', __gc = error}) t[{}] = {}" 0 => nil
        SCRIPT FLUSH => OK
        "#,
    );
}

/// CVE-2014-5461: Lua left out the named parameters when it made room for a call with `...`.
#[test]
fn a_vararg_function_with_many_parameters_stays_on_its_stack() {
    let parameters: String = (1..=190).map(|n| format!("p{n}, ")).collect();
    let function = format!("function({parameters}...) return p1, p190, select('#', ...) end");
    let calls = "for i = 1, 200 do local kept = {} \
        local run = coroutine.wrap(function() local a, b, n = f(i) return a + n end) \
        for j = 1, 20 do kept[j] = coroutine.create(function() return j end) end \
        sum = sum + run() \
        for j = 1, 20 do sum = sum + select(2, coroutine.resume(kept[j])) end end return sum";
    refusals(&format!(r#"EVAL "local sum, f = 0, {function} {calls}" 0 => 62100"#));
}

#[test]
fn a_script_cannot_forge_a_line_of_the_log() {
    let server = Server::start(Setup::shards(1), &[]);
    server.connect().call(&["EVAL", "redis.log(redis.LOG_WARNING, 'one\\ntwo', 3)", "0"]);
    assert!(server.log().contains("one two 3\n"), "{}", server.log());
}
