//! `DEBUG`, as far as test suites rely on it.

use std::time::Duration;

use super::{debug_cluster, digest, samples};
use crate::base::double;
use crate::base::glob::Glob;
use crate::commands::admin::config::rewrite_config;
use crate::commands::prelude::*;
use crate::control::config::Defaults;
use crate::engine::journal::{self, Reach};
use crate::formats::rdb;
use crate::services::persistence;
use crate::storage::codec::Digest;
use crate::storage::types::{self, Str};

const HELP: &[&str] = &[
    "DEBUG <subcommand> [<arg> [value] [opt] ...]. Subcommands are:",
    "AOF-FLUSH-SLEEP microseconds",
    "    Makes each write of the append-only file take that much longer.",
    "CHANGE-REPL-ID",
    "    Takes a new replication ID, so that no replica can resume.",
    "CLUSTERLINK KILL <TO | FROM | ALL> node-id",
    "    Closes links of the cluster bus with that node.",
    "CONFIG-REWRITE-FORCE-ALL",
    "    As CONFIG REWRITE, but writes the directives that have their defaults too.",
    "DIGEST",
    "    Gives a digest of all the data.",
    "DIGEST-VALUE [key ...]",
    "    Gives a digest of each key's value.",
    "DROP-CLUSTER-PACKET-FILTER type",
    "    Passes over the cluster bus's packets of that type, or with -1 over none.",
    "ERROR text",
    "    Replies with the text as an error.",
    "LOADAOF",
    "    Loads the append-only file in place of the data.",
    "LOG message",
    "    Writes the message to the log.",
    "OBJECT key",
    "    Describes how the key is stored.",
    "PANIC",
    "    Crashes the server, as a broken invariant would.",
    "POPULATE count [prefix] [size]",
    "    Creates the string keys prefix:0, prefix:1 and so on, where they do not exist.",
    "PROTOCOL kind",
    "    Gives a sample of that kind of reply.",
    "QUICKLIST-PACKED-THRESHOLD size",
    "    Has no effect, since lists store elements of every size alike.",
    "RELOAD [NOSAVE]",
    "    Saves a snapshot, and loads it in place of the data.",
    "REPLICATE word [word ...]",
    "    Sends the words to replicas as a command, without running it.",
    "REPLYBUFFER <PEAK-RESET-TIME | RESIZING> value",
    "    Has no effect, since a connection keeps no buffer once its replies are sent.",
    "SET-ACTIVE-EXPIRE <0 | 1>",
    "    With 0, keys expire only when a command meets them.",
    "SET-SKIP-CHECKSUM-VALIDATION <0 | 1>",
    "    With 1, RESTORE takes a payload whatever its checksum.",
    "SLEEP seconds",
    "    Stops every shard for that long.",
    "STRINGMATCH-TEST",
    "    Matches random patterns against random text.",
    "HELP",
    "    Lists these subcommands.",
];

/// `DEBUG subcommand [arg ...]`
pub(super) fn debug(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    if !ctx.caller.is_granted(ctx.config.enable_debug_command) {
        return Err(CmdError::Text(
            "ERR DEBUG command not allowed. If the enable-debug-command option is set to \"local\", \
             you can run it from a local connection, otherwise you need to set this option in the \
             configuration file, and then restart the server.",
        ));
    }
    match (&args[1].to_ascii_uppercase()[..], args.len()) {
        (b"HELP", 2) => {
            ctx.reply.array(HELP.len());
            HELP.iter().for_each(|line| ctx.reply.status(line));
            return Ok(Outcome::Done);
        }
        (b"DIGEST", 2) => {
            let digest = digest::of_shards(ctx);
            ctx.reply.status(digest.hex());
            return Ok(Outcome::Done);
        }
        (b"RELOAD", _) if !args.slice(2..).all(|option| is_one_of(option, &["nosave"])) => {
            return Err(CmdError::Text("ERR DEBUG RELOAD only supports the NOSAVE option."));
        }
        (b"RELOAD", words) => return persistence::reload(ctx, words == 2),
        (b"LOADAOF", 2) => return persistence::reload_aof(ctx),
        (b"AOF-FLUSH-SLEEP", 3) => {
            let micros = u64::try_from(parse_int(args.at(2))?).ok().filter(|micros| *micros > 0);
            let delay = micros.map(Duration::from_micros);
            ctx.change_control(|control| control.config.aof_flush_delay = delay);
        }
        (b"CHANGE-REPL-ID", 2) => {
            let id = journal::random_id(&mut ctx.db.rng());
            ctx.mark(|journal| journal.lock().history.disown(id));
        }
        (b"CLUSTERLINK", 5) if is_one_of(args.at(2), &["kill"]) => {
            debug_cluster::kill_links(ctx, args.at(3), args.at(4))?
        }
        (b"DROP-CLUSTER-PACKET-FILTER", 3) => debug_cluster::drop_packets(ctx, args.at(2))?,
        (b"CONFIG-REWRITE-FORCE-ALL", 2) => return rewrite_config(ctx, Defaults::Written),
        (b"DIGEST-VALUE", _) => return digest_values(ctx, args.slice(2..)),
        (b"ERROR", 3) => return Err(CmdError::joined(&[args.at(2)])),
        (b"PROTOCOL", 3) => return samples::reply(ctx.reply, args.at(2)).map(|()| Outcome::Done),
        (b"QUICKLIST-PACKED-THRESHOLD", 3) | (b"REPLYBUFFER", 4) => {}
        (b"REPLICATE", 3..) => {
            let reach = std::mem::replace(&mut ctx.db.effects.reach, Reach::REPLICAS);
            ctx.db.journal_as(|record| record.words(args.slice(2..)));
            ctx.db.effects.reach = reach;
        }
        (b"SET-SKIP-CHECKSUM-VALIDATION", 3) => {
            let skips = integer::parse(args.at(2)).unwrap_or(0) != 0;
            ctx.change_control(|control| control.config.skips_payload_checksums = skips);
        }
        (b"STRINGMATCH-TEST", 2) => return match_at_random(ctx),
        (b"OBJECT", 3 | 4) => return object(ctx, args.at(2)),
        (b"LOG", 3) => log::warn!("DEBUG LOG: {}", args[2].escape_ascii()),
        (b"PANIC", 2) => {
            panic!("DEBUG PANIC called at Unix time {}", ctx.host.unix_micros() / 1_000_000)
        }
        (b"POPULATE", 3..=5) => populate(ctx, args)?,
        (b"SET-ACTIVE-EXPIRE", 3) => {
            let on = integer::parse(args.at(2)).unwrap_or(0) != 0;
            ctx.change_control(|control| control.config.skips_active_expiry = !on);
        }
        (b"SLEEP", 3) => {
            let seconds = double::parse(args.at(2)).unwrap_or(0.0);
            ctx.host.pause(Duration::try_from_secs_f64(seconds).unwrap_or_default());
        }
        _ => return Err(CmdError::subcommand_syntax(args)),
    }
    ctx.ok()
}

fn digest_values(ctx: &mut AllShards, keys: Args) -> CmdResult<Outcome> {
    ctx.reply.array(keys.len());
    for key in keys {
        let mut digest = Digest::default();
        ctx.db.stored_entry(key)?.inspect(|entry| digest::add_value(&mut digest, entry));
        ctx.reply.status(digest.hex());
    }
    Ok(Outcome::Done)
}

fn match_at_random(ctx: &mut AllShards) -> CmdResult<Outcome> {
    const ALPHABET: &[u8] = b"ab*?[]^-\\";
    let mut rng = ctx.db.rng();
    let mut draw =
        || Vec::from_iter((0..rng.usize(..32)).filter_map(|_| rng.choice(ALPHABET)).copied());
    for _ in 0..100_000 {
        std::hint::black_box(Glob::new(&draw())?.matches(&draw()));
    }
    ctx.reply.status("Apparently Redis did not crash: test passed");
    Ok(Outcome::Done)
}

fn object(ctx: &mut ServerCtx, key: &[u8]) -> CmdResult<Outcome> {
    let access = ctx.db.access();
    let entry = ctx.db.stored_entry(key)?.ok_or(CmdError::NoSuchKey)?;
    // The address is left out: it would tell a client the layout of the heap.
    ctx.reply.status(format!(
        "Value at:0x0 refcount:1 encoding:{} serializedlength:{} lru:{} lru_seconds_idle:{}",
        types::encoding(entry),
        rdb::serialized_len(entry, &ctx.config.rdb_options()),
        entry.access(),
        access.idle_seconds(entry.access()),
    ));
    Ok(Outcome::Done)
}

fn populate(ctx: &mut AllShards, args: Args) -> CmdResult {
    let positive = |word| usize::try_from(parse_int(word)?).map_err(|_| CmdError::NotPositive);
    let count = positive(args.at(2))?;
    let size = args.get(4).map(positive).transpose()?.filter(|size| *size > 0);
    let prefix = args.get(3).unwrap_or(b"key");
    let bytes_each = size.unwrap_or(0).saturating_add(prefix.len() + 64);
    if count.saturating_mul(bytes_each) > ctx.host.process().system_bytes {
        return Err(CmdError::Text("ERR the keys would not fit in this machine's memory"));
    }
    for number in 0..count {
        let key = [prefix, format!(":{number}").as_bytes()].concat();
        let mut place = ctx.db.locate(&key, Intent::Write)?;
        if !place.exists() {
            let mut value = format!("value:{number}").into_bytes();
            value.resize(size.unwrap_or(value.len()), 0);
            place.put(Str::entry(&key, &value, None));
            ctx.db.changed_by(0, &key, Event::String("set"));
            ctx.db.journal_as(|record| record.word("SET").word(&key).word(&value));
        }
    }
    Ok(())
}
