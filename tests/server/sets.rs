use crate::support::transcript;

#[test]
fn a_set_keeps_its_members_as_it_changes_encoding() {
    transcript(
        r#"
        SADD s 70000 -1 5000000000 -1   => 3
        OBJECT ENCODING s               => "intset"
        SMEMBERS s                      => ["-1", "70000", "5000000000"]
        SADD s 01                       => 1
        OBJECT ENCODING s               => "listpack"
        SADD s "x"*65                   => 1
        OBJECT ENCODING s               => "hashtable"
        SMISMEMBER s -1 1 01            => [1, 0, 1]
        SPOP s 4                        => [*, *, *, *]
        SPOP s                          => ~"*"
        SPOP s                          => nil
        "#,
    );
}

#[test]
fn a_set_is_packed_again_when_five_sixths_are_popped_at_once() {
    transcript(
        r#"
        CONFIG SET set-max-listpack-entries 2 => OK
        SADD s a b c d e f g h i j k l  => 12
        COPY s t                        => 1
        EXPIRE s 100                    => 1
        SPOP s 10                       => [*, *, *, *, *, *, *, *, *, *]
        OBJECT ENCODING s               => "listpack"
        SINTERCARD 2 s t                => 2
        PERSIST s                       => 1
        SREM t a                        => 1
        SPOP t 9                        => [*, *, *, *, *, *, *, *, *]
        OBJECT ENCODING t               => "hashtable"
        "#,
    );
}

#[test]
fn sets_on_different_shards_combine() {
    transcript(
        r#"
        SADD a 1 2 x                    => 3
        SADD b 2 x y                    => 3
        SET text t                      => OK
        SMOVE a text 1                  => -WRONGTYPE ...
        SINTER a b                      => unordered["2", "x"]
        SDIFFSTORE text a b             => 1
        OBJECT ENCODING text            => "intset"
        SUNIONSTORE a a b               => 4
        SINTERSTORE a a missing         => 0
        EXISTS a                        => 0
        "#,
    );
}

#[test]
fn a_union_has_each_member_once_whatever_the_encodings() {
    transcript(
        r#"
        CONFIG SET set-max-intset-entries 3 set-max-listpack-entries 3 => OK
        SADD odd 1 3 5                  => 3
        SADD low -70000 1 3             => 3
        SADD packed 3 x                 => 2
        SADD large 1 x y z              => 4
        SUNION odd low                  => unordered["-70000", "1", "3", "5"]
        SUNION odd large                => unordered["1", "3", "5", "x", "y", "z"]
        SUNION odd packed large odd     => unordered["1", "3", "5", "x", "y", "z"]
        SUNIONSTORE out odd packed large => 6
        SMISMEMBER out 1 3 5 x y z 7    => [1, 1, 1, 1, 1, 1, 0]
        SUNIONSTORE out odd low         => 4
        OBJECT ENCODING out             => "hashtable"
        SINTERSTORE out odd low         => 2
        OBJECT ENCODING out             => "intset"
        SMEMBERS out                    => unordered["1", "3"]
        "#,
    );
}
