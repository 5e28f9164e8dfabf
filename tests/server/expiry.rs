use crate::support::{Server, Setup, Transcript, transcript};

#[test]
fn a_deadline_reads_back_in_each_unit() {
    transcript(
        r#"
        TTL k                       => -2
        EXPIRE k 1000               => 0
        SET k v                     => OK
        PEXPIRETIME k               => -1
        EXPIRE k 1000               => 1
        PTTL k                      => 900000..=1000000
        PEXPIRE k 2000000           => 1
        TTL k                       => 1900..=2000
        PEXPIREAT k 5000000000499   => 1
        EXPIRETIME k                => 5000000000
        PEXPIREAT k 5000000000500   => 1
        EXPIRETIME k                => 5000000001
        PERSIST k                   => 1
        PERSIST k                   => 0
        "#,
    );
}

#[test]
fn conditions_count_no_deadline_as_the_latest() {
    transcript(
        r#"
        SET k v                         => OK
        EXPIREAT k 5000000005 XX        => 0
        EXPIREAT k 5000000005 GT        => 0
        EXPIREAT k 5000000005 LT XX     => 0
        EXPIREAT k 5000000005 LT        => 1
        EXPIREAT k 5000000009 NX        => 0
        EXPIREAT k 5000000005 GT        => 0
        EXPIREAT k 5000000005 LT        => 0
        EXPIREAT k 5000000006 gt xx     => 1
        EXPIREAT k 1 GT                 => 0
        EXPIRETIME k                    => 5000000006
        "#,
    );
}

#[test]
fn options_are_checked_before_the_time() {
    transcript(
        r#"
        EXPIRE k soon "\xffA"           => -"ERR Unsupported option \xffA"
        EXPIRE k soon NX GT             => -ERR NX and XX, GT or LT options at the same time are not compatible
        EXPIRE k soon GT LT             => -ERR GT and LT options at the same time are not compatible
        EXPIRE k soon                   => -ERR value is not an integer or out of range
        EXPIRE k -9223372036854776      => -ERR invalid expire time in 'expire' command
        PEXPIRE k 9223372036854775807   => -ERR invalid expire time in 'pexpire' command
        "#,
    );
}

#[test]
fn a_deadline_in_the_past_deletes_at_once() {
    transcript(
        r#"
        MSET a 1 b 2 c 3                    => OK
        EXPIRE a 0                          => 1
        PEXPIREAT b -9223372036854775808    => 1
        DBSIZE                              => 1
        "#,
    );
}

#[test]
fn no_command_sees_an_expired_key() {
    transcript(
        r#"
        DEBUG SET-ACTIVE-EXPIRE 0           => OK
        MSETEX 9 a 1 b 1 c 1 d 1 e 1 f 1 g 1 h 1 i 1 PX 1 => 1
        .sleep 5
        DBSIZE                              => 9
        KEYS *                              => []
        GET a                               => nil
        INCR b                              => 1
        TTL b                               => -1
        SET c v KEEPTTL                     => OK
        TTL c                               => -1
        RENAME d z                          => -ERR no such key
        RENAMENX b e                        => 1
        PERSIST f                           => 0
        DEL c e g                           => 2
        RANDOMKEY                           => nil
        DBSIZE                              => 0
        PSETEX k 1 v                        => OK
        .sleep 5
        SCAN 0 COUNT 1000                   => ["0", []]
        DBSIZE                              => 0
        "#,
    );
}

#[test]
fn keys_that_no_one_reads_expire_too() {
    transcript(
        r#"
        MSETEX 4 a 1 b 2 c 3 d 4 PX 1   => 1
        SET lasting v EX 1000           => OK
        DBSIZE                          ~> 1
        "#,
    );
}

#[test]
fn a_deadline_millennia_away_is_exact() {
    transcript(
        r#"
        SET a v                     => OK
        PEXPIREAT a 95617584000123  => 1
        RENAME a b                  => OK
        PEXPIRETIME b               => 95617584000123
        "#,
    );
}

#[test]
fn shards_without_deadlines_do_not_lower_the_average() {
    transcript(
        r#"
        MSET a 1 b 1 c 1 d 1  => OK
        EXPIRE a 990000       => 1
        INFO keyspace         ~> ~"*db0:keys=4,expires=1,avg_ttl=9899*"
        "#,
    );
}

/// A pause keeps `old` in its table after it has expired.
const PAUSED_WITH_OLD_KEY: &str = r#"
    .raw "MULTI\r\nSET old v PX 200\r\nCLIENT PAUSE 100000 WRITE\r\nEXEC\r\n" => OK
    => QUEUED
    => QUEUED
    => [OK, OK]
"#;

#[test]
fn randomkey_answers_although_only_expired_keys_are_left_and_must_stay() {
    transcript(&format!(
        r#"
        {PAUSED_WITH_OLD_KEY}
        EXISTS old      ~> 0
        RANDOMKEY       => "old"
        CLIENT UNPAUSE  => OK
        RANDOMKEY       => nil
        "#,
    ));
}

#[test]
fn a_watched_key_that_expires_but_must_stay_fails_the_transaction() {
    transcript(
        r#"
        .raw "SET old v PX 500\r\nWATCH old\r\nCLIENT PAUSE 100000 WRITE\r\n" => OK
        => OK
        => OK
        b: EXISTS old   ~> 0
        MULTI           => OK
        GET old         => QUEUED
        EXEC            => nil-array
        "#,
    );
}

#[test]
fn removing_a_key_that_had_expired_before_the_watch_is_no_change() {
    for removal in ["DBSIZE ~> 0", "FLUSHALL => OK", "DEL old => 0"] {
        transcript(&format!(
            r#"
            {PAUSED_WITH_OLD_KEY}
            EXISTS old      ~> 0
            WATCH old       => OK
            CLIENT UNPAUSE  => OK
            {removal}
            MULTI           => OK
            PING            => QUEUED
            EXEC            => [PONG]
            "#,
        ));
    }
}

#[test]
fn a_writable_replica_frees_its_own_expired_keys_and_leaves_those_of_its_primary() {
    for setup in Setup::slotwise().into_iter().take(2) {
        let primary = Server::start(setup, &["--repl-diskless-sync-delay", "0"]);
        let port = primary.port().to_string();
        let replica =
            Server::start(setup, &["--replica-read-only", "no", "--replicaof", "127.0.0.1", &port]);
        replica.connect().await_info("master_link_status", "up");
        Transcript::new(
            r#"
            DEBUG SET-ACTIVE-EXPIRE 0       => OK
            SET theirs v PX 1               => OK
            WAIT 1 0                        => 1
            "#,
        )
        .run_on(&primary);
        Transcript::new(
            r#"
            EXISTS theirs                   ~> 0
            MSETEX 3 a 1 b 2 c 3 PX 50      => 1
            HSETEX h PX 50 FIELDS 1 f v     => 1
            HSETEX h PX 300 FIELDS 1 g v    => 1
            .raw "MULTI\r\nSET old v PX 50\r\nRENAME old new\r\nEXEC\r\n" => OK
            => QUEUED
            => QUEUED
            => [OK, OK]
            DBSIZE                          ~> 1
            RANDOMKEY                       => "theirs"
            SETNX theirs mine               => 1
            DBSIZE                          => 1
            "#,
        )
        .run_on(&replica);
    }
}
