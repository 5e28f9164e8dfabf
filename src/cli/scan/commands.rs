//! What can be said against the commands of an append-only file without running them.

use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::fault::{Fault, Kind, shortened};
use super::libraries;
use crate::base::hash::Map;
use crate::base::{integer, words};
use crate::control::Config;
use crate::engine::context::{Names, Row};
use crate::formats::aof::Unit;
use crate::formats::rdb::{self, Limits, Payload};
use crate::protocol::resp::Args;
use crate::protocol::spec::Traits;

pub(super) struct Vetter {
    /// As renamed, and as they were. A file may have either.
    names: [Names; 2],
    limits: Limits,
    db: u64,
    /// The highest that this file has selected.
    pub(super) highest_db: u64,
    /// Fingerprints of what has been reported, since one key may have millions of commands.
    reported: Map<u128, ()>,
}

impl Vetter {
    pub(super) fn new(names: [Names; 2]) -> Self {
        Self {
            names,
            limits: Config::default().value_limits(),
            db: 0,
            highest_db: 0,
            reported: Map::default(),
        }
    }

    pub(super) fn names(&self) -> &Names {
        &self.names[0]
    }

    pub(super) fn begin_file(&mut self) {
        (self.db, self.highest_db) = (0, 0);
    }

    pub(super) fn vet(&mut self, unit: &Unit, mut report: impl FnMut(Fault)) {
        if unit.commands().next_back().is_some_and(|it| it[0].eq_ignore_ascii_case(b"DISCARD")) {
            return;
        }
        for args in unit.commands() {
            let Some((key, cause)) = self.objection(args) else { continue };
            let fingerprint = xxh3_128_with_seed(key.unwrap_or(cause.as_bytes()), self.db);
            if self.reported.insert(fingerprint, ()).is_none() {
                let (offset, key) = (unit.offset(), key.map(shortened));
                report(Fault { offset, db: self.db, key, cause, kind: Kind::Command });
            }
        }
    }

    /// With the key that it concerns. That of an unknown command is taken to be its first argument.
    fn objection<'a>(&mut self, args: Args<'a>) -> Option<(Option<&'a [u8]>, String)> {
        let known = || self.names.iter().find_map(|names| names.resolve(args).ok());
        let Some(row) = crate::commands::table().peer_row(args).or_else(known) else {
            let (name, key) = match self.names[1].find(&args[0]) {
                Some(_) => ([&args[0], args.get(1)?].join(&b' '), None),
                None => (args[0].into(), args.get(1)),
            };
            let name = words::quote(&shortened(&name));
            return Some((key, format!("the command {name} is not supported")));
        };
        let key = row.first_key(args).map(|index| args.at(index));
        if !row.arity.allows(args.len()) {
            return Some((key, format!("{} has the wrong number of arguments", row.full_name)));
        } else if row.is(Traits::SELECTS_DATABASE) {
            self.db = integer::parse(&args[1])?.try_into().ok()?;
            self.highest_db = self.highest_db.max(self.db);
        }
        let cause = row.is(Traits::CARRIES_PAYLOAD).then(|| self.payload_refusal(row, args, key));
        Some((key, cause.flatten()?))
    }

    fn payload_refusal(&self, row: &Row, args: Args, key: Option<&[u8]>) -> Option<String> {
        let unreadable = || Some("its payload is damaged, or of a later version".to_owned());
        let Some(key) = key else {
            let sources = match row.name {
                "load" => vec![args[args.len() - 1].into()],
                _ => match Payload::open(&args[2]).map(Payload::functions) {
                    Some(Ok(sources)) => sources,
                    _ => return unreadable(),
                },
            };
            return sources.iter().find_map(|source| libraries::refusal(source, self.names()));
        };
        let Some(payload) = Payload::open(&args[3]) else { return unreadable() };
        let decode = |key| rdb::decode(key, &self.limits).map_err(|error| error.cause);
        payload.key(key).and_then(decode).err().map(|cause| cause.to_string())
    }
}
