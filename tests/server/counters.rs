use crate::support::transcript;

#[test]
fn counters_start_at_zero_and_keep_their_deadline() {
    transcript(
        r#"
        INCR n                  => 1
        EXPIREAT n 5000000000   => 1
        INCRBY n 99             => 100
        DECRBY n 150            => -50
        DECR n                  => -51
        INCRBYFLOAT n 0.5       => "-50.5"
        EXPIRETIME n            => 5000000000
        "#,
    );
}

#[test]
fn a_counter_refuses_overflow_and_other_text() {
    transcript(
        r#"
        MSET max 9223372036854775807 padded 01  => OK
        INCR max                                => -ERR increment or decrement would overflow
        DECRBY max -9223372036854775808         => -ERR decrement would overflow
        INCR padded                             => -ERR value is not an integer or out of range
        INCRBY new 1.5                          => -ERR value is not an integer or out of range
        INCRBYFLOAT new nan                     => -ERR value is not a valid float
        INCRBYFLOAT new inf                     => -ERR increment would produce NaN or Infinity
        MGET max padded new                     => ["9223372036854775807", "01", nil]
        "#,
    );
}

#[test]
fn floats_are_added_in_extended_precision() {
    transcript(
        r#"
        MSET a 0.1 b 1000 c 9007199254740992    => OK
        INCRBYFLOAT a 0.2                       => "0.3"
        INCRBYFLOAT b 1.8                       => "1001.79999999999999999"
        INCRBYFLOAT c 1                         => "9007199254740993"
        HELLO 3                                 => *
        INCRBYFLOAT d 1e30                      => "1000000000000000000024696061952"
        INCREX a BYFLOAT 0.2                    => [double"0.5", double"0.2"]
        "#,
    );
}

#[test]
fn increx_stays_within_its_bounds() {
    transcript(
        r#"
        INCREX n UBOUND 0                       => [0, 0]
        EXISTS n                                => 0
        INCREX n BYINT 7 UBOUND 10              => [7, 7]
        INCREX n BYINT 7 UBOUND 10              => [7, 0]
        INCREX n BYINT 7 UBOUND 10 SATURATE     => [10, 3]
        INCREX n BYINT 9223372036854775807      => [10, 0]
        INCREX n BYFLOAT -20 LBOUND 0.5 SATURATE => ["0.5", "-9.5"]
        INCREX n LBOUND 2 UBOUND 1              => -ERR LBOUND can't be greater than UBOUND
        INCREX n BYFLOAT inf                    => -ERR BYFLOAT increment cannot be Infinity
        SET n -9223372036854775808              => OK
        INCREX n LBOUND 1 SATURATE              => -ERR applied increment would overflow
        "#,
    );
}

#[test]
fn increx_sets_the_deadline_only_when_it_counts() {
    transcript(
        r#"
        INCREX n EXAT 5000000000 ENX            => [1, 1]
        INCREX n EXAT 6000000000 ENX            => [2, 1]
        INCREX n EXAT 6000000000 UBOUND 2       => [2, 0]
        INCREX n                                => [3, 1]
        EXPIRETIME n                            => 5000000000
        INCREX n PERSIST                        => [4, 1]
        EXPIRETIME n                            => -1
        INCREX n ENX                            => -ERR ENX flag requires an expiration
        INCREX n PXAT 1                         => [5, 1]
        EXISTS n                                => 0
        "#,
    );
}
