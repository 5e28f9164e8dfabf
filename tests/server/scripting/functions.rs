//! `FUNCTION` and `FCALL`.

use crate::support::{Peer, Server, Setup, Transcript, Value, transcript};

const LIBRARY: &str = "#!lua name=lib\nredis.register_function('one', function() return 1 end)";

#[test]
fn a_library_is_loaded_replaced_and_deleted() {
    transcript(
        r##"
        FUNCTION LOAD "#!lua name=lib\nredis.register_function('add', function(k, a) return redis.call('INCRBY', k[1], a[1]) end)" => "lib"
        FCALL add 1 a 2 => 2
        other: FCALL ADD 1 b 3 => 3
        FCALL_RO add 1 a 2 => -ERR Can not execute a script with write flag using *_ro command.
        FUNCTION LOAD "#!lua name=lib\nredis.register_function('f', function() end)" => -ERR Library 'lib' already exists
        FUNCTION LOAD "#!lua name=rival\nredis.register_function('add', function() end)" => -ERR Function add already exists
        FUNCTION LOAD REPLACE "#!lua name=lib\nerror(" => -ERR Error compiling function: user_function:2: unexpected symbol near '<eof>'
        FCALL add 1 a 2 => 4
        FUNCTION LOAD REPLACE "#!lua name=lib\r\nredis.register_function{function_name = 'add', callback = function() return 'new' end, flags = {'no-writes'}, description = 'd'}" => "lib"
        other: FCALL_RO add 1 b => "new"
        FUNCTION LIST LIBRARYNAME l* => [["library_name", "lib", "engine", "LUA", "functions", [["name", "add", "description", "d", "flags", [+"no-writes"]]]]]
        FUNCTION STATS => ["running_script", nil, "engines", ["LUA", ["libraries_count", 1, "functions_count", 1]]]
        FLUSHALL => OK
        FCALL add 1 a => "new"
        FUNCTION DELETE lib => OK
        other: FCALL add 1 b => -ERR Function not found
        FUNCTION DELETE lib => -ERR Library not found
        "##,
    );
}

#[test]
fn a_library_that_cannot_load_says_why() {
    transcript(
        r##"
        FUNCTION LOAD "return 1" => -ERR Missing library metadata
        FUNCTION LOAD "#!lua\nreturn 1" => -ERR Library name was not given
        FUNCTION LOAD "#!js name=lib\nreturn 1" => -ERR Engine 'js' not found
        FUNCTION LOAD "#!lua name=lib\nreturn 1" => -ERR No functions registered
        FUNCTION LOAD "#!lua name=lib\nredis.call('PING')" => -ERR Error registering functions: ERR user_function:2: Script attempted to access nonexistent global variable 'call'
        FUNCTION LOAD "#!lua name=lib\nx = 1" => -ERR Error registering functions: ERR user_function:2: Attempt to modify a readonly table
        FUNCTION LOAD "#!lua name=lib\nredis.register_function('a b', function() end)" => -ERR Error registering functions: ERR Library names can only contain letters, numbers, or underscores(_) and must be at least one character long
        FUNCTION LOAD "#!lua name=lib\nredis.register_function{function_name = 'f', callback = function() end, flags = {'x'}}" => -ERR Error registering functions: ERR unknown flag given
        FUNCTION LOAD "#!lua name=lib\nwhile true do end" => -ERR Error registering functions: ERR FUNCTION LOAD timeout
        FUNCTION LIST => []
        "##,
    );
}

#[test]
fn a_library_with_state_has_one_copy_of_it() {
    transcript(
        r##"
        FUNCTION LOAD "#!lua name=lib\nlocal n = 0 redis.register_function('next', function() n = n + 1 return n end)" => "lib"
        FCALL next 1 a => 1
        other: FCALL next 1 b => 2
        third: FCALL next 0 => 3
        "##,
    );
}

#[test]
fn an_asynchronous_flush_frees_its_interpreters_later() {
    let text = r##"
        FUNCTION LOAD "#!lua name=lib\nlocal kept = {} redis.register_function('fill', function() for i = 1, 1e5 do kept[i] = {} end end)" => "lib"
        FCALL fill 0        => nil
        EVAL "return 1" 1 a => 1
        .raw "MULTI\r\nFUNCTION FLUSH ASYNC\r\nSCRIPT FLUSH ASYNC\r\nINFO memory\r\nEXEC\r\n" => OK
        => QUEUED
        => QUEUED
        => QUEUED
        => [OK, OK, ~"*lazyfree_pending_objects:3\r\n*"]
        INFO memory         ~> ~"*lazyfree_pending_objects:0\r\nlazyfreed_objects:3\r\n*"
        FCALL fill 0        => -ERR Function not found
    "##;
    Transcript::new(text).slotwise_only().run();
}

#[test]
fn a_transaction_calls_the_library_that_it_loaded() {
    transcript(
        r##"
        FUNCTION LOAD "#!lua name=lib\nredis.register_function('f', function(k) return redis.call('INCR', k[1]) end)" => "lib"
        MULTI => OK
        FCALL f 1 a => QUEUED
        FUNCTION LOAD REPLACE "#!lua name=lib\nredis.register_function('f', function() return redis.call('DBSIZE') + 10 end)" => QUEUED
        FCALL f 1 a => QUEUED
        EXEC => [1, "lib", 11]
        "##,
    );
}

#[test]
fn a_dump_is_restored_under_each_policy() {
    for setup in Setup::all() {
        let server = Server::start(setup, &[]);
        let mut client = server.connect();
        client.call(&["FUNCTION", "LOAD", LIBRARY]);
        let payload = client.run("FUNCTION DUMP").bytes().escape_ascii().to_string();
        let text = format!(
            r##"
            FUNCTION RESTORE "{payload}"            => -ERR Library lib already exists
            FUNCTION LOAD "#!lua name=more\nredis.register_function('two', function() return 2 end)" => "more"
            FUNCTION RESTORE "{payload}" REPLACE    => OK
            FCALL two 0                             => 2
            FUNCTION RESTORE "x{payload}" FLUSH     => -ERR DUMP payload version or checksum are wrong
            FCALL two 0                             => 2
            FUNCTION RESTORE "{payload}" FLUSH      => OK
            FCALL two 0                             => -ERR Function not found
            FUNCTION FLUSH                          => OK
            FUNCTION RESTORE "{payload}" APPEND     => OK
            FCALL one 1 a                           => 1
            "##
        );
        Transcript::new(&text).run_on(&server);
    }
}

#[test]
#[ignore = "needs Redis and Valkey"]
fn dumps_move_to_and_from_the_peers() {
    let own = Setup::shards(2);
    let pairs = [Peer::Redis, Peer::Valkey].map(Setup::Peer).map(|peer| [[own, peer], [peer, own]]);
    for pair in pairs.concat() {
        let servers = pair.map(|setup| Server::start(setup, &[]));
        let [mut source, mut target] = servers.each_ref().map(Server::connect);
        source.call(&["FUNCTION", "LOAD", LIBRARY]);
        target.call(&[b"FUNCTION", &b"RESTORE"[..], source.run("FUNCTION DUMP").bytes()]);
        assert_eq!(target.run("FCALL one 0"), Value::Integer(1), "{pair:?}");
    }
}
