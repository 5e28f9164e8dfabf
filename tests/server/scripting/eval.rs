//! `EVAL`, `SCRIPT` and the `redis` table.

use crate::support::{Server, Setup, Transcript, transcript};

#[test]
fn values_become_replies() {
    transcript(
        r#"
        EVAL "return {7 / 2, -7 / 2, tonumber('812.999'), {0.25}, 'n' .. 6 / 3}" 0 => [3, -3, 812, [0], "n2"]
        EVAL "return {1, true, false, 'x', nil, 2}" 0 => [1, 1, nil, "x"]
        EVAL "return {a = 1}" 0 => []
        EVAL "return {{ok = 'FINE'}, {err = 'NO way'}, {double = 1.5}, {map = {a = 1}}}" 0 => [FINE, -"NO way", "1.5", ["a", 1]]
        EVAL "return {KEYS, ARGV}" 2 a "b\x00" c => [["a", "b\x00"], ["c"]]
        HELLO 3 => *
        EVAL "return {7 / 2, true, false, {double = 1.5}, {map = {a = 1}}, {set = {a = 1}}}" 0 => [3, 1, null, double"1.5", {"a": 1}, set["a"]]
        EVAL "return {{big_number = '12'}, {verbatim_string = {format = 'md', string = 'x'}}}" 0 => [big"12", verbatim"md :x"]
        EVAL "redis.setresp(3) return {true, false}" 0 => [true, false]
        "#,
    );
}

#[test]
fn replies_become_values() {
    transcript(
        r#"
        HSET h f v => 1
        ZADD z 2.5 m => 1
        EVAL "return {type(redis.call('GET', 'none')), redis.call('PING').ok}" 0 => ["boolean", "PONG"]
        EVAL "return {redis.call('HGETALL', 'h')[2], type(redis.call('ZSCORE', 'z', 'm'))}" 0 => ["v", "string"]
        EVAL "redis.setresp(3) return {type(redis.call('GET', 'none')), redis.call('HGETALL', 'h').map.f}" 0 => ["nil", "v"]
        EVAL "redis.setresp(3) return redis.call('ZSCORE', 'z', 'm').double * 2" 0 => 5
        EVAL "return redis.call('HGETALL', 'h')" 0 => ["f", "v"]
        EVAL "redis.call('RPUSH', 'l', 1e15, 0.1, 2^63, -0.0) return redis.call('LRANGE', 'l', 0, -1)" 0 => ["1000000000000000", "0.1", "9223372036854776000", "0"]
        EVAL "return {redis.call('BLPOP', 'none', 0), redis.call('BLMOVE', 'none', 'l', 'LEFT', 'LEFT', 0)}" 0 => [nil, nil]
        "#,
    );
}

#[test]
fn an_error_keeps_its_code_and_earlier_writes() {
    transcript(
        r#"
        SET text v => OK
        EVAL "return redis.error_reply('SOLD OUT')" 0 => -SOLD OUT
        EVAL "return redis.error_reply('boom')" 0 => -ERR boom
        EVAL "return redis.error_reply('NO \\r\\nway')" 0 => -NO way
        EVAL "return {err = 'boom'}" 0 => -boom
        EVAL "return redis.pcall('LLEN', KEYS[1])" 1 text => -WRONGTYPE Operation against a key holding the wrong kind of value
        EVAL "return redis.call('LLEN', KEYS[1])" 1 text => -WRONGTYPE Operation against a key holding the wrong kind of value ...
        EVAL "return {pcall(redis.call, 'LLEN', 'text')}" 0 => [nil, "WRONGTYPE Operation against a key holding the wrong kind of value"]
        EVAL "error({err = 'LIMIT try later'})" 0 => -LIMIT try later ...
        EVAL "error('stop')" 0 => -ERR user_script:1: stop script: 750db293771996273de3abc9ad5a6ef5806e1581, on @user_script:1.
        EVAL "return {ok = 'two\\r\\nlines'}" 0 => +"two  lines"
        EVAL "redis.call('INCR', KEYS[1]) redis.call('INCR', 'b') error('stop')" 1 a => -ERR user_script:1: stop ...
        MGET a b => ["1", "1"]
        EVAL "return +" 0 => -ERR Error compiling script (new function): user_script:1: unexpected symbol near '+'
        EVAL "return 1" 2 a => -ERR Number of keys can't be greater than number of args
        EVAL "return 1" -1 => -ERR Number of keys can't be negative
        EVAL "redis.call('NOSUCH')" 0 => -ERR Unknown Redis command called from script ...
        EVAL "redis.call('GET')" 0 => -ERR Wrong number of args calling Redis command from script ...
        EVAL "redis.call('GET', true)" 0 => -ERR Lua redis lib command arguments must be strings or integers ...
        EVAL "redis.call('MULTI')" 0 => -ERR This Redis command is not allowed from script ...
        EVAL "redis.call('EVAL', 'return 1', 0)" 0 => -ERR This Redis command is not allowed from script ...
        "#,
    );
}

#[test]
fn a_script_reaches_any_key_and_database_without_moving_its_caller() {
    transcript(
        r#"
        EVAL "for i = 1, 32 do redis.call('SET', ARGV[1] .. redis.call('INCR', KEYS[1]), i) end" 1 serial ticket: => nil
        MGET ticket:1 ticket:32 => ["1", "32"]
        EVAL "redis.call('SELECT', 3) redis.call('SET', 'k', 3) return redis.call('DBSIZE')" 0 => 1
        DBSIZE => 33
        SELECT 3 => OK
        EVAL "return redis.call('GET', KEYS[1])" 1 k => "3"
        "#,
    );
}

#[test]
fn the_cache_holds_a_script_until_it_is_flushed() {
    transcript(
        r#"
        EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0 => -NOSCRIPT No matching script. Please use EVAL.
        SCRIPT LOAD "return 1" => "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
        other: EVALSHA E0E1F9FABFC9D4800C877A703B823AC0578FF8DB 1 a => 1
        other: EVALSHA_RO e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 b => 1
        SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db short => [1, 0]
        SCRIPT FLUSH => OK
        other: EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 a => -NOSCRIPT ...
        SCRIPT KILL => -NOTBUSY No scripts in execution right now.
        # A pipeline may use what it has just loaded.
        .raw "EVAL 'return 1' 1 a\r\nEVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 b\r\n" => 1
        => 1
        "#,
    );
}

#[test]
fn only_scripts_that_eval_brought_are_evicted() {
    for setup in Setup::all() {
        let server = Server::start(setup, &[]);
        let mut client = server.connect();
        let loaded = client.run(r#"SCRIPT LOAD "return 2""#);
        let scripts: Vec<_> = (0..=500).map(|n| format!("return 1{}", " ".repeat(n))).collect();
        client.pipeline(&Vec::from_iter(scripts.iter().map(|script| ["EVAL", script, "0"])));
        let first = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db";
        let text = format!("SCRIPT EXISTS {} {first} => [1, 0]", loaded.text());
        Transcript::new(&text).run_on(&server);
    }
}

#[test]
fn flags_say_what_a_script_may_do() {
    transcript(
        r##"
        EVAL_RO "return redis.call('SET', 'a', 1)" 0 => -ERR Write commands are not allowed from read-only scripts. ...
        EVAL "#!lua flags=no-writes\nreturn redis.call('PUBLISH', 'c', 1)" 0 => -ERR Write commands are not allowed from read-only scripts. ...
        EVAL_RO "#!lua\nreturn 1" 0 => -ERR Can not execute a script with write flag using *_ro command.
        EVAL "#!lua flags=fast\nreturn 1" 0 => -ERR Unexpected flag in script shebang: fast
        EVAL "#!python\nreturn 1" 0 => -ERR Unexpected engine in script shebang: #!python
        EVAL "#!lua flags=no-writes\r\nreturn 1" 0 => 1
        SET a 1 => OK
        CONFIG SET maxmemory 1 => OK
        EVAL "return redis.call('SET', 'b', 1)" 0 => -OOM command not allowed when used memory > 'maxmemory'. ...
        EVAL "redis.call('DEL', 'a') return redis.call('SET', 'b', 1)" 0 => OK
        EVAL "#!lua\nreturn 1" 0 => -OOM command not allowed when used memory > 'maxmemory'.
        EVAL "#!lua flags=no-writes\nreturn redis.call('GET', 'b')" 0 => "1"
        EVAL "#!lua flags=allow-oom\nreturn redis.call('SET', 'c', 1)" 0 => OK
        "##,
    );
}

#[test]
fn time_stands_still_for_a_script() {
    transcript(
        r#"
        EVAL "redis.call('SET', 'a', 1, 'PX', 1) local t = os.clock() while os.clock() - t < 0.005 do end return redis.call('GET', 'a')" 0 => "1"
        GET a ~> nil
        "#,
    );
}

#[test]
fn watchers_waiters_and_trackers_see_what_a_script_does() {
    transcript(
        r#"
        watcher: WATCH a => OK
        tracker: HELLO 3 => *
        tracker: CLIENT TRACKING ON => OK
        tracker: EVAL "return redis.call('GET', 'a')" 0 => null
        waiter: BLPOP jobs 0
        INFO clients ~> ~"*blocked_clients:1*"
        EVAL "redis.call('RPUSH', 'jobs', 1, 2) redis.call('SET', 'a', 1) return redis.call('LPOP', 'jobs')" 0 => "1"
        waiter: => ["jobs", "2"]
        tracker: => push["invalidate", ["a"]]
        watcher: MULTI => OK
        watcher: EXEC => nil-array
        "#,
    );
}

#[test]
fn info_counts_what_held_every_shard() {
    let text = r#"
        EVAL "return redis.call('INCR', KEYS[1])" 1 a => 1
        INFO stats => ~"*slotwise_all_shard_transactions:0\r\nslotwise_all_shard_scripts:0\r\n*"
        EVAL "return redis.call('DBSIZE')" 0 => 1
        .raw "MULTI\r\nDBSIZE\r\nEXEC\r\n" => OK
        => QUEUED
        => [1]
        INFO stats => ~"*slotwise_all_shard_transactions:1\r\nslotwise_all_shard_scripts:1\r\n*"
    "#;
    Transcript::new(text).run_on(&Server::start(Setup::shards(7), &[]));
}

#[test]
fn an_error_with_no_short_code_is_counted_as_err() {
    transcript(
        r##"
        EVAL "return {err = string.rep('A', 31) .. ' x'}" 0 => -AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA x
        EVAL "return {err = 'word'}" 0                      => -word
        EVAL "return {err = string.rep('B', 30) .. ' x'}" 0 => -BBBBBBBBBBBBBBBBBBBBBBBBBBBBBB x
        INFO errorstats => "# Errorstats\r\nerrorstat_BBBBBBBBBBBBBBBBBBBBBBBBBBBBBB:count=1\r\nerrorstat_ERR:count=2\r\n"
        "##,
    );
}

/// The order is Redis's only if all of each key is hashed, which also keeps similar keys apart.
#[test]
fn long_keys_of_a_table_come_in_the_order_of_their_whole_hashes() {
    let script = "local all, order = {}, {} \
        for i = 1, 8 do all[string.rep('x', 40 + i) .. i .. string.rep('y', 40)] = i end \
        for _, i in pairs(all) do order[#order + 1] = i end return order";
    transcript(&format!("EVAL \"{script}\" 0 => [2, 3, 4, 5, 7, 6, 8, 1]"));
}

#[test]
fn whole_numbers_are_read_and_written_as_any_others() {
    transcript(
        r#"
        EVAL "local all = {} for i, n in ipairs({0, -7, 99999999999999, -99999999999999, 1e14, 2^53, 2^63, 1.5, -1 / 0, 1 / (-1 / 0)}) do all[i] = '' .. n end return all" 0 => ["0", "-7", "99999999999999", "-99999999999999", "1e+14", "9.007199254741e+15", "9.2233720368548e+18", "1.5", "-inf", "-0"]
        EVAL "local all = {} for i, text in ipairs(ARGV) do all[i] = string.format('%.17g', tonumber(text) or 0.5) end return all" 0 0 -0 -12 007 +3 " 4 " 0x10 999999999999999 9007199254740993 12345678901234567890 1234567890123456x - "" => ["0", "-0", "-12", "7", "3", "4", "16", "999999999999999", "9007199254740992", "1.2345678901234567e+19", "0.5", "0.5", "0.5"]
        "#,
    );
}
