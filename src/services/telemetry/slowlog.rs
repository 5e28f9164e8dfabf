//! `SLOWLOG`.

use std::collections::VecDeque;

use crate::base::integer;
use crate::base::sync::lock;
use crate::commands::prelude::*;
use crate::protocol::resp::OwnedArgs;
use crate::protocol::spec::Flag;

const ADMIN: &[Flag] = &[Admin, Loading, Stale];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[Command::container("slowlog", &[
    Command::new("get", AtLeast(2), ADMIN, get).route(Route::AllShards)
        .tips(&["request_policy:all_nodes", "nondeterministic_output"])
        .doc("2.2.12", "[count]", "Gives the newest entries: 10 by default, and all for -1."),
    Command::new("len", Exactly(2), ADMIN, len).route(Route::AllShards)
        .tips(&["request_policy:all_nodes", "response_policy:agg_sum", "nondeterministic_output"])
        .doc("2.2.12", "", "Counts the entries."),
    Command::new("reset", Exactly(2), ADMIN, reset).route(Route::AllShards)
        .tips(&["request_policy:all_nodes", "response_policy:all_succeeded"])
        .doc("2.2.12", "", "Drops every entry."),
    Command::help("6.2.0"),
]).doc("2.2.12", "", "Looks at the commands that took longest.")];

#[derive(Debug, Default)]
pub struct SlowLog {
    /// Newest first.
    entries: VecDeque<Entry>,
    next_id: usize,
    pub totals: Totals,
}

/// Of every command that has been slow, whether or not it is still in the log.
#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    pub count: u64,
    pub micros: u64,
    pub worst_micros: u64,
}

#[derive(Debug)]
struct Entry {
    id: usize,
    unix_seconds: i64,
    micros: u64,
    words: OwnedArgs,
    address: String,
    name: String,
}

impl Ctx<'_> {
    pub fn log_as_slow<'a>(&mut self, words: impl ExactSizeIterator<Item = &'a [u8]>, micros: u64) {
        let (count, max_count) = (words.len(), self.config.slowlog_entry_max_argc);
        let kept = if count > max_count { max_count - 1 } else { count };
        let shorten =
            |word: &[u8]| match word.split_at_checked(self.config.slowlog_entry_max_string_len) {
                Some((start, rest @ [_, ..])) => {
                    [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
                }
                _ => word.into(),
            };
        let more = (kept < count).then(|| format!("... ({} more arguments)", count - kept).into());
        let words = words.take(kept).map(shorten).chain(more).collect();
        let card = self.server.clients.get(self.caller.recipient.id).unwrap_or_default();
        let name = self
            .session
            .as_ref()
            .map_or_else(|| lock(&card.session).name.clone(), |own| own.name.clone());
        let (address, name) =
            (card.peer.address.clone(), name.as_deref().unwrap_or_default().into());
        let unix_seconds = self.host.unix_micros() / 1_000_000;

        let log = &mut *lock(&self.server.slow_log);
        log.entries.push_front(Entry {
            id: log.next_id,
            unix_seconds,
            micros,
            words,
            address,
            name,
        });
        log.entries.truncate(self.config.slowlog_max_len);
        log.next_id += 1;
        log.totals.count += 1;
        log.totals.micros += micros;
        log.totals.worst_micros = log.totals.worst_micros.max(micros);
    }
}

fn get(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let count = match args.get(2).map(integer::parse) {
        _ if args.len() > 3 => return Err(CmdError::subcommand_syntax(args)),
        None => 10,
        Some(Some(count @ -1..)) => count as usize,
        Some(_) => return Err(CmdError::Text("ERR count should be greater than or equal to -1")),
    };
    let (log, reply) = (lock(&ctx.server.slow_log), &mut *ctx.reply);
    reply.array(count.min(log.entries.len()));
    for entry in log.entries.iter().take(count) {
        reply.array(6);
        reply.count(entry.id);
        reply.integer(entry.unix_seconds);
        reply.count(entry.micros as usize);
        reply.array(entry.words.args().len());
        entry.words.args().for_each(|word| reply.bulk(word));
        reply.bulk(&entry.address);
        reply.bulk(&entry.name);
    }
    Ok(Outcome::Done)
}

fn len(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    ctx.reply.count(lock(&ctx.server.slow_log).entries.len());
    Ok(Outcome::Done)
}

fn reset(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    lock(&ctx.server.slow_log).entries.clear();
    ctx.reply.ok();
    Ok(Outcome::Done)
}
