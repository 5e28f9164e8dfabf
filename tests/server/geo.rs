use crate::support::transcript;

const SICILY: &str = "GEOADD map 13.361389 38.115556 Palermo 15.087269 37.502669 Catania => 2";

#[test]
fn places_are_read_back_to_the_digit() {
    transcript(&format!(
        r#"
        {SICILY}
        ZSCORE map Palermo              => "3479099956230698"
        GEOPOS map Palermo none         => [["13.361389338970184", "38.1155563954963"], nil-array]
        GEOHASH map Palermo none        => ["sqc8b49rny0", nil]
        GEODIST map Palermo Catania     => "166274.1516"
        GEODIST map Palermo Palermo mi  => "0.0000"
        GEOADD map 0 0 a 0 86 b         => -ERR invalid longitude,latitude pair 0.000000,86.000000
        ZCARD map                       => 2
        "#,
    ));
}

#[test]
fn a_search_sorts_counts_and_stores() {
    transcript(&format!(
        r#"
        {SICILY}
        GEOSEARCH map FROMLONLAT 15 37 BYRADIUS 200 km COUNT 1 WITHDIST     => [["Catania", "56.4413"]]
        GEOSEARCH map FROMLONLAT 15 37 BYBOX 400 400 km DESC COUNT 1        => ["Palermo"]
        GEOSEARCH map FROMMEMBER Palermo BYRADIUS inf m ASC                 => ["Palermo", "Catania"]
        GEOSEARCH map FROMMEMBER none BYRADIUS 1 m                          => -ERR could not decode requested zset member
        GEOSEARCHSTORE near map FROMMEMBER Catania BYRADIUS 1 m STOREDIST   => 1
        ZRANGE near 0 -1 WITHSCORES                                         => ["Catania", "0"]
        GEORADIUS map 15 37 200 km STORE a STORE b STOREDIST c STORE d      => 2
        EXISTS a b c                                                        => 0
        GEORADIUSBYMEMBER none x 1 m STORE d                                => 0
        EXISTS d                                                            => 0
        "#,
    ));
}
