use crate::support::transcript;

#[test]
fn a_sketch_is_a_string_in_the_format_of_redis() {
    transcript(
        r#"
        PFADD h a           => 1
        PFADD h a           => 0
        GET h               => "HYLL\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x80\x71\xa6\x84\x4e\x57"
        PFCOUNT h           => 1
        GETRANGE h 8 15     => "\x01\x00\x00\x00\x00\x00\x00\x00"
        PFDEBUG TODENSE h   => 1
        STRLEN h            => 12304
        "#,
    );
}

#[test]
fn sketches_merge_across_shards_and_encodings() {
    transcript(
        r#"
        PFADD a 1 2 3                       => 1
        CONFIG SET hll-sparse-max-bytes 0   => OK
        PFADD b 3 4                         => 1
        PFCOUNT a b none                    => 4
        PFMERGE a b                         => OK
        PFDEBUG ENCODING a                  => dense
        PFCOUNT a                           => 4
        "#,
    );
}

#[test]
fn other_strings_and_damaged_sketches_are_refused() {
    transcript(
        r#"
        SET text HYLL       => OK
        PFADD text a        => -WRONGTYPE Key is not a valid HyperLogLog string value.
        PFADD h a           => 1
        APPEND h junk       => 25
        PFCOUNT h           => -INVALIDOBJ Corrupted HLL object detected
        PFMERGE out h       => -INVALIDOBJ Corrupted HLL object detected
        EXISTS out          => 0
        "#,
    );
}
