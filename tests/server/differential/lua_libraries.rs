use super::{Family, command};

pub const FAMILY: Family = Family {
    rules: &[
        ("number", "<integer> | <decimal> | <double> | -70000..=70000"),
        (
            "json",
            r#""[" | "]" | "{\"k\":" | "}" | "," | " " | null | true | <number> | 01 | - | 1e
            | "[1,[2,{}]]" | "\"a\\n\\u00e9/\"" | "\"\\ud83d\\ude00\"" | "\"\\ud83d\"" | "\"""#,
        ),
        ("format", r#"b | B | ">h" | "<H" | i3 | ">I5" | l | f | ">d" | "!4bi" | s | c2 | xb"#),
    ],
    templates: &[
        command(r#"EVAL "return cjson.encode(cjson.decode(table.concat(ARGV)))" 0 <json>..."#)
            .never_mangled(),
        command(r#"EVAL "return cjson.encode({tonumber(ARGV[1]), ARGV[2]})" 0 <number> <value>"#)
            .never_mangled(),
        command(r#"EVAL "return cmsgpack.pack(tonumber(ARGV[1]), ARGV)" 0 <number> <value>..."#)
            .never_mangled(),
        command(r#"EVAL "return {cmsgpack.unpack(ARGV[1])}" 0 <bytes>"#).never_mangled().redis_only(),
        command(r#"EVAL "return struct.pack(ARGV[1], ARGV[2], 7)" 0 <format> -70000..=70000"#)
            .never_mangled(),
        command(r#"EVAL "return {struct.unpack(ARGV[1], ARGV[2])}" 0 <format> <value>"#)
            .never_mangled(),
        command(
            r#"EVAL "return bit[ARGV[1]](ARGV[2], ARGV[3])" 0
            (tobit | bnot | band | bor | bxor | lshift | rshift | arshift | rol | ror | bswap | tohex)
            <integer> -40..=40"#,
        )
        .never_mangled(),
        command(r#"EVAL "return {tonumber(ARGV[1]), tostring(tonumber(ARGV[1]))}" 0 <number>"#)
            .never_mangled(),
        command(r#"EVAL "return redis.call('ECHO', tonumber(ARGV[1]))" 0 <number>"#)
            .never_mangled()
            .redis_only(),
        command(r#"EVAL "math.randomseed(ARGV[1]) return math.random(1000)" 0 -70000..=70000"#)
            .never_mangled(),
    ],
};
