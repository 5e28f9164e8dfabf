use crate::support::transcript;

#[test]
fn readers_wait_for_an_entry_or_for_their_group_to_go() {
    transcript(
        r#"
        XGROUP CREATE s g $ MKSTREAM => OK
        a: XREAD BLOCK 0 STREAMS other s $ $
        b: XREADGROUP GROUP g streams BLOCK 0 STREAMS s >
        INFO clients        ~> ~"*blocked_clients:2*"
        XADD s 1 f v        => "1-0"
        a:                  => [["s", [["1-0", ["f", "v"]]]]]
        b:                  => [["s", [["1-0", ["f", "v"]]]]]
        b: XREADGROUP GROUP g c BLOCK 0 STREAMS s >
        INFO clients        ~> ~"*blocked_clients:1*"
        XGROUP DESTROY s g  => 1
        b:                  => -NOGROUP ...
        "#,
    );
}

#[test]
fn a_waiting_reader_claims_an_entry_once_it_is_idle() {
    transcript(
        r#"
        XADD s 1 f v        => "1-0"
        XGROUP CREATE s g 0 => OK
        XREADGROUP GROUP g a STREAMS s > => *
        XREADGROUP GROUP g b BLOCK 0 CLAIM 30 STREAMS s > => [["s", [["1-0", ["f", "v"], *, 1]]]]
        "#,
    );
}

#[test]
fn a_producer_cannot_add_the_same_entry_twice() {
    transcript(
        r#"
        XADD s 9999999999999-0 f v      => "9999999999999-0"
        XCFGSET s IDMP-MAXSIZE 1        => OK
        XADD s IDMP p one * f v         => "9999999999999-1"
        XADD s IDMP p one * f w         => "9999999999999-1"
        XADD s IDMPAUTO q * a 1 b 2     => "9999999999999-2"
        XADD s IDMPAUTO q * b 2 a 1     => "9999999999999-2"
        XIDMPRECORD s p two 9999999999999-0 => OK
        XADD s IDMP p two * f v         => "9999999999999-0"
        XADD s IDMP p one * f v         => "9999999999999-3"
        "#,
    );
}

#[test]
fn an_entry_goes_to_the_longest_waiting_reader_of_a_group_alone() {
    transcript(
        r#"
        XGROUP CREATE s g $ MKSTREAM => OK
        a: XREADGROUP GROUP g a BLOCK 0 STREAMS s >
        INFO clients        ~> ~"*blocked_clients:1*"
        b: XREADGROUP GROUP g b BLOCK 0 STREAMS s >
        INFO clients        ~> ~"*blocked_clients:2*"
        XADD s 1 f v        => "1-0"
        a:                  => [["s", [["1-0", ["f", "v"]]]]]
        XADD s 2 f v        => "2-0"
        b:                  => [["s", [["2-0", ["f", "v"]]]]]
        XPENDING s g        => [2, "1-0", "2-0", [["a", "1"], ["b", "1"]]]
        "#,
    );
}

#[test]
fn a_count_of_ids_to_hand_back_has_32_bits() {
    transcript(
        r#"
        XGROUP CREATE s g $ MKSTREAM        => OK
        XNACK s g FAIL IDS 2147483647 1-1   => -ERR number of IDs doesn't match numids
        XNACK s g FAIL IDS 2147483648 1-1   => -ERR numids must be a positive integer
        "#,
    );
}

#[test]
fn a_reader_of_many_streams_gets_only_those_with_later_entries() {
    transcript(
        r#"
        XADD a 1 f v        => "1-0"
        XADD b 1 f v        => "1-0"
        XADD b 2 f v        => "2-0"
        XADD c 5 f v        => "5-0"
        XDEL c 5            => 1
        XREAD STREAMS a b c d 1 1 1 0 => [["b", [["2-0", ["f", "v"]]]]]
        XREAD STREAMS a b $ +         => [["b", [["2-0", ["f", "v"]]]]]
        r: XREAD BLOCK 0 STREAMS a b c d 3 2 1 0
        INFO clients        ~> ~"*blocked_clients:1*"
        XADD a 3 f v        => "3-0"
        XADD d 1 f w        => "1-0"
        r:                  => [["d", [["1-0", ["f", "w"]]]]]
        "#,
    );
}
