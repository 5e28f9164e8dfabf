//! What `INFO keysizes` must say, from a look at every key.

use std::collections::BTreeMap;

use crate::support::{Client, Value};

const TYPES: [[&str; 3]; 5] = [
    ["string", "STRLEN", "strings_sizes"],
    ["list", "LLEN", "lists_items"],
    ["set", "SCARD", "sets_items"],
    ["zset", "ZCARD", "zsets_items"],
    ["hash", "HLEN", "hashes_items"],
];

pub fn count_key_sizes(client: &mut Client) -> Value {
    let (databases, mut text) = (client.run("INFO keyspace"), String::from("# Keysizes\r\n"));
    for (db, _) in databases.text().lines().filter_map(|it| it.strip_prefix("db")?.split_once(':'))
    {
        client.call(&["SELECT", db]);
        for [name, command, title] in TYPES {
            let (keys, mut bins) =
                (client.call(&["SCAN", "0", "COUNT", "1000000", "TYPE", name]), BTreeMap::new());
            for key in keys.items()[1].items() {
                let len = client.call(&[command.as_bytes(), key.bytes()]).integer();
                *bins.entry(len.checked_ilog2().map_or(0, |bits| 1u64 << bits)).or_insert(0) += 1;
            }
            let bins = Vec::from_iter(bins.into_iter().map(|(least, keys)| match least {
                ..0x400 => format!("{least}={keys}"),
                0x400..0x10_0000 => format!("{}K={keys}", least >> 10),
                _ => format!("{}M={keys}", least >> 20),
            }));
            if !bins.is_empty() {
                text += &format!("db{db}_distrib_{title}:{}\r\n", bins.join(","));
            }
        }
    }
    Value::bulk(text)
}
