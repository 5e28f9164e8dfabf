use crate::support::{Transcript, transcript};

#[test]
fn bits_are_counted_and_found_by_byte_or_by_bit() {
    transcript(
        r#"
        SETBIT k 9 1            => 0
        GET k                   => "\x00\x40"
        GETBIT k 4294967295     => 0
        SETBIT k 4294967296 1   => -ERR bit offset is not an integer or out of range
        SET k "\xff\xf0\xff"    => OK
        BITCOUNT k 1 -1         => 12
        BITCOUNT k 5 13 BIT     => 7
        BITPOS k 1 12 -1 BIT    => 16
        BITPOS k 0 2            => 24
        BITPOS k 0 2 -1         => -1
        "#,
    );
}

#[test]
fn bitop_pads_short_sources_and_may_overwrite_one() {
    transcript(
        r#"
        MSET a "\x0f\xff" b "\x33" c "\x55"     => OK
        BITOP ONE out a b c                     => 2
        GET out                                 => "\x68\xff"
        BITOP DIFF a a b c                      => 2
        GET a                                   => "\x08\xff"
        BITOP ANDOR out a                       => -ERR BITOP ANDOR must be called with at least two source keys.
        BITOP OR out none                       => 0
        EXISTS out                              => 0
        "#,
    );
}

#[test]
fn bitfield_wraps_saturates_or_fails() {
    transcript(
        r#"
        BITFIELD k SET i8 #1 200 GET u4 8                   => [0, 12]
        BITFIELD k OVERFLOW SAT INCRBY i8 8 -100            => [-128]
        BITFIELD k OVERFLOW FAIL INCRBY i8 8 -1 GET i64 8   => [nil, -9223372036854775808]
        BITFIELD k SET u8 0 1 GET u64 0                     => -ERR Invalid bitfield type...
        BITFIELD_RO k SET u8 0 1                            => -ERR BITFIELD_RO only supports the GET subcommand
        GET k                                               => "\x00\x80"
        COMMAND GETKEYSANDFLAGS BITFIELD k GET u8 0         => [["k", [RO, access]]]
        "#,
    );
}

#[test]
fn a_result_that_replaces_an_expired_key_is_there_after_loading_the_journal() {
    Transcript::new(
        r#"
        DEBUG SET-ACTIVE-EXPIRE 0   => OK
        SET source a                => OK
        SET result old PX 1         => OK
        .sleep 5
        BITOP ONE result source     => 1
        DEBUG LOADAOF               => OK
        GET result                  => "a"
        "#,
    )
    .flags(&["--appendonly", "yes"])
    .run();
}
