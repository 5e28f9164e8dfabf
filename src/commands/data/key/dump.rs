//! Commands that carry a value to another server as a payload.

use super::rename::vacate;
use crate::commands::data::deadline::is_due;
use crate::commands::data::delete_instead;
use crate::commands::prelude::*;
use crate::formats::rdb::{self, Cause, Payload, Usage};
use crate::storage::table::Entry;
use crate::storage::types::Str;

const SYNTAX: &str =
    "key ttl serialized-value [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]";

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("dump", Exactly(2), &[ReadOnly], dump)
        .keys(READS).tips(VARIES)
        .doc("2.6.0", "key", "Gives a key's value as a payload for RESTORE."),
    Command::new("restore", AtLeast(4), &[Write, DenyOom], restore)
        .keys(OVERWRITES).categories(&[Category::Dangerous]).traits(Traits::CARRIES_PAYLOAD)
        .doc("2.6.0", SYNTAX, "Creates a key from a payload that DUMP gave."),
];

#[rustfmt::skip]
pub(in crate::commands) const MIGRATION_COMMANDS: &[Command] = &[
    Command::new("restore-asking", AtLeast(4), &[Write, DenyOom, Asking], restore)
        .keys(OVERWRITES).categories(&[Category::Keyspace, Category::Dangerous]).traits(Traits::CARRIES_PAYLOAD)
        .doc("3.0.0", SYNTAX, "The RESTORE that one node of a cluster sends to another."),
];

fn dump(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let options = ctx.config.rdb_options();
    match ctx.db.entry(args.at(1), Intent::Read)?.map(|entry| rdb::dump(entry, &options)) {
        Some(payload) if payload.len() >= Str::SHARED_LEN => ctx.reply.shared(payload.into()),
        payload => ctx.reply.bulk_or_null(payload),
    }
    Ok(Outcome::Done)
}

#[derive(Default)]
struct Options {
    replaces: bool,
    is_absolute: bool,
    usage: Option<Usage>,
}

fn parse_options(mut words: Args) -> CmdResult<Options> {
    let mut options = Options::default();
    while let Some(word) = words.next() {
        let mut number = || parse_int(words.next().ok_or(CmdError::Syntax)?);
        match (&*keyword(word), options.usage) {
            (b"REPLACE", _) => options.replaces = true,
            (b"ABSTTL", _) => options.is_absolute = true,
            (b"IDLETIME", None | Some(Usage::IdleSeconds(_))) => {
                let invalid = CmdError::Text("ERR Invalid IDLETIME value, must be >= 0");
                options.usage = Some(Usage::IdleSeconds(number()?.try_into().or(Err(invalid))?));
            }
            (b"FREQ", None | Some(Usage::Frequency(_))) => {
                let invalid = CmdError::Text("ERR Invalid FREQ value, must be >= 0 and <= 255");
                options.usage = Some(Usage::Frequency(number()?.try_into().or(Err(invalid))?));
            }
            _ => return Err(CmdError::Syntax),
        }
    }
    Ok(options)
}

fn restore(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [key, ttl, payload] = args.fixed();
    let options = parse_options(args.slice(4..))?;
    if ctx.db.locate(key, Intent::Write)?.exists() && !options.replaces {
        return Err(CmdError::Text("BUSYKEY Target key name already exists."));
    }
    let (now, access) = (ctx.db.now(), ctx.db.access());
    let deadline = match parse_int(ttl)? {
        ..0 => return Err(CmdError::Text("ERR Invalid TTL value, must be >= 0")),
        0 => None,
        time if options.is_absolute => Some(UnixMillis(time)),
        // As in Redis, a sum that overflows is in the past.
        span => Some(UnixMillis(now.0.wrapping_add(span))),
    };
    let mut entry = open(ctx, key, payload, deadline)?;
    entry.set_access(access.restored(options.usage));

    if deadline.is_some_and(|deadline| is_due(deadline, ctx.db.horizon())) {
        delete_instead(ctx, key)?;
    } else {
        let older = older_payload(ctx, payload, &entry);
        let mut place = ctx.db.locate(key, Intent::Internal)?;
        let overwriting = vacate(&mut place, &entry);
        place.put_as_it_is(entry);
        ctx.db.changed(key, Event::Generic("restore"));
        overwriting.iter().for_each(|event| ctx.db.announce(key, *event));
        let is_relative = deadline.is_some() && !options.is_absolute;
        ctx.db.journal_as(|record| {
            record.word("RESTORE").word(key).integer(deadline.map_or(0, |deadline| deadline.0));
            record.word(older.as_deref().unwrap_or(payload)).words(args.slice(4..));
            record.words(is_relative.then_some("ABSTTL"))
        });
    }
    ctx.ok()
}

/// A new payload to journal, if some server that can hold `entry` would refuse the given one.
fn older_payload(ctx: &Ctx, payload: &[u8], entry: &Entry) -> Option<Vec<u8>> {
    let options = ctx.config.rdb_options();
    let is_portable = || {
        !ctx.config.skips_payload_checksums && rdb::fits(payload, rdb::version_of(entry, &options))
    };
    (ctx.db.effects.journal_on && !is_portable()).then(|| rdb::dump(entry, &options))
}

/// Journals what a command has left in `key`, with no deadline, for peers that lack its options.
pub(in crate::commands) fn journal_outcome(ctx: &mut Ctx, key: &[u8]) -> CmdResult {
    if ctx.db.needs_plain_record() {
        match ctx.db.peek_entry(key)?.map(|entry| rdb::dump(entry, &ctx.config.rdb_options())) {
            Some(payload) => ctx.db.journal_as(|record| {
                record.word("RESTORE").word(key).word("0").word(payload).word("REPLACE")
            }),
            None => ctx.db.journal_as(|record| record.word("DEL").word(key)),
        }
    }
    Ok(())
}

fn open(ctx: &mut Ctx, key: &[u8], bytes: &[u8], until: Option<UnixMillis>) -> CmdResult<Entry> {
    const MALFORMED: CmdError = CmdError::Text("ERR Bad data format");
    let open =
        if !ctx.config.skips_payload_checksums { Payload::open } else { Payload::open_unchecked };
    let wrong = CmdError::Text("ERR DUMP payload version or checksum are wrong");
    let entry = open(bytes).ok_or(wrong)?.key(key).and_then(|mut raw| {
        raw.deadline = until;
        ctx.db.shards()[0].key_tally.checked_payloads += 1;
        rdb::decode(raw, &ctx.config.value_limits()).map_err(|error| error.cause)
    });
    // Clients match on the reply, so only the log can say more.
    let explain = |cause: &Cause| log::debug!("RESTORE refused a payload: {cause}");
    entry.inspect_err(explain).ok().flatten().ok_or(MALFORMED)
}
