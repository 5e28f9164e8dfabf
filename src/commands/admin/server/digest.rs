//! The digests of `DEBUG DIGEST` and `DIGEST-VALUE`, which equal Redis's for the same data.

use sha1::{Digest as _, Sha1};

use crate::base::double;
use crate::engine::keyspace::Shard;
use crate::storage::table::{Entry, Kind};
use crate::storage::types::stream::{Id, Stream};
use crate::storage::types::{Hash, List, Set, SortedSet, Str, Value};

#[derive(Default)]
pub struct Digest([u8; 20]);

impl Digest {
    /// Of every key in every database.
    pub fn of_shards(shards: &[&mut Shard]) -> Self {
        let mut digest = Self::default();
        for db in 0..shards.iter().map(|shard| shard.databases().len()).max().unwrap_or(0) {
            let databases = shards.iter().filter_map(|shard| shard.databases().get(db));
            let mut entries = databases.flat_map(|database| database.keys.iter()).peekable();
            if entries.peek().is_some() {
                digest.chain(&(db as u32).to_be_bytes());
            }
            for entry in entries {
                let mut own = Self::default();
                own.chain(entry.key());
                own.add_value(entry);
                digest.add(&own.0);
            }
        }
        digest
    }

    pub fn add_value(&mut self, entry: &Entry) {
        let number: u32 = match entry.kind() {
            Kind::String => 0,
            Kind::List => 1,
            Kind::Set => 2,
            Kind::SortedSet => 3,
            Kind::Hash => 4,
            Kind::Bloom => 5,
            Kind::Stream => 6,
        };
        self.chain(&number.to_be_bytes());
        match entry.kind() {
            Kind::String => self.chain(Str::view(entry).bytes()),
            Kind::List => {
                let mut digits = itoa::Buffer::new();
                List::view(entry).iter().for_each(|element| self.chain(element.text(&mut digits)));
            }
            Kind::Set => Set::view(entry).iter().for_each(|member| self.add(&member)),
            Kind::SortedSet => {
                for (member, score) in SortedSet::view(entry).iter() {
                    self.add(&Self::of_pair(member, double::Text::of_digits(score).as_bytes()).0);
                }
            }
            Kind::Hash => {
                for field in Hash::view(entry).iter() {
                    let mut own = Self::of_pair(field.name, field.value);
                    field.deadline.inspect(|_| own.add(b"!!hexpire!!"));
                    self.add(&own.0);
                }
            }
            Kind::Stream => {
                for message in Stream::view(entry).log.iter_from(Id::MIN) {
                    self.chain(format!("{}.{}", message.id.ms, message.id.seq).as_bytes());
                    message.fields().flatten().for_each(|word| self.chain(word));
                }
            }
            // A module's value counts only if the module says how, and RedisBloom does not.
            Kind::Bloom => {}
        }
        entry.deadline().inspect(|_| self.add(b"!!expire!!"));
    }

    pub fn hex(&self) -> String {
        self.0.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    fn of_pair(first: &[u8], second: &[u8]) -> Self {
        let mut digest = Self::default();
        digest.chain(first);
        digest.chain(second);
        digest
    }

    /// Takes in bytes whose place among the others does not matter.
    fn add(&mut self, bytes: &[u8]) {
        self.0.iter_mut().zip(Sha1::digest(bytes)).for_each(|(own, other)| *own ^= other);
    }

    /// Takes in bytes whose place does.
    fn chain(&mut self, bytes: &[u8]) {
        self.add(bytes);
        self.0 = Sha1::digest(self.0).into();
    }
}
