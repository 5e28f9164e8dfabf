use super::{Family, command};

pub const FAMILY: Family = Family {
    rules: &[
        ("map", "a | b | c | a | b | c | none | text"),
        ("member", "0..=9 | 0..=250"),
        ("near", "(13.361389 | 13.4 | 12.9991 | 15.087269 | 14) (38.115556 | 37.502669 | 38.1 | 39)"),
        ("edge", "(180 | -180 | 179.99 | 0 | 181) (85.05112878 | -85.05112878 | 0 | 81 | 86)"),
        ("point", "-180..=180 -85..=85 | 10..=16 35..=41 | <near> | <near> | (<edge> | 0 <decimal>)"),
        ("unit", "m | km | KM | km | ft | mi"),
        ("size", "0..=300 | 0..=3000 | 0..=30000 | 0 | (<decimal> | <double> | inf)"),
        ("from", "FROMMEMBER <member> | FROMLONLAT <point>"),
        ("by", "BYRADIUS <size> <unit> | BYBOX <size> <size> <unit>"),
        // Redis's partial sort leaves ties in no defined order, so `COUNT` comes with `ANY`.
        ("choice", "[ASC | DESC] [COUNT 1..=5 ANY]"),
        ("with", "[WITHDIST] [WITHHASH] [WITHCOORD]"),
        ("around", "GEORADIUS <map> <point> | GEORADIUSBYMEMBER <map> <member>"),
    ],
    templates: &[
        command("GEOADD <map> [NX | XX] [CH] (<point> <member>)...").weight(60),
        command("GEOADD a (NX | XX | CH)... <point> <member>"),
        command("ZADD c <float> 0..=9").weight(2).redis_only(),
        command("GEOPOS <map> [<member>...]").redis_only(),
        command("GEOHASH <map> [<member>...]"),
        command("GEODIST <map> <member> <member> [<unit>]"),
        command("GEOSEARCH <map> <from> <by> <choice> [WITHDIST] [WITHHASH]").never_mangled(),
        command("GEOSEARCH <map> (<from> | <by> | ANY | ASC)... <by> <with>").redis_only(),
        command("GEOSEARCHSTORE out <map> <from> <by> <choice>").never_mangled(),
        command("GEOSEARCHSTORE out <map> <from> <by> [STOREDIST] [WITHDIST]").redis_only(),
        command("<around> <size> <unit> <with> [ASC | DESC] [COUNT 100000]").redis_only(),
        command("<around> <size> <unit> ((STORE | STOREDIST) (out | out:2))...").redis_only(),
        command("(GEORADIUS_RO <map> <point> | GEORADIUSBYMEMBER_RO <map> <member>) <size> <unit> [STORE out]"),
        command("ZRANGE out 0 -1 WITHSCORES"),
        command("SET text other-type | DEL none b").weight(1),
    ],
};
