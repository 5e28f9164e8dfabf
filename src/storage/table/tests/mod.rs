//! Seeded property tests of the module's public interface, against plain models.

mod entry;
mod expiry;
mod table;

use super::{Entry, KeyTable, Kind, Position};
use crate::base::{UnixMillis, hash};

fn key(number: u32) -> [u8; 4] {
    number.to_le_bytes()
}

fn number(entry: &Entry) -> u32 {
    u32::from_le_bytes(entry.key().try_into().unwrap())
}

fn entry(number: u32, deadline: Option<i64>) -> Entry {
    Entry::inline_until(&key(number), Kind::String, b"value", deadline.map(UnixMillis))
}

fn insert(table: &mut KeyTable, number: u32, deadline: Option<i64>) -> Position {
    table.insert(hash::of(&key(number)), entry(number, deadline))
}

fn find(table: &KeyTable, number: u32) -> Option<Position> {
    table.find(hash::of(&key(number)), &key(number))
}

fn remove(table: &mut KeyTable, number: u32) -> Option<Entry> {
    find(table, number).map(|position| table.remove(position))
}

fn filled(count: u32, deadline: impl Fn(u32) -> Option<i64>) -> KeyTable {
    let mut table = KeyTable::default();
    for number in 0..count {
        insert(&mut table, number, deadline(number));
    }
    table
}
