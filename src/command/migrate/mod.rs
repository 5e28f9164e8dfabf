//! `MIGRATE`.
//!
//! The command takes copies of its keys, which share their memory, and a job sends them. Until the
//! target has answered, the keys can be read here and writes to them wait. No other key waits.

mod courier;
mod exchange;

use std::sync::Arc;

pub(super) use self::courier::Couriers;
use self::exchange::{Connection, Parcel, Terms};
use super::prelude::*;
use super::{Awaited, Verdict};
use crate::base::{Endpoint, Millis, Slot, integer};
use crate::control::Transit;
use crate::spec::{Begin, Find, FlagSet, KeyFlag, Malformed};
use crate::store::Watch;

const DEFAULT_TIMEOUT: Millis = Millis(1000);
const LONGEST_TIMEOUT: Millis = Millis(24 * 3600 * 1000);
const KEY: KeySpec = KeySpec::at(3, &[Rw, Access, Delete]);
const KEYS: KeySpec = KeySpec::new(
    Begin::Keyword { word: "KEYS", from: -2 },
    Find::Range { last: -1, step: 1, limit: 0 },
    &[Rw, Access, Delete, Incomplete],
);

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("migrate", AtLeast(6), &[Write], migrate)
        .keys(&[KEY, KEYS]).key_finder(find_keys).alone().route(Route::AllShards).carries_session()
        .categories(&[Category::Dangerous]).tips(&["nondeterministic_output"])
        .doc("2.6.0", "host port key destination-db timeout [COPY] [REPLACE] [AUTH password | AUTH2 username password] [KEYS key [key ...]]",
            "Moves keys to another server."),
];

/// One `MIGRATE` on its way.
struct Shipment {
    terms: Terms,
    db: usize,
    parcels: Vec<Parcel>,
    /// `None` under `COPY`, since nothing is then deleted.
    transit: Option<Arc<Transit>>,
    verdict: Verdict,
}

/// The options, and the indexes of the keys.
fn parse_options(args: Args) -> Result<(Terms, std::ops::Range<usize>), CmdError> {
    let (mut terms, mut words) = (Terms::default(), args.slice(6..));
    while let Some(word) = words.next() {
        match (&*keyword(word), words.len()) {
            (b"COPY", _) => terms.copies = true,
            (b"REPLACE", _) => terms.replaces = true,
            (b"AUTH", 1..) => terms.credentials = words.by_ref().take(1).map(Vec::from).collect(),
            (b"AUTH2", 2..) => terms.credentials = words.by_ref().take(2).map(Vec::from).collect(),
            (b"KEYS", count) if args.at(3).is_empty() => {
                return Ok((terms, args.len() - count..args.len()));
            }
            (b"KEYS", _) => {
                return Err(CmdError::Text(
                    "ERR When using MIGRATE KEYS option, the key argument must be set to the empty string",
                ));
            }
            _ => return Err(CmdError::Syntax),
        }
    }
    Ok((terms, 3..4))
}

fn find_keys(args: Args, found: &mut dyn FnMut(usize, FlagSet<KeyFlag>)) -> Result<(), Malformed> {
    parse_options(args).map_or(3..4, |(_, keys)| keys).for_each(|index| found(index, KEY.flags));
    Ok(())
}

fn migrate(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let (mut terms, keys) = parse_options(args)?;
    let timeout = u64::try_from(parse_int(args.at(5))?).ok().filter(|millis| *millis > 0);
    terms.timeout = timeout.map_or(DEFAULT_TIMEOUT, Millis).min(LONGEST_TIMEOUT);
    (terms.db, terms.is_asking) = (parse_int(args.at(4))?, ctx.config.cluster_enabled);
    let port = integer::parse(args.at(2)).and_then(|port| port.try_into().ok());
    let target =
        Endpoint { host: String::from_utf8_lossy(args.at(1)).into(), port: port.unwrap_or(0) };

    let keys = Transit { db: ctx.caller.db, keys: args.slice(keys).map(Box::from).collect() };
    let mut parcels = Vec::new();
    for key in &keys.keys {
        if ctx.db.entry(key, Intent::Read)?.is_some() {
            parcels.push(ctx.pack(key));
        }
    }
    if parcels.is_empty() {
        ctx.reply.status("NOKEY");
    } else if ctx.is_nested {
        // A transaction or a script cannot be put aside, so here the server waits, as Redis does.
        let outcome = Connection::default().exchange(ctx.job(), &target, &terms, &mut parcels);
        parcels
            .iter()
            .filter(|parcel| parcel.has_arrived && !terms.copies)
            .for_each(|parcel| ctx.remove_moved(&parcel.key));
        outcome?;
        ctx.reply.ok();
    } else {
        let (transit, verdict) = ((!terms.copies).then(|| Arc::new(keys)), Verdict::default());
        let shipment = Shipment {
            terms,
            db: ctx.db.number(),
            parcels,
            transit: transit.clone(),
            verdict: verdict.clone(),
        };
        ctx.server.couriers.send(ctx.job(), target, shipment)?;
        transit
            .into_iter()
            .for_each(|transit| ctx.replace_control(|control| control.in_transit.push(transit)));
        ctx.session()?.awaited = Some(Awaited::Job(verdict));
    }
    Ok(Outcome::Done)
}

impl Ctx<'_> {
    /// A key as it is now, which may be missing.
    fn pack(&mut self, key: &[u8]) -> Parcel {
        let (watch, db) = (Arc::<Watch>::default(), self.db.number());
        self.db
            .observers_of(key)
            .into_iter()
            .for_each(|observers| observers.watches.add(db, key, &watch));
        let value = self.db.peek_entry(key).ok().flatten().map(|entry| entry.duplicate(key));
        Parcel { key: key.into(), value, watch, has_arrived: false }
    }

    /// Deletes the keys that have arrived. A script can write to a key that it has not declared,
    /// and a key can expire, so one that has changed is kept to be sent again.
    fn settle(&mut self, shipment: &mut Shipment) -> Result<(), CmdError> {
        self.db.select(shipment.db);
        for parcel in std::mem::take(&mut shipment.parcels).into_iter().filter(|it| it.has_arrived)
        {
            if self.config.replicaof.is_some() && self.config.replica_read_only {
                return Err(CmdError::Text(
                    "IOERR this server became a replica meanwhile, so the target only has copies",
                ));
            }
            match parcel.watch.is_broken() && !self.has_lost_slot_of(&parcel.key) {
                true => shipment.parcels.push(self.pack(&parcel.key)),
                false => self.remove_moved(&parcel.key),
            }
        }
        Ok(())
    }

    /// Its keys are then being cleared out here, which is no deletion to pass on.
    fn has_lost_slot_of(&self, key: &[u8]) -> bool {
        let slot = Slot::of(key);
        self.control
            .topology
            .as_ref()
            .is_some_and(|it| !it.has(slot) && !it.importing.contains(slot))
    }

    /// Deletes a key that is another server's now.
    pub(super) fn remove_moved(&mut self, key: &[u8]) {
        if self.db.delete(key).unwrap_or(false) {
            self.db.changed(key, Event::Generic("del"));
            self.db.journal_as(|record| record.word("DEL").word(key));
        }
    }
}
