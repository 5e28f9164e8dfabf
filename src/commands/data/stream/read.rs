//! Reading entries: by range, from an ID on, and as a member of a group.

use super::delivery::{DeliveredBy, Delivery};
use super::ids::{parse_end, parse_id, parse_start};
use super::{find_group, no_key_or_group, reply_id_and_fields, reply_message};
use crate::commands::prelude::*;
use crate::protocol::resp::Protocol;
use crate::protocol::spec::{Begin, Find, FlagSet, KeyFlag, Malformed};
use crate::storage::table::Kind;
use crate::storage::types::stream::{Id, Log, Stream};

const fn streams_from(from: isize) -> KeySpec {
    let keys = Find::Range { last: -1, step: 1, limit: 2 };
    KeySpec::new(Begin::Keyword { word: "STREAMS", from }, keys, &[Ro, Access])
}

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("xlen", Exactly(2), &[ReadOnly, Fast], xlen).keys(INSPECTS)
        .doc("5.0.0", "key", "Counts the entries of a stream."),
    Command::new("xrange", AtLeast(4), &[ReadOnly], |ctx, args| range(ctx, args, false)).keys(READS)
        .doc("5.0.0", "key start-id end-id [COUNT count]", "Gives the entries between two IDs."),
    Command::new("xrevrange", AtLeast(4), &[ReadOnly], |ctx, args| range(ctx, args, true)).keys(READS)
        .doc("5.0.0", "key end-id start-id [COUNT count]", "Gives the entries between two IDs, newest first."),
    Command::new("xread", AtLeast(4), &[ReadOnly, Blocking], |ctx, args| read(ctx, args, false))
        .keys(&[streams_from(1)]).key_finder(find_keys)
        .doc("5.0.0", "[COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...]",
            "Gives the entries after an ID in each of several streams, or waits for some."),
    Command::new("xreadgroup", AtLeast(7), &[Write, Blocking], |ctx, args| read(ctx, args, true))
        .keys(&[streams_from(4)]).key_finder(find_keys)
        .doc("5.0.0", "GROUP group consumer [COUNT count] [BLOCK milliseconds] [CLAIM min-idle-time] [NOACK] \
            STREAMS key [key ...] id [id ...]", "Gives a consumer its share of new entries, or those that it has pending."),
];

fn xlen(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    ctx.reply.count(ctx.db.read::<Stream>(args.at(1))?.map_or(0, |stream| stream.log().len()));
    Ok(Outcome::Done)
}

fn range(ctx: &mut Ctx, args: Args, reversed: bool) -> CmdResult<Outcome> {
    let (start, end) = if reversed { (3, 2) } else { (2, 3) };
    let (start, end) = (parse_start(args.at(start))?, parse_end(args.at(end))?);
    let (mut most, mut rest) = (usize::MAX, args.slice(4..));
    while let Some(option) = rest.next() {
        let count = rest.next().filter(|_| option.eq_ignore_ascii_case(b"COUNT"));
        most = parse_int(count.ok_or(CmdError::Syntax)?)?.max(0) as usize;
    }
    let position = ctx.reply.position();
    let reply = |message| reply_message(ctx.reply, message);
    let count = match ctx.db.read::<Stream>(args.at(1))?.map(|stream| stream.log()) {
        None => 0,
        Some(_) if most == 0 => {
            ctx.reply.null_array();
            return Ok(Outcome::Done);
        }
        Some(log) if reversed => {
            log.iter_back_from(end).take_while(|it| it.id >= start).take(most).map(reply).count()
        }
        Some(log) => {
            log.iter_from(start).take_while(|it| it.id <= end).take(most).map(reply).count()
        }
    };
    ctx.reply.enclose(position, Aggregate::Array, count);
    Ok(Outcome::Done)
}

/// A group or a consumer may be called `streams`, so the options have to be stepped over.
fn find_keys(args: Args, found: &mut dyn FnMut(usize, FlagSet<KeyFlag>)) -> Result<(), Malformed> {
    let mut at = 1;
    loop {
        at += match &*keyword(args.get(at).ok_or(Malformed)?) {
            b"STREAMS" => break,
            b"GROUP" => 3,
            b"NOACK" => 1,
            _ => 2,
        };
    }
    let count = (args.len() - at - 1) / 2;
    (at + 1..=at + count).for_each(|index| found(index, READS[0].flags));
    Ok(())
}

#[derive(Default)]
struct Request<'a> {
    most: usize,
    /// The inner `None` is for ever.
    block: Option<Option<Millis>>,
    /// A group and a consumer.
    member: Option<[&'a [u8]; 2]>,
    claim_after: Option<i64>,
    no_ack: bool,
    keys: Args<'a>,
    ids: Args<'a>,
}

impl<'a> Request<'a> {
    fn parse(mut rest: Args<'a>, grouped: bool, now: UnixMillis) -> CmdResult<Self> {
        const IDLE_NOT_INTEGER: &str = "ERR min-idle-time is not an integer or out of range";
        let only_grouped = |option| match grouped {
            true => Ok(()),
            false => Err(CmdError::formatted(format!(
                "ERR The {option} option is only supported by XREADGROUP. You called XREAD instead."
            ))),
        };
        let mut request = Self { most: usize::MAX, ..Self::default() };
        loop {
            match &*keyword(rest.next().ok_or(CmdError::Syntax)?) {
                b"STREAMS" if !rest.is_empty() => break,
                b"BLOCK" if let Some(value) = rest.next() => {
                    request.block = Some(parse_timeout_millis(value, now)?)
                }
                b"COUNT" if let Some(value) = rest.next() => {
                    let count = parse_int(value)?;
                    request.most = if count > 0 { count as usize } else { usize::MAX };
                }
                b"GROUP" if let Some((group, consumer)) = rest.next().zip(rest.next()) => {
                    only_grouped("GROUP")?;
                    request.member = Some([group, consumer]);
                }
                b"CLAIM" if let Some(value) = rest.next() => {
                    only_grouped("CLAIM")?;
                    let idle = parse_int(value).or(Err(CmdError::Text(IDLE_NOT_INTEGER)))?;
                    if idle < 0 {
                        return Err(CmdError::Text("ERR min-idle-time must be a positive integer"));
                    }
                    request.claim_after = Some(idle);
                }
                b"NOACK" => request.no_ack = only_grouped("NOACK").map(|()| true)?,
                _ => return Err(CmdError::Syntax),
            }
        }
        if !rest.len().is_multiple_of(2) {
            let (name, ids) =
                if grouped { ("xreadgroup", " or '>'") } else { ("xread", ", '+', or '$'") };
            return Err(CmdError::formatted(format!(
                "ERR Unbalanced '{name}' list of streams: for each stream key an ID{ids} must be specified."
            )));
        }
        if grouped && request.member.is_none() {
            return Err(CmdError::Text("ERR Missing GROUP option for XREADGROUP"));
        }
        let half = rest.len() / 2;
        Ok(Self { keys: rest.slice(..half), ids: rest.slice(half..), ..request })
    }

    /// The ID to read after. For a group, [`Id::MAX`] stands for its new entries.
    fn resolve(&self, key: &[u8], word: &[u8], stream: Option<&Stream>) -> CmdResult<Id> {
        if let Some([group, _]) = self.member
            && stream.is_none_or(|stream| stream.groups().get(group).is_none())
        {
            return Err(no_key_or_group(key, group, " in XREADGROUP with GROUP option"));
        }
        let last_id = stream.map_or(Id::MIN, |stream| stream.log().last_id);
        match (word, self.member) {
            (b"$", None) => Ok(last_id),
            (b"+", None) => {
                Ok(stream.and_then(|it| it.log().last()?.id.previous()).unwrap_or(last_id))
            }
            (b">", Some(_)) => Ok(Id::MAX),
            (&[sign @ (b'$' | b'+')], Some(_)) => Err(CmdError::formatted(format!(
                "ERR The {0} ID is meaningless in the context of XREADGROUP: you want to read the \
                 history of this consumer by specifying a proper ID, or use the > ID to get new \
                 messages. The {0} ID would just return an empty result set.",
                char::from(sign)
            ))),
            (b">", None) => Err(CmdError::Text(
                "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
            )),
            _ => parse_id(word),
        }
    }

    /// Replies with idle entries if it may claim them, and then with new ones. Says how many.
    fn deliver(&self, log: &Log, delivery: &mut Delivery, reply: &mut Replies) -> usize {
        let now = delivery.now;
        let mut send = |message, idle, deliveries| {
            reply.array(if self.claim_after.is_some() { 4 } else { 2 });
            reply_id_and_fields(reply, message);
            if self.claim_after.is_some() {
                reply.integer(idle);
                reply.integer(deliveries);
            }
        };
        let mut claimed = Vec::new();
        if let Some(least) = self.claim_after {
            let idle = delivery.group.oldest_pending().take_while(|(_, it)| it.idle(now) >= least);
            let existing =
                idle.filter_map(|(id, it)| Some((log.get(id)?, it.idle(now), it.deliveries)));
            claimed.extend(existing.take(self.most));
        }
        let mut count = claimed.len();
        for (message, idle, deliveries) in claimed {
            send(message, idle, deliveries);
            delivery.assign(message.id, now, deliveries.saturating_add(1));
        }
        let unread = delivery.group.last_id.next().into_iter().flat_map(|id| log.iter_from(id));
        for message in unread.take(self.most - count) {
            send(message, 0, 0);
            delivery.group.advance(message.id, log);
            if !self.no_ack {
                delivery.assign(message.id, now, 1);
            }
            count += 1;
        }
        count
    }

    /// Replies with the entries of one stream, and says how many, unless it is to be left out.
    fn serve(&self, ctx: &mut Ctx, key: &[u8], after: Id) -> CmdResult<Option<usize>> {
        let now = ctx.db.now();
        let stream = ctx.db.locate(key, Intent::Internal)?.into_value::<Stream>()?;
        let Some([name, consumer]) = self.member else {
            let Some((stream, start)) = stream.zip(after.next()) else { return Ok(None) };
            let messages = stream.log().iter_from(start).take(self.most);
            let count = messages.map(|it| reply_message(ctx.reply, it)).count();
            return Ok((count > 0).then_some(count));
        };
        let (log, group) = find_group(stream, name).expect("the group has just been found");
        let mut delivery = Delivery::begin(group, consumer, now);
        let count = match after.next() {
            None => Some(self.deliver(log, &mut delivery, ctx.reply)).filter(|count| *count > 0),
            Some(start) => {
                let own = delivery.group.pending_from(start, Some(consumer)).take(self.most);
                let own: Vec<_> = own.map(|(id, pending)| (id, pending.deliveries)).collect();
                for &(id, deliveries) in &own {
                    if let Some(message) = log.get(id) {
                        reply_message(ctx.reply, message);
                        delivery.repeat(id, deliveries);
                    } else {
                        ctx.reply.array(2);
                        ctx.reply.bulk(id.text());
                        ctx.reply.null_array();
                    }
                }
                Some(own.len())
            }
        };
        delivery.finish(DeliveredBy::Read)(ctx.db, key, name);
        Ok(count)
    }
}

fn read(ctx: &mut Ctx, args: Args, grouped: bool) -> CmdResult<Outcome> {
    let request = Request::parse(args.slice(1..), grouped, ctx.db.now())?;
    let Request { keys, ids, .. } = request;
    // Each key's ID, and whether its stream is worth a search. A group notes even an empty read.
    let mut starts = Vec::with_capacity(keys.len());
    for (key, id) in keys.zip(ids) {
        let stream = ctx.db.read::<Stream>(key)?;
        let after = request.resolve(key, id, stream)?;
        starts.push((after, grouped || stream.is_some_and(|it| it.log().last_id > after)));
    }

    let (start, is_map, mut served) =
        (ctx.reply.position(), ctx.reply.protocol() == Protocol::Resp3, 0);
    for (key, (after, _)) in keys.zip(&starts).filter(|(_, (_, is_due))| *is_due) {
        let before_key = ctx.reply.position();
        if !is_map {
            ctx.reply.array(2);
        }
        ctx.reply.bulk(key);
        let before_entries = ctx.reply.position();
        match request.serve(ctx, key, *after)? {
            Some(count) => {
                ctx.reply.enclose(before_entries, Aggregate::Array, count);
                served += 1;
            }
            None => ctx.reply.truncate(before_key),
        }
    }
    match request.block {
        _ if served > 0 => {
            ctx.reply.enclose(start, if is_map { Aggregate::Map } else { Aggregate::Array }, served)
        }
        None => ctx.reply.null_array(),
        Some(timeout) => {
            let first_id = args.len() - ids.len();
            let wait = Wait::new(Kind::Stream, first_id - keys.len()..first_id, timeout);
            if grouped {
                // Time alone can make a pending entry claimable.
                let wait = if request.claim_after.is_some() { wait.polling() } else { wait };
                return Ok(Outcome::Blocked(wait.until_deleted()));
            }
            if !ids.into_iter().any(|id| id == b"$") {
                return Ok(Outcome::Blocked(wait));
            }
            let texts: Vec<_> = starts.iter().map(|(id, _)| id.text()).collect();
            let fixed =
                ids.zip(&texts).map(|(id, text)| if id == b"$" { text.as_ref() } else { id });
            let command = args.slice(..first_id).chain(fixed).collect();
            return Ok(Outcome::Blocked(wait.retry_as(command)));
        }
    }
    Ok(Outcome::Done)
}
