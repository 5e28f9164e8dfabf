use crate::support::{Transcript, transcript};

#[test]
fn a_hash_keeps_its_fields_and_deadlines_as_it_changes_encoding() {
    transcript(
        r#"
        HSET h a 1 b 2                      => 2
        OBJECT ENCODING h                   => "listpack"
        HEXPIREAT h 5000000000 FIELDS 2 a z => [1, -2]
        OBJECT ENCODING h                   => "listpackex"
        HSET h long "x"*65                  => 1
        OBJECT ENCODING h                   => "hashtable"
        HINCRBY h a 4                       => 5
        HEXPIRETIME h FIELDS 2 a b          => [5000000000, -1]
        HGETDEL h FIELDS 3 a b long         => ["5", "2", "x"*65]
        EXISTS h                            => 0
        "#,
    );
}

#[test]
fn fields_expire_unasked_wherever_their_key_has_gone() {
    transcript(
        r#"
        DEBUG SET-ACTIVE-EXPIRE 0           => OK
        HSETEX a PX 1 FIELDS 1 f 1          => 1
        RENAME a b                          => OK
        COPY b c                            => 1
        HSET c stays "x"*65                 => 1
        MOVE b 1                            => 1
        SWAPDB 0 1                          => OK
        INFO keyspace                       => ~"*db0:*subexpiry=1*db1:*subexpiry=1*"
        DEBUG SET-ACTIVE-EXPIRE 1           => OK
        DBSIZE                              ~> 0
        SELECT 1                            => OK
        HLEN c                              ~> 1
        INFO stats                          => ~"*expired_subkeys:2*"
        INFO keyspace                       => ~"*db1:*subexpiry=0*"
        "#,
    );
}

#[test]
fn an_expired_field_is_counted_until_it_is_read() {
    transcript(
        r#"
        DEBUG SET-ACTIVE-EXPIRE 0           => OK
        HSETEX h PX 1 FIELDS 2 a 1 b 2      => 1
        HGETALL h                           ~> []
        HLEN h                              => 2
        HGET h a                            => nil
        HLEN h                              => 1
        HRANDFIELD h                        => nil
        EXISTS h                            => 0
        "#,
    );
}

#[test]
fn a_huge_negative_count_is_refused() {
    Transcript::new(
        r#"
        HSET h a 1                          => 1
        HRANDFIELD h -10000001              => -ERR value is out of range, a negative count ...
        HRANDFIELD h -2 WITHVALUES          => ["a", "1", "a", "1"]
        "#,
    )
    .slotwise_only()
    .run();
}

#[test]
fn the_length_of_a_missing_field_is_zero() {
    transcript(
        "
        HSET h name ann   => 1
        HSTRLEN h name    => 3
        HSTRLEN h other   => 0
        ",
    );
}
