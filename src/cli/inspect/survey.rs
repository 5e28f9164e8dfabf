//! Sums up keys, in memory that grows only with those that would not load.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use memchr::memmem;

use crate::base::hash::Map;
use crate::base::{UnixMillis, integer};
use crate::cli::scan::{Fault, Visitor};
use crate::formats::rdb::RawKey;
use crate::storage::table::Entry;
use crate::storage::types::descriptor;

/// Prefixes that first appear after this many others are summed as one.
const PREFIXES_LIMIT: usize = 100_000;
/// A separator further into a key than this does not end a prefix.
const LONGEST_PREFIX: usize = 128;
const LONGEST_NAME: usize = 1024;

const HOUR: i64 = 3_600_000;
/// Each with the time to live that it ends at. Keys with none come last.
const TTL_BANDS: [(&str, i64); 8] = [
    ("expired", 0),
    ("under a minute", HOUR / 60),
    ("under an hour", HOUR),
    ("under a day", 24 * HOUR),
    ("under a week", 7 * 24 * HOUR),
    ("under 30 days", 30 * 24 * HOUR),
    ("30 days or more", i64::MAX),
    ("none", i64::MAX),
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sum {
    pub(super) memory: usize,
    /// What the values take in the file.
    pub(super) stored: usize,
    pub(super) keys: usize,
}

impl Sum {
    fn add(&mut self, other: Self) {
        self.memory += other.memory;
        self.stored += other.stored;
        self.keys += other.keys;
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) sum: Sum,
    pub(super) name: Vec<u8>,
    pub(super) db: u64,
    pub(super) kind: &'static str,
    /// Bytes of a string, or elements of anything else.
    pub(super) length: usize,
    pub(super) ttl_millis: Option<i64>,
}

pub(super) type Groups = Vec<(Vec<u8>, Sum)>;

pub(super) struct Report {
    pub(super) total: Sum,
    pub(super) biggest: Vec<Key>,
    pub(super) types: Groups,
    pub(super) prefixes: Groups,
    pub(super) ttls: Groups,
    pub(super) faults: Vec<Fault>,
    pub(super) commands: usize,
}

pub(super) struct Survey {
    /// What times to live count from.
    moment: UnixMillis,
    /// Those of an AOF, which are in no figure.
    pub(super) commands: usize,
    faults: Vec<Fault>,
    top: usize,
    separator: memmem::Finder<'static>,
    total: Sum,
    biggest: BinaryHeap<Reverse<Key>>,
    types: BTreeMap<&'static str, Sum>,
    prefixes: Map<Vec<u8>, Sum>,
    unprefixed: Sum,
    unlisted: Sum,
    ttls: [Sum; TTL_BANDS.len()],
}

impl Survey {
    pub(super) fn new(top: usize, separator: &[u8], moment: UnixMillis) -> Self {
        Self {
            moment,
            commands: 0,
            faults: Vec::new(),
            top,
            separator: memmem::Finder::new(separator).into_owned(),
            total: Sum::default(),
            biggest: BinaryHeap::new(),
            types: BTreeMap::new(),
            prefixes: Map::default(),
            unprefixed: Sum::default(),
            unlisted: Sum::default(),
            ttls: Default::default(),
        }
    }

    fn add(&mut self, key: RawKey, entry: Option<&Entry>) {
        let memory = entry.map_or(0, Entry::memory_usage);
        let sum = Sum { memory, stored: key.value.len(), keys: 1 };
        let kind = entry.map_or("unsupported", |entry| descriptor(entry).name);
        let ttl_millis = key.deadline.map(|deadline| deadline.0.saturating_sub(self.moment.0));
        let band = ttl_millis.map_or(TTL_BANDS.len() - 1, |ttl| {
            TTL_BANDS.iter().take_while(|&&(_, end)| ttl.min(i64::MAX - 1) >= end).count()
        });
        self.total.add(sum);
        self.types.entry(kind).or_default().add(sum);
        self.ttls[band].add(sum);
        self.add_to_prefix(key.name, sum);

        let smallest = self.biggest.peek().filter(|_| self.biggest.len() == self.top);
        if smallest.is_none_or(|Reverse(smallest)| sum > smallest.sum) {
            let (name, db) = (key.name[..key.name.len().min(LONGEST_NAME)].to_vec(), key.db);
            let length = entry.map_or(0, |entry| (descriptor(entry).len)(entry));
            self.biggest.push(Reverse(Key { sum, name, db, kind, length, ttl_millis }));
            if self.biggest.len() > self.top {
                self.biggest.pop();
            }
        }
    }

    fn add_to_prefix(&mut self, name: &[u8], sum: Sum) {
        let Some(at) = self.separator.find(&name[..name.len().min(LONGEST_PREFIX)]) else {
            return self.unprefixed.add(sum);
        };
        let prefix = &name[..at + self.separator.needle().len()];
        if let Some(group) = self.prefixes.get_mut(prefix) {
            group.add(sum);
        } else if self.prefixes.len() < PREFIXES_LIMIT {
            self.prefixes.insert(prefix.to_vec(), sum);
        } else {
            self.unlisted.add(sum);
        }
    }

    /// Each list of groups adds up to the total.
    pub(super) fn into_report(mut self) -> Report {
        let mut prefixes = largest_first(self.prefixes.into_iter().collect());
        let beyond_top = prefixes.drain(self.top.min(prefixes.len())..);
        beyond_top.for_each(|(_, sum)| self.unlisted.add(sum));
        let others = [("(other prefixes)", self.unlisted), ("(no prefix)", self.unprefixed)];
        prefixes.extend(named(others));
        Report {
            total: self.total,
            faults: self.faults,
            commands: self.commands,
            biggest: self.biggest.into_sorted_vec().into_iter().map(|Reverse(key)| key).collect(),
            types: largest_first(named(self.types)),
            prefixes,
            ttls: named(TTL_BANDS.map(|(name, _)| name).into_iter().zip(self.ttls)),
        }
    }
}

impl Visitor for Survey {
    fn on_key(&mut self, key: RawKey, entry: Option<&Entry>) {
        self.add(key, entry);
    }

    fn on_aux(&mut self, name: &[u8], value: &[u8]) {
        if name == b"ctime" {
            let millis = integer::parse(value).and_then(|seconds| seconds.checked_mul(1000));
            self.moment = millis.map_or(self.moment, UnixMillis);
        }
    }

    fn on_fault(&mut self, fault: Fault) {
        self.faults.push(fault);
    }
}

fn named(groups: impl IntoIterator<Item = (&'static str, Sum)>) -> Groups {
    let used = groups.into_iter().filter(|(_, sum)| sum.keys > 0);
    used.map(|(name, sum)| (name.into(), sum)).collect()
}

fn largest_first(mut groups: Groups) -> Groups {
    groups.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    groups
}
