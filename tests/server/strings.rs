use crate::support::{Transcript, transcript};

#[test]
fn keys_and_values_are_binary_safe() {
    transcript(
        r#"
        GET "\x00\r\n"              => nil
        SET "\x00\r\n" "\xff\r\n"   => OK
        GET "\x00\r\n"              => "\xff\r\n"
        SET "" ""                   => OK
        GET ""                      => ""
        SET long "abc"*100000       => OK
        GET long                    => "abc"*100000
        HELLO 3                     => *
        GET missing                 => null
        "#,
    );
}

#[test]
fn set_depends_on_presence() {
    transcript(
        r#"
        SET k 1 XX          => nil
        SET k 2 nx          => OK
        SET k 3 NX          => nil
        SET k 4 NX GET      => "2"
        SET k 5 XX GET      => "2"
        SETNX k 6           => 0
        GETSET k 7          => "5"
        GETDEL k            => "7"
        GETDEL k            => nil
        SETNX k 8           => 1
        SET k 9 NX XX       => -ERR syntax error
        GET k               => "8"
        "#,
    );
}

#[test]
fn set_replaces_the_deadline_unless_told_to_keep_it() {
    transcript(
        r#"
        SET k v EX 1000                 => OK
        SET k w KEEPTTL                 => OK
        TTL k                           => 900..=1000
        SET k x                         => OK
        TTL k                           => -1
        SET k v PXAT 5000000000001      => OK
        PEXPIRETIME k                   => 5000000000001
        GETSET k w                      => "v"
        TTL k                           => -1
        SETEX k 1000 v                  => OK
        TTL k                           => 900..=1000
        PSETEX k 2000000 v              => OK
        TTL k                           => 1900..=2000
        SET k w EXAT 1 GET              => "v"
        DBSIZE                          => 0
        "#,
    );
}

#[test]
fn a_bad_deadline_changes_nothing() {
    transcript(
        r#"
        SET k v EX 0                        => -ERR invalid expire time in 'set' command
        SET k v PX 9223372036854775807      => -ERR invalid expire time in 'set' command
        SET k v EX soon                     => -ERR value is not an integer or out of range
        SET k v EX soon later               => -ERR syntax error
        SET k v EX 1 PX 1                   => -ERR syntax error
        SET k v EX 1 KEEPTTL                => -ERR syntax error
        SET k v EX                          => -ERR syntax error
        SETEX k -1 v                        => -ERR invalid expire time in 'setex' command
        MSETEX 1 k v EXAT 0                 => -ERR invalid expire time in 'msetex' command
        DBSIZE                              => 0
        "#,
    );
}

#[test]
fn set_and_delex_compare_values_and_digests() {
    transcript(
        r#"
        SET k a IFEQ a                      => nil
        SET k hello IFNE a                  => OK
        DIGEST k                            => "9555e8555c62dcfd"
        DIGEST missing                      => nil
        SET k a IFDNE 9555e8555c62dcfd      => nil
        SET k a IFDEQ 9555                  => -ERR must be exactly 16 hexadecimal characters
        SET k a IFDEQ 9555E8555C62DCFD      => OK
        SET k b IFEQ z GET                  => "a"
        SET k b IFEQ a                      => OK
        DELEX k IFNE b                      => 0
        DELEX k IFEQ                        => -ERR wrong number of arguments for 'delex' command
        DELEX k IF b                        => -ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE
        DELEX k IFEQ b                      => 1
        DELEX k IF b                        => 0
        "#,
    );
}

/// Redis sends both the old value and the error, which puts its client a reply behind.
#[test]
fn set_with_get_and_a_malformed_digest_replies_once() {
    Transcript::new(
        r#"
        SET k v                 => OK
        SET k w IFDEQ 12 GET    => -ERR must be exactly 16 hexadecimal characters
        PING                    => PONG
        "#,
    )
    .slotwise_only()
    .run();
}

#[test]
fn getex_changes_only_the_deadline() {
    transcript(
        r#"
        GETEX k EX 0                => nil
        SET k v                     => OK
        GETEX k EX 0                => -ERR invalid expire time in 'getex' command
        GETEX k KEEPTTL             => -ERR syntax error
        GETEX k EXAT 5000000000     => "v"
        GETEX k                     => "v"
        EXPIRETIME k                => 5000000000
        GETEX k PERSIST             => "v"
        TTL k                       => -1
        GETEX k PXAT 1              => "v"
        DBSIZE                      => 0
        "#,
    );
}

#[test]
fn several_keys_are_read_and_written_in_argument_order() {
    transcript(
        r#"
        MSET a 1 b 2 c 3 a 4        => OK
        MGET c none a b a           => ["3", nil, "4", "2", "4"]
        MSET a 5 b                  => -ERR wrong number of arguments for 'mset' command
        MSETNX d 1 e 2 c 5          => 0
        MGET a c d e                => ["4", "3", nil, nil]
        MSETNX d 1 e 2 d 3          => 1
        MGET d e                    => ["3", "2"]
        "#,
    );
}

#[test]
fn msetex_writes_all_keys_or_none() {
    transcript(
        r#"
        MSETEX 2 a 1 b 2 NX EXAT 5000000000     => 1
        MSETEX 2 c 3 b 4 NX                     => 0
        MSETEX 2 a 5 c 6 XX                     => 0
        MGET a b c                              => ["1", "2", nil]
        MSETEX 2 a 7 c 8 KEEPTTL                => 1
        EXPIRETIME a                            => 5000000000
        EXPIRETIME c                            => -1
        MSETEX 1 b 9 XX                         => 1
        EXPIRETIME b                            => -1
        MSETEX 0 a 1                            => -ERR invalid numkeys value
        MSETEX 2147483647 a 1                   => -ERR wrong number of key-value pairs
        MSETEX 1 a 1 GET                        => -ERR syntax error
        "#,
    );
}

#[test]
fn ranges_are_clamped_to_the_string() {
    transcript(
        r#"
        SET k hello                 => OK
        GETRANGE k 1 -2             => "ell"
        SUBSTR k -3 100             => "llo"
        GETRANGE k 3 2              => ""
        GETRANGE k 0 -100           => "h"
        GETRANGE k -100 -200        => ""
        GETRANGE k -9223372036854775808 9223372036854775807 => "hello"
        GETRANGE missing 0 -1       => ""
        "#,
    );
}

#[test]
fn edits_pad_with_zeros_and_keep_the_deadline() {
    transcript(
        r#"
        SETRANGE k 5 ""             => 0
        EXISTS k                    => 0
        SETRANGE k 2 ab             => 4
        EXPIREAT k 5000000000       => 1
        APPEND k cd                 => 6
        SETRANGE k 1 XY             => 6
        GET k                       => "\x00XYbcd"
        SETRANGE k 99999 z          => 100000
        GETRANGE k -2 -1            => "\x00z"
        STRLEN k                    => 100000
        EXPIRETIME k                => 5000000000
        APPEND empty ""             => 0
        EXISTS empty                => 1
        "#,
    );
}

#[test]
fn a_string_cannot_outgrow_the_bulk_limit() {
    Transcript::new(
        r#"
        SETRANGE k -1 a                     => -ERR offset is out of range
        SETRANGE k 9223372036854775807 a    => -ERR string exceeds maximum allowed size (proto-max-bulk-len)
        SETRANGE k 1048576 a                => -ERR string exceeds maximum allowed size (proto-max-bulk-len)
        EXISTS k                            => 0
        SETRANGE k 1048575 a                => 1048576
        APPEND k a                          => -ERR string exceeds maximum allowed size (proto-max-bulk-len)
        LCS k k LEN                         => -ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len
        "#,
    )
    .flags(&["--proto-max-bulk-len", "1mb"])
    .run();
}

#[test]
fn lcs_finds_the_subsequence_and_its_runs() {
    transcript(
        r#"
        MSET a shard-local b hardy_vocal    => OK
        LCS a b                             => "hardocal"
        LCS a b LEN                         => 8
        LCS a missing                       => ""
        LCS a b IDX                         => ["matches", [[[7, 10], [7, 10]], [[1, 4], [0, 3]]], "len", 8]
        LCS a b IDX LEN                     => -ERR If you want both the length and indexes, please just use IDX.
        HELLO 3                             => *
        LCS a b IDX MINMATCHLEN 2 WITHMATCHLEN => {"matches": [[[7, 10], [7, 10], 4], [[1, 4], [0, 3], 4]], "len": 8}
        "#,
    );
}

#[test]
fn encodings_have_the_names_of_redis() {
    transcript(
        r#"
        MSET n 12 s text r "x"*50   => OK
        OBJECT ENCODING n           => "int"
        OBJECT ENCODING s           => "embstr"
        OBJECT ENCODING r           => "raw"
        APPEND n 3                  => 3
        OBJECT ENCODING n           => "raw"
        INCR n                      => 124
        OBJECT ENCODING n           => "int"
        INCRBYFLOAT n 1             => "125"
        OBJECT ENCODING n           => "embstr"
        "#,
    );
}
