//! What one script leaves to later ones, whichever shards their keys are on.

use crate::support::{Server, Setup, Transcript, transcript};

/// Each key is on another of the 32 shards.
fn on_many_shards(text: &str) {
    Transcript::new(text).run_on(&Server::start(Setup::shards(32), &[]));
}

#[test]
fn a_setting_of_cjson_holds_until_its_interpreter_is_flushed() {
    transcript(
        r##"
        FUNCTION LOAD "#!lua name=lib\nredis.register_function('digits', function(k, a) return cjson.encode_number_precision(a[1]) end)" => "lib"
        EVAL "cjson.decode_array_with_array_mt(true) cjson.encode_number_precision(3) error('x')" 1 a => -ERR ...
        other: EVAL "return cjson.encode({cjson.decode('[]'), 1 / 3})" 1 b => "[[],0.333]"
        other: EVAL "return cjson.encode({cjson.decode('[]'), 1 / 3})" 1 c => "[[],0.333]"
        EVAL "return cjson.new().encode(1 / 3)" 1 d => "0.33333333333333"
        FCALL digits 1 a    => 14
        FCALL digits 1 b 5  => 5
        SCRIPT FLUSH        => OK
        EVAL "return cjson.encode_number_precision()" 1 b => 14
        FCALL digits 1 c    => 5
        EVAL "return cjson.encode_number_precision(4)" 1 c => 4
        FUNCTION DELETE lib => OK
        FUNCTION LOAD "#!lua name=lib\nredis.register_function('digits', function() return cjson.encode_number_precision() end)" => "lib"
        FCALL digits 1 d    => 5
        FUNCTION FLUSH      => OK
        FUNCTION LOAD "#!lua name=lib\nredis.register_function('digits', function(k, a) return cjson.encode_number_precision(a[1]) end)" => "lib"
        FCALL digits 1 a    => 14
        FCALL digits 1 a 6  => 6
        DEBUG RELOAD        => OK
        FCALL digits 1 b    => 14
        EVAL "return cjson.encode_number_precision()" 1 d => 4
        "##,
    );
}

#[test]
fn only_a_script_that_leaves_a_setting_changed_holds_every_shard() {
    on_many_shards(
        r##"
        SCRIPT LOAD "cjson.encode_max_depth(ARGV[1]) return redis.call('INCR', KEYS[1])" => "41956be51a1af83ed3db3d3a9793bd12b8cda491"
        EVALSHA 41956be51a1af83ed3db3d3a9793bd12b8cda491 1 a 1000 => 1
        EVAL "cjson.encode_max_depth(5) cjson.encode_max_depth(1000) cjson.new().encode_max_depth(5)" 1 a => nil
        INFO stats => ~"*slotwise_all_shard_scripts:0\r\n*"
        EVALSHA 41956be51a1af83ed3db3d3a9793bd12b8cda491 1 a 9 => 2
        EVALSHA 41956be51a1af83ed3db3d3a9793bd12b8cda491 1 b 9 => 1
        INFO stats => ~"*slotwise_all_shard_scripts:1\r\n*"
        "##,
    );
}

#[test]
fn a_seed_gives_later_scripts_its_numbers() {
    transcript(
        r##"
        FUNCTION LOAD "#!lua name=lib\nredis.register_function('draw', function() return math.random(100000) end)" => "lib"
        EVAL "math.randomseed(1)" 1 a => nil
        other: EVAL "return math.random(100000)" 1 b => 4164
        FCALL draw 1 c => 45450
        SCRIPT FLUSH => OK
        EVAL "local n = math.random(100000) redis.call('MGET', 'b', 'c', 'd') return n" 1 a => 83482
        MULTI => OK
        EVAL "return math.random(100000)" 1 a => QUEUED
        EVAL "local n = math.random(100000) math.randomseed(1) return n" 1 a => QUEUED
        EVAL "return redis.call('EXISTS', 'b', 'c', 'd')" 1 a => QUEUED
        EXEC => [33599, 56549, 0]
        FCALL draw 1 d => 4164
        "##,
    );
}

#[test]
fn a_library_with_helpers_and_constants_holds_only_the_shards_of_its_keys() {
    on_many_shards(
        r##"
        FUNCTION LOAD "#!lua name=lib\nlocal NAMES, total, helpers = {add = 'INCRBY', {1, 2}}, 0, {} for i = 1, 3 do total = total + i end for word in ('a b'):gmatch('%a') do NAMES[word] = 1 end function helpers.add(key, n) return redis.call(NAMES.add, key, n) end local function count() local n, t = 0, {} local function step() n = n + 1 t[n] = n end for _ in pairs(NAMES[1]) do step() end return n end redis.register_function('f', function(k) collectgarbage() return helpers.add(k[1], total + count()) end)" => "lib"
        FCALL f 1 a => 8
        FCALL f 1 b => 8
        FCALL f 1 a => 16
        MULTI => OK
        FCALL f 1 c => QUEUED
        EXEC => [8]
        INFO stats => ~"*slotwise_all_shard_transactions:0\r\nslotwise_all_shard_scripts:0\r\n*"
        "##,
    );
}

/// Each is a top level, and a body that gives 1, 2, 3 and so on.
const COUNTERS: &[(&str, &str)] = &[
    ("local n = 0", "n = n + 1 return n"),
    ("local n = 0 local function step() n = n + 1 return n end", "return (select(2, pcall(step)))"),
    ("local n = 0", "coroutine.wrap(function() n = n + 1 end)() return n"),
    ("local t = {n = 0}", "t.n = t.n + 1 return t.n"),
    ("local t = {{0}}", "local u = t[1] u[1] = u[1] + 1 return u[1]"),
    ("local t = {[{0}] = true}", "local u = next(t) u[1] = u[1] + 1 return u[1]"),
    ("local t = {}", "table.insert(t, 1) return #t"),
    ("local t = {1, 1, 1, 1, 1, 1, 1, 1, 1}", "table.remove(t) return 9 - #t"),
    ("local t = {n = 0}", "rawset(t, 'n', t.n + 1) return t.n"),
    (
        "local t = {}",
        "setmetatable(t, {(getmetatable(t) or {0})[1] + 1}) return getmetatable(t)[1]",
    ),
    (
        "local t = {0, 1, 2, 3, 4, 5, 6}",
        "local n = t[2] table.sort(t, function(a, b) return (a - n) % 7 < (b - n) % 7 end) return t[1]",
    ),
    ("local digits = ('123456789'):gmatch('.')", "return tonumber(digits())"),
    (
        "local step",
        "step = step or coroutine.wrap(function() for n = 1, 9 do coroutine.yield(n) end end) return step()",
    ),
    (
        "local json",
        "json = json or cjson.new() return json.encode_max_depth(json.encode_max_depth() % 1000 + 1)",
    ),
];

#[test]
fn each_way_of_keeping_state_has_one_copy_that_sees_each_call_once() {
    let mut text = String::new();
    // The first call changes the state on each shard in turn, and then reaches for another.
    for ((top, body), first) in COUNTERS.iter().zip(["a", "b", "c"].into_iter().cycle()) {
        text += &format!(
            r##"
            FUNCTION LOAD REPLACE "#!lua name=lib\n{top} local function count() {body} end redis.register_function('f', function(k, a) local n = count() redis.call('INCR', a[1]) return n end)" => "lib"
            FCALL f 1 {first} d => 1
            other: FCALL f 1 b b => 2
            FCALL f 1 c c => 3
            MULTI => OK
            FCALL f 1 a a => QUEUED
            FCALL f 0 d => QUEUED
            EXEC => [4, 5]
            "##
        );
    }
    transcript(&format!("{text}GET d => \"{}\"", 2 * COUNTERS.len()));
}

#[test]
fn a_library_holds_every_shard_from_its_first_change_until_it_is_replaced() {
    let load = r##"FUNCTION LOAD REPLACE "#!lua name=lib\nlocal n = 0 redis.register_function('get', function() return n end) redis.register_function('add', function() n = n + 1 end)" => "lib""##;
    on_many_shards(&format!(
        r##"
        {load}
        FCALL get 1 a => 0
        FCALL get 1 b => 0
        INFO stats => ~"*slotwise_all_shard_scripts:0\r\n*"
        FCALL add 1 a => nil
        FCALL get 1 a => 1
        FCALL get 1 b => 1
        INFO stats => ~"*slotwise_all_shard_scripts:3\r\n*"
        {load}
        FCALL get 1 b => 0
        INFO stats => ~"*slotwise_all_shard_scripts:3\r\n*"
        .raw "FCALL add 1 a\r\nFCALL get 1 a\r\nFCALL get 1 b\r\n" => nil
        => 1
        => 1
        "##
    ));
}
