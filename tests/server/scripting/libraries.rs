//! `cjson`, `cmsgpack`, `struct` and `bit`.

use crate::support::transcript;

#[test]
fn cjson_encodes_and_decodes() {
    transcript(
        r#"
        EVAL "return cjson.encode({1, 'a/b\\n', {}, {x = false}, cjson.null, 1 / 3, 1e15, -0.0})" 0 => "[1,\"a\\/b\\n\",{},{\"x\":false},null,0.33333333333333,1e+15,-0]"
        EVAL "return cjson.encode({[1] = 1, [3] = 3})" 0 => "[1,null,3]"
        EVAL "return cjson.encode({[100] = 1})" 0 => -ERR user_script:1: Cannot serialise table: excessively sparse array ...
        EVAL "return cjson.encode(0 / 0)" 0 => -ERR user_script:1: Cannot serialise number: must not be NaN or Inf ...
        EVAL "return cjson.encode(type)" 0 => -ERR user_script:1: Cannot serialise function: type not supported ...
        EVAL "local v = cjson.decode(ARGV[1]) return {v.a[1], v.a[2], v.b == cjson.null}" 0 "{\"a\": [1e2, \"\\ud83d\\ude00\"], \"b\": null}" => [100, "\xf0\x9f\x98\x80", 1]
        EVAL "return cjson.decode(ARGV[1])" 0 "[1,]" => -ERR user_script:1: Expected value but found T_ARR_END at character 4 ...
        EVAL "return cjson.decode(ARGV[1])" 0 "\"\\ud83d\"" => -ERR user_script:1: Expected value but found invalid unicode escape code at character 2 ...
        EVAL "local own = cjson.new() own.encode_number_precision(3) return {own.encode(1 / 3), cjson.encode(1 / 3)}" 0 => ["0.333", "0.33333333333333"]
        "#,
    );
}

#[test]
fn cmsgpack_packs_and_unpacks() {
    transcript(
        r#"
        EVAL "return cmsgpack.pack(1, -33, 300, 2^40, 0.5, 0.1, 'ab', true, nil, {}, {a = {1}})" 0 => "\x01\xd0\xdf\xcd\x01,\xcf\x00\x00\x01\x00\x00\x00\x00\x00\xca?\x00\x00\x00\xcb?\xb9\x99\x99\x99\x99\x99\x9a\xa2ab\xc3\xc0\x90\x81\xa1a\x91\x01"
        EVAL "return {cmsgpack.unpack(cmsgpack.pack(-70000, {'x', {2}}))}" 0 => [-70000, ["x", [2]]]
        EVAL "return {cmsgpack.unpack_one(ARGV[1], 1)}" 0 "\x01\x02\x03" => [2, 2]
        EVAL "return {cmsgpack.unpack_limit(ARGV[1], 2, 1)}" 0 "\x01\x02\x03" => [-1, 2, 3]
        EVAL "local t = {} t[1] = t return cmsgpack.pack(t)" 0 => "\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\xc0"
        EVAL "return cmsgpack.unpack(ARGV[1])" 0 "\x92\x01" => -ERR user_script:1: Missing bytes in input. ...
        EVAL "return cmsgpack.unpack(ARGV[1])" 0 "\xc1" => -ERR user_script:1: Bad data format in input. ...
        "#,
    );
}

#[test]
fn struct_packs_and_unpacks() {
    transcript(
        r#"
        EVAL "return struct.pack('>hI3<dsc2', -2, 258, 1.5, 'ab', 'xyz')" 0 => "\xff\xfe\x00\x01\x02\x00\x00\x00\x00\x00\x00\xf8?ab\x00xy"
        EVAL "return {struct.unpack('Bc0>h', ARGV[1])}" 0 "\x02hi\xff\xfe" => ["hi", -2, 6]
        EVAL "return {struct.size('bi'), struct.size('!4bi')}" 0 => [5, 8]
        EVAL "return struct.unpack('i', 'ab')" 0 => -ERR user_script:1: bad argument #2 to 'unpack' (data string too short) ...
        "#,
    );
}

#[test]
fn bits_digests_and_seeded_numbers_are_those_of_redis() {
    transcript(
        r#"
        EVAL "return {bit.tobit(2^32 + 5), bit.band(12, 10), bit.bnot(0), bit.arshift(-256, 4), bit.rol(1, 33), bit.tohex(255, -4)}" 0 => [5, 8, -1, -16, 2, "00FF"]
        EVAL "return redis.sha1hex('')" 0 => "da39a3ee5e6b4b0d3255bfef95601890afd80709"
        EVAL "math.randomseed(7) return {math.random(1000), math.random(-5, 5), tostring(math.random())}" 0 => [267, 2, "0.26549059351231"]
        "#,
    );
}
