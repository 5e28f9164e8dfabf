//! Commands about the connection and the server.

use crate::support::{Server, Setup, Transcript, Value, poll, transcript};

#[test]
fn local_commands_keep_their_place_in_a_pipeline() {
    transcript(
        r#"
        .raw "SET a 0\r\nSELECT 1\r\nSET a 1\r\nPING\r\nRENAME a b\r\nSELECT 0\r\nMGET a b\r\n"
        => OK
        => OK
        => OK
        => PONG
        => OK
        => OK
        => ["0", nil]
        PING a b    => -ERR wrong number of arguments for 'ping' command
        SELECT 16   => -ERR DB index is out of range
        SELECT x    => -ERR value is not an integer or out of range
        foo a b     => -ERR unknown command 'foo', with args beginning with: 'a' 'b' ...
        CLIENT foo  => -ERR unknown subcommand 'foo'. Try CLIENT HELP.
        CLIENT      => -ERR wrong number of arguments for 'client' command
        TIME        => [*, *]
        "#,
    );
}

#[test]
fn hello_switches_the_protocol_and_reset_undoes_it() {
    transcript(
        r#"
        HELLO 4                => -NOPROTO unsupported protocol version
        HELLO x                => -ERR Protocol version is not an integer or out of range
        HELLO 3 foo            => -ERR Syntax error in HELLO option 'foo'
        HELLO 3 SETNAME "a b"  => -ERR Client names cannot contain spaces, newlines or special characters.
        GET k                  => nil
        HELLO 3 SETNAME me     => {"server": "redis", "version": "8.8.0", "proto": 3, "role": "master", ...}
        GET k                  => null
        CLIENT GETNAME         => "me"
        SET k v                => OK
        SELECT 2               => OK
        RESET                  => RESET
        CLIENT GETNAME         => nil
        GET k                  => "v"
        .raw "QUIT\r\nSET k after\r\n" => OK
        => closed
        b: GET k               => "v"
        "#,
    );
}

#[test]
fn a_password_is_needed_once_per_connection() {
    Transcript::new(
        r#"
        GET k                          => -NOAUTH Authentication required.
        HELLO 3                        => -NOAUTH HELLO must be called ...
        AUTH wrong                     => -WRONGPASS invalid username-password pair or user is disabled.
        AUTH other secret              => -WRONGPASS ...
        .raw "AUTH secret\r\nGET k\r\n" => OK
        => nil
        RESET                          => RESET
        GET k                          => -NOAUTH Authentication required.
        HELLO 2 AUTH default secret    => ["server", "redis", ...]
        GET k                          => nil
        b: .raw "*11\r\n"              => -ERR Protocol error: unauthenticated multibulk length
        b:                             => closed
        "#,
    )
    .flags(&["--requirepass", "secret"])
    .run();
}

#[test]
fn replies_can_be_turned_off() {
    transcript(
        r#"
        CLIENT REPLY SKIP
        MSET a 1 b 2
        INCR a             => 2
        CLIENT REPLY OFF
        INCR a
        RENAME b c
        NOSUCH
        CLIENT REPLY ON    => OK
        MGET a c           => ["3", "2"]
        "#,
    );
}

#[test]
fn client_info_shows_what_came_before_it() {
    transcript(
        r#"
        CLIENT SETINFO lib-name "a b"  => -ERR lib-name cannot contain spaces, newlines or special characters.
        CLIENT SETINFO x y             => -ERR Unrecognized option 'x'
        .raw "CLIENT SETNAME n\r\nSELECT 3\r\nCLIENT SETINFO LIB-VER 1.2\r\nCLIENT NO-TOUCH ON\r\nCLIENT INFO\r\n"
        => OK
        => OK
        => OK
        => OK
        => ~"id=* name=n *flags=T db=3 *cmd=client|info *lib-ver=1.2 *"
        b: CLIENT LIST                 => ~"* name=n *cmd=client|info *cmd=client|list *"
        b: CLIENT LIST TYPE pubsub     => ""
        "#,
    );
}

#[test]
fn a_killed_connection_runs_nothing_more() {
    transcript(
        r#"
        a: PING                        => PONG
        b: PING                        => PONG
        CLIENT KILL 1.2.3.4:5          => -ERR No such client
        CLIENT KILL ID 0               => -ERR client-id should be greater than 0
        CLIENT KILL MAXAGE 1000        => 0
        CLIENT KILL TYPE normal        => 2
        a:                             => closed
        b:                             => closed
        .raw "CLIENT KILL USER default SKIPME no\r\nSET k v\r\n" => 1
        => closed
        c: EXISTS k                    => 0
        "#,
    );
}

#[test]
fn info_counts_each_command_once() {
    transcript(
        r#"
        CONFIG RESETSTAT       => OK
        MSET a 1 b 2 c 3       => OK
        MGET a b c d           => *
        SET a b c              => -ERR syntax error
        GET                    => -ERR wrong number ...
        PING                   => PONG
        INFO commandstats      => ~"*cmdstat_mset:calls=1,*"
        INFO commandstats      => ~"*cmdstat_ping:calls=1,*"
        INFO commandstats      => ~"*cmdstat_get:calls=0,usec=0,usec_per_call=0.00,rejected_calls=1,failed_calls=0*"
        INFO commandstats      => ~"*cmdstat_set:calls=1,*,rejected_calls=0,failed_calls=1*"
        INFO errorstats        => "\x23 Errorstats\r\nerrorstat_ERR:count=2\r\n"
        INFO stats             => ~"*keyspace_hits:3\r\nkeyspace_misses:1\r\n*"
        INFO KEYSPACE cluster  => "\x23 Cluster\r\ncluster_enabled:0\r\n\r\n# Keyspace\r\ndb0:keys=3,expires=0,avg_ttl=0,subexpiry=0\r\n"
        INFO nosuch            => ""
        "#,
    );
}

#[test]
fn debug_is_off_unless_enabled() {
    Transcript::new("DEBUG SLEEP 0 => -ERR DEBUG command not allowed. ...")
        .flags(&["--enable-debug-command", "no"])
        .run();
}

#[test]
fn maxclients_turns_away_the_next_connection_only() {
    for setup in Setup::all() {
        let server = Server::start(setup, &["--maxclients", "2"]);
        let mut admitted = [(); 2].map(|()| server.connect());
        admitted.iter_mut().for_each(|client| assert_eq!(client.run("SET k v"), Value::ok()));
        assert_eq!(server.connect().read_raw(36), b"-ERR max number of clients reached\r\n");
        drop(admitted);
        poll(|| {
            let mut client = server.connect();
            client.try_send_raw(b"GET k\r\n").ok()?;
            client.try_read().ok().filter(|reply| *reply == Value::bulk("v"))
        })
        .expect("a place comes free");
    }
}

#[test]
fn an_idle_connection_times_out() {
    let setups = Setup::all().into_iter();
    let servers: Vec<_> = setups.map(|setup| Server::start(setup, &["--timeout", "1"])).collect();
    for mut client in servers.iter().map(Server::connect).collect::<Vec<_>>() {
        assert_eq!(client.try_read().unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    }
}

#[test]
fn an_inline_command_honours_quotes() {
    transcript(
        r#"
        .raw "RPUSH  l 'green tea' 'it\\'s' \"tab\\there\\x21\" 'raw\\n' \"\"\n" => 5
        LRANGE l 0 -1 => ["green tea", "it's", "tab\there!", "raw\\n", ""]
        "#,
    );
}
