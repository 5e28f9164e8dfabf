//! `MIGRATE`.
//!
//! The command takes copies of its keys, which share their memory, and a job sends them. Until the
//! target has answered, the keys can be read here and writes to them wait. No other key waits.

mod exchange;
mod senders;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use self::exchange::{Connection, Parcel, Terms};
pub use self::senders::Couriers;
use crate::base::sync::{Mutex, MutexGuard, lock};
use crate::base::{Endpoint, Millis, MonoMillis, Slot, integer};
use crate::commands::prelude::*;
use crate::engine::basis::Transit;
use crate::engine::host::Host;
use crate::engine::keyspace::Watch;
use crate::engine::session::{Awaited, Verdict};
use crate::protocol::spec::{Begin, Find, FlagSet, KeyFlag, Malformed};

const DEFAULT_TIMEOUT: Millis = Millis(1000);
const LONGEST_TIMEOUT: Millis = Millis(24 * 3600 * 1000);
const KEY: KeySpec = KeySpec::at(3, &[Rw, Access, Delete]);
const KEYS: KeySpec = KeySpec::new(
    Begin::Keyword { word: "KEYS", from: -2 },
    Find::Range { last: -1, step: 1, limit: 0 },
    &[Rw, Access, Delete, Incomplete],
);

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::new("migrate", AtLeast(6), &[Write], migrate)
        .keys(&[KEY, KEYS]).key_finder(find_keys).alone().route(Route::AllShards).carries_session()
        .categories(&[Category::Dangerous]).tips(&["nondeterministic_output"]).traits(Traits::MOVES_KEYS)
        .secrets(is_credential)
        .doc("2.6.0", "host port key destination-db timeout [COPY] [REPLACE] [AUTH password | AUTH2 username password] [KEYS key [key ...]]",
            "Moves keys to another server."),
];

/// One `MIGRATE` on its way.
struct Shipment {
    terms: Terms,
    cargo: Arc<Cargo>,
    verdict: Verdict,
}

struct Cargo {
    /// Control has them too, unless they are only copied.
    keys: Arc<Transit>,
    is_copy: bool,
    /// Locked during an exchange.
    parcels: Mutex<Vec<Parcel>>,
}

impl Cargo {
    fn is_empty(&self) -> bool {
        lock(&self.parcels).is_empty()
    }

    /// Blocks until an exchange that is under way has ended, and keeps the next from beginning.
    fn hold(
        &self,
        host: &dyn Host,
        deadline: MonoMillis,
    ) -> Result<MutexGuard<'_, Vec<Parcel>>, CmdError> {
        loop {
            match self.parcels.try_lock() {
                Ok(parcels) => return Ok(parcels),
                Err(_) if host.mono_millis() < deadline => host.pause(Duration::from_millis(1)),
                Err(_) => {
                    return Err(CmdError::Text("IOERR another MIGRATE is still sending the key"));
                }
            }
        }
    }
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
    if ctx.is_nested {
        return migrate_at_once(ctx, &keys, &target, &terms);
    }
    let parcels = ctx.pack_existing(&keys)?;
    if parcels.is_empty() {
        ctx.reply.status("NOKEY");
        return Ok(Outcome::Done);
    }
    let (keys, verdict, is_copy) = (Arc::new(keys), Verdict::default(), terms.copies);
    let cargo = Arc::new(Cargo { keys: Arc::clone(&keys), is_copy, parcels: Mutex::new(parcels) });
    let shipment = Shipment { terms, cargo, verdict: verdict.clone() };
    ctx.server.couriers.send(ctx.job(), target, shipment)?;
    if !is_copy {
        ctx.change_mode(|mode| mode.in_transit.push(keys));
    }
    ctx.session()?.awaited = Some(Awaited::Job(verdict));
    Ok(Outcome::Done)
}

/// A transaction or a script cannot be put aside, so here the server waits, as Redis does. An earlier
/// `MIGRATE` of the same keys must not overwrite or take back what this one delivers. So it goes first
/// if it is already sending them, and otherwise second.
fn migrate_at_once(
    ctx: &mut Ctx,
    keys: &Transit,
    target: &Endpoint,
    terms: &Terms,
) -> Result<Outcome, CmdError> {
    let (cargoes, deadline) =
        (ctx.server.couriers.cargoes_with(keys), ctx.host.mono_millis() + terms.timeout);
    let held = cargoes.iter().map(|cargo| Ok((cargo.is_copy, cargo.hold(ctx.host, deadline)?)));
    let (mut copied, mut earlier): (Vec<_>, Vec<_>) =
        held.collect::<Result<Vec<_>, CmdError>>()?.into_iter().partition(|(is_copy, _)| *is_copy);
    for parcel in copied.iter_mut().flat_map(|(_, parcels)| parcels.iter_mut()) {
        if keys.keys.contains(&parcel.key) && ctx.db.peek_entry(&parcel.key)?.is_some() {
            *parcel = ctx.pack(&parcel.key);
        }
    }
    for (_, parcels) in &mut earlier {
        let has_moved = |it: &mut Parcel| {
            keys.keys.contains(&it.key) && it.has_arrived && !it.watch.is_broken()
        };
        parcels.extract_if(.., has_moved).for_each(|it| ctx.remove_moved(&it.key));
    }
    let mut parcels = ctx.pack_existing(keys)?;
    if parcels.is_empty() {
        ctx.reply.status("NOKEY");
        return Ok(Outcome::Done);
    }
    let outcome = Connection::default().exchange(ctx.job(), target, terms, &mut parcels);
    let moved = parcels.iter().filter(|parcel| parcel.has_arrived && !terms.copies);
    let moved = BTreeSet::from_iter(moved.map(|parcel| &parcel.key));
    moved.iter().for_each(|key| ctx.remove_moved(key));
    earlier.iter_mut().for_each(|(_, parcels)| parcels.retain(|it| !moved.contains(&it.key)));
    outcome?;
    ctx.reply.ok();
    Ok(Outcome::Done)
}

impl Ctx<'_> {
    fn pack_existing(&mut self, keys: &Transit) -> Result<Vec<Parcel>, CmdError> {
        let mut parcels = Vec::new();
        for key in &keys.keys {
            if self.db.entry(key, Intent::Read)?.is_some() {
                parcels.push(self.pack(key));
            }
        }
        Ok(parcels)
    }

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
    fn settle(&mut self, cargo: &Cargo) -> Result<(), CmdError> {
        self.db.select(cargo.keys.db as usize);
        let parcels = &mut *lock(&cargo.parcels);
        for parcel in std::mem::take(parcels).into_iter().filter(|it| it.has_arrived) {
            if self.config.replicaof.is_some() && self.config.replica_read_only {
                return Err(CmdError::Text(
                    "IOERR this server became a replica meanwhile, so the target only has copies",
                ));
            }
            match parcel.watch.is_broken() && !self.has_lost_slot_of(&parcel.key) {
                true => parcels.push(self.pack(&parcel.key)),
                false => self.remove_moved(&parcel.key),
            }
        }
        Ok(())
    }

    /// Its keys are then being cleared out here, which is no deletion to pass on.
    fn has_lost_slot_of(&self, key: &[u8]) -> bool {
        let slot = Slot::of(key);
        self.basis.topology.as_ref().is_some_and(|it| !it.has(slot) && !it.importing.contains(slot))
    }

    /// Deletes a key that is another server's now.
    pub fn remove_moved(&mut self, key: &[u8]) {
        if self.db.delete(key).unwrap_or(false) {
            self.db.changed(key, Event::Generic("del"));
            self.db.journal_as(|record| record.word("DEL").word(key));
        }
    }
}

fn is_credential(args: Args, index: usize) -> bool {
    index > 6 && is_one_of(args.at(index - 1), &["auth", "auth2"])
        || index > 7 && is_one_of(args.at(index - 2), &["auth2"])
}
