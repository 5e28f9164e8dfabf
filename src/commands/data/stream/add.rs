//! Adding entries, and the settings and counters that decide what is added.

use std::borrow::Cow;

use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::existing_or_new;
use super::ids::{parse_id, parse_part};
use super::trimming::{Trimming, syntax};
use crate::commands::prelude::*;
use crate::storage::types::stream::{Id, NodeLimits, Retention, Stream};

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("xadd", AtLeast(5), &[Write, DenyOom, Fast], xadd).keys(UPDATES).tips(VARIES)
        .doc("5.0.0", "key [NOMKSTREAM] [KEEPREF | DELREF | ACKED] [IDMPAUTO pid | IDMP pid iid] \
            [<MAXLEN | MINID> [= | ~] threshold [LIMIT count]] <* | id> field value [field value ...]",
            "Adds an entry to the end of a stream."),
    Command::new("xsetid", AtLeast(3), &[Write, DenyOom, Fast], xsetid).keys(UPDATES)
        .doc("5.0.0", "key last-id [ENTRIESADDED count] [MAXDELETEDID id]", "Sets a stream's last ID and counters."),
    Command::new("xcfgset", AtLeast(2), &[Write, Fast], xcfgset).keys(UPDATES)
        .doc("8.6.0", "key [IDMP-DURATION seconds] [IDMP-MAXSIZE count]",
            "Sets how much a stream remembers of idempotent additions."),
    Command::new("xidmprecord", Exactly(5), &[Write, DenyOom, Fast], xidmprecord).keys(UPDATES)
        .doc("8.6.2", "key pid iid stream-id", "Ties a producer's token to an entry that exists."),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum NewId {
    Automatic,
    InMillisecond(u64),
    Exactly(Id),
}

impl NewId {
    fn parse(word: &[u8]) -> CmdResult<Self> {
        Ok(match word.strip_suffix(b"-*") {
            _ if word == b"*" => Self::Automatic,
            Some(ms) => Self::InMillisecond(parse_part(ms)?),
            None => Self::Exactly(parse_id(word)?),
        })
    }

    fn after(self, last: Id, now: UnixMillis) -> CmdResult<Id> {
        const EXHAUSTED: &str =
            "ERR The stream has exhausted the last possible ID, unable to add more items";
        const TOO_LOW: &str =
            "ERR The ID specified in XADD is equal or smaller than the target stream top item";
        let next = last.next().ok_or(CmdError::Text(EXHAUSTED))?;
        match self {
            Self::Automatic => Ok(next.max(Id { ms: now.0 as u64, seq: 0 })),
            Self::InMillisecond(ms) if ms >= next.ms => Ok(next.max(Id { ms, seq: 0 })),
            Self::Exactly(id) if id >= next => Ok(id),
            _ => Err(CmdError::Text(TOO_LOW)),
        }
    }
}

struct Addition<'a> {
    creates: bool,
    trimming: Trimming,
    /// A producer, and its token for this entry.
    producer_token: Option<(&'a [u8], Cow<'a, [u8]>)>,
    id: NewId,
    pairs: Args<'a>,
}

impl<'a> Addition<'a> {
    #[inline]
    fn parse(mut rest: Args<'a>, is_trusted: bool) -> CmdResult<Self> {
        let (mut creates, mut trimming, mut producer) = (true, Trimming::default(), None);
        let id = loop {
            let Some(word) = rest.next().filter(|word| *word != b"*") else {
                break NewId::Automatic;
            };
            match &*keyword(word) {
                option if trimming.accept(option, &mut rest)? => {}
                b"NOMKSTREAM" => creates = false,
                b"IDMP" | b"IDMPAUTO" if rest.len() > usize::from(word.len() == 4) => {
                    if producer.is_some() {
                        return Err(syntax("IDMP/IDMPAUTO specified multiple times"));
                    }
                    producer = Some(parse_producer(&mut rest, word.len() == 4)?);
                }
                _ => break NewId::parse(word)?,
            }
        };
        // Redis journals such a command with the ID that it chose.
        if producer.is_some() && id != NewId::Automatic && !is_trusted {
            return Err(syntax("IDMP/IDMPAUTO can be used only with auto-generated IDs"));
        }
        trimming.check(false, is_trusted)?;
        if rest.is_empty() || !rest.len().is_multiple_of(2) {
            return Err(CmdError::Arity);
        }
        if id == NewId::Exactly(Id::MIN) {
            return Err(CmdError::Text("ERR The ID specified in XADD must be greater than 0-0"));
        }
        let producer_token = producer
            .map(|(name, token)| (name, token.map_or_else(|| digest(rest).into(), Cow::from)));
        Ok(Self { creates, trimming, producer_token, id, pairs: rest })
    }
}

fn parse_producer<'a>(
    rest: &mut Args<'a>,
    has_token: bool,
) -> CmdResult<(&'a [u8], Option<&'a [u8]>)> {
    match (rest.next().unwrap_or_default(), has_token.then(|| rest.next()).flatten()) {
        (b"", None) => Err(syntax("IDMPAUTO requires a non-empty producer ID")),
        (b"", _) => Err(syntax("IDMP requires a non-empty producer ID")),
        (_, Some(b"")) => Err(syntax("IDMP requires a non-empty idempotent ID")),
        named => Ok(named),
    }
}

/// The token of `IDMPAUTO`, in which the order of the fields does not count.
fn digest(pairs: Args) -> Vec<u8> {
    let hashes = pairs.groups().map(|[name, value]| xxh3_128_with_seed(value, xxh3_64(name)));
    hashes.fold(0, u128::wrapping_add).to_le_bytes().into()
}

fn xadd(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (key, now, config) = (args.at(1), ctx.db.now(), ctx.config);
    let Addition { creates, trimming, producer_token, id, pairs } =
        Addition::parse(args.slice(2..), ctx.db.is_replaying())?;
    let place = ctx.db.locate(key, Intent::Write)?;
    if !creates && !place.exists() {
        ctx.reply.null();
        return Ok(Outcome::Done);
    }
    let stream = existing_or_new(place, key, config)?;
    if id == NewId::Automatic
        && let Some((name, token)) = &producer_token
        && let Some(id) = stream.find_token(name, token, now)
    {
        stream.count_duplicate();
        ctx.db.count_changes(1);
        ctx.reply.bulk(id.text());
        return Ok(Outcome::Done);
    }

    let id = id.after(stream.log().last_id, now)?;
    let limits =
        NodeLimits { entries: config.stream_node_max_entries, bytes: config.stream_node_max_bytes };
    stream.push(id, pairs, limits);
    if let Some((name, token)) = &producer_token {
        stream.record_token(name, token, id);
    }
    let (trimmed, id) = (trimming.apply(stream, config), id.text());
    let trims_in_place = trimmed.is_plain() && producer_token.is_none();
    ctx.reply.bulk(&id);

    ctx.db.changed(key, Event::Stream("xadd"));
    ctx.db.journal_as(|record| {
        record.word("XADD").word(key);
        if trimmed.count > 0 && trims_in_place {
            trimmed.options(record);
        }
        record.word(&id).words(pairs)
    });
    if let Some((name, token)) = &producer_token {
        // A token can be recorded only while its entry exists, so the trim comes last.
        ctx.db.journal_as(|record| record.word("XIDMPRECORD").words([key, name, token]).word(&id));
    }
    if trimmed.count > 0 {
        ctx.db.also_changed(key, Event::Stream("xtrim"));
    }
    if !trims_in_place {
        trimmed.journal(ctx.db, key);
    }
    Ok(Outcome::Done)
}

fn xsetid(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let too_low = |bound| {
        CmdError::formatted(format!("ERR The ID specified in XSETID is smaller than {bound}"))
    };
    let (key, id, mut rest) = (args.at(1), parse_id(args.at(2))?, args.slice(3..));
    let (mut added, mut deleted) = (None, Id::MIN);
    while let Some(option) = rest.next() {
        match (&*keyword(option), rest.next()) {
            (b"ENTRIESADDED", Some(value)) => match parse_int(value)? {
                ..0 => return Err(CmdError::Text("ERR entries_added must be positive")),
                count => added = Some(count),
            },
            (b"MAXDELETEDID", Some(value)) => deleted = parse_id(value)?,
            _ => return Err(CmdError::Syntax),
        }
        if id < deleted {
            return Err(too_low("the provided max_deleted_entry_id"));
        }
    }
    let stream = ctx.db.write::<Stream>(key)?.ok_or(CmdError::NoSuchKey)?;
    let log = stream.log();
    if id < log.max_deleted_id {
        return Err(too_low("current max_deleted_entry_id"));
    }
    if log.last().is_some_and(|last| id < last.id) {
        return Err(too_low("the target stream top item"));
    }
    if added.is_some_and(|added| added < log.len() as i64) {
        return Err(CmdError::Text(
            "ERR The entries_added specified in XSETID is smaller than the target stream length",
        ));
    }
    let deleted = if deleted == Id::MIN { log.max_deleted_id } else { deleted };
    let added = added.unwrap_or(log.entries_added);
    stream.set_ids(id, deleted, added);
    ctx.db.changed(key, Event::Stream("xsetid"));
    ctx.ok()
}

fn xcfgset(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let stream = ctx.db.write::<Stream>(args.at(1))?.ok_or(CmdError::NoSuchKey)?;
    let (mut seconds, mut tokens, mut rest) = (None, None, args.slice(2..));
    if rest.is_empty() {
        return Err(CmdError::Text("ERR At least one parameter must be specified"));
    }
    while let Some(option) = rest.next() {
        let value = rest.next().ok_or(CmdError::Syntax)?;
        let (setting, name, most, unit) = match &*keyword(option) {
            b"IDMP-DURATION" => (&mut seconds, "IDMP-DURATION", 86_400, "seconds"),
            b"IDMP-MAXSIZE" => (&mut tokens, "IDMP-MAXSIZE", 10_000, "entries"),
            _ => return Err(CmdError::Syntax),
        };
        if setting.is_some() {
            return Err(CmdError::formatted(format!("ERR {name} specified multiple times")));
        }
        let value = parse_int(value)?;
        if !(1..=most).contains(&value) {
            return Err(CmdError::formatted(format!(
                "ERR {name} must be between 1 and {most} {unit}"
            )));
        }
        *setting = Some(value as u32);
    }
    let old = stream.producers().retention();
    let new =
        Retention { seconds: seconds.unwrap_or(old.seconds), tokens: tokens.unwrap_or(old.tokens) };
    if new != old {
        stream.set_retention(new);
        ctx.db.changed_many(1);
    }
    ctx.ok()
}

fn xidmprecord(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let ([key, producer, token, id], now) = (args.fixed(), ctx.db.now());
    let id = parse_id(id)?;
    if producer.is_empty() {
        return Err(CmdError::Text("ERR producer ID must be non-empty"));
    }
    if token.is_empty() {
        return Err(CmdError::Text("ERR idempotent ID must be non-empty"));
    }
    let stream = ctx.db.write::<Stream>(key)?.ok_or(CmdError::NoSuchKey)?;
    stream.log().get(id).ok_or(CmdError::Text("ERR No such message in stream"))?;
    match stream.find_token(producer, token, now) {
        Some(known) if known == id => {}
        Some(_) => {
            return Err(CmdError::Text(
                "ERR IID already exists for this producer with a different stream ID",
            ));
        }
        None => {
            stream.record_token(producer, token, id);
            ctx.db.changed_many(1);
        }
    }
    ctx.ok()
}
