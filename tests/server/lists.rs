use crate::support::transcript;

#[test]
fn a_list_goes_back_to_a_listpack_at_half_the_limit() {
    transcript(
        r#"
        CONFIG SET list-max-listpack-size 4 => OK
        RPUSH l a b c d     => 4
        LMOVE l l LEFT RIGHT => "a"
        OBJECT ENCODING l   => "listpack"
        RPUSH l e           => 5
        RPOP l 2            => ["e", "a"]
        OBJECT ENCODING l   => "quicklist"
        LPOP l              => "b"
        OBJECT ENCODING l   => "listpack"
        "#,
    );
}

#[test]
fn one_push_serves_a_chain_of_waiters() {
    transcript(
        r#"
        mover: BLMOVE todo doing LEFT RIGHT 0
        taker: BLPOP other doing 0
        INFO clients        ~> ~"*blocked_clients:2*"
        RPUSH todo job      => 1
        mover:              => "job"
        taker:              => ["doing", "job"]
        EXISTS todo doing   => 0
        "#,
    );
}

#[test]
fn sort_reads_and_stores_across_shards() {
    transcript(
        r#"
        RPUSH ids 1 2 3             => 3
        MSET w1 30 w2 10 w3 20      => OK
        HSET user2 name ann         => 1
        SORT ids BY w* GET user*->name LIMIT 0 2 => ["ann", nil]
        SORT ids BY w* DESC STORE out => 3
        LRANGE out 0 -1             => ["1", "3", "2"]
        SORT_RO ids STORE out       => -ERR syntax error
        "#,
    );
}
