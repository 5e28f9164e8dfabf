//! `DEBUG`, as far as test suites rely on it.

use std::time::Duration;

use crate::base::{double, integer};
use crate::command::prelude::*;
use crate::types::{self, Str};

const HELP: &[&str] = &[
    "DEBUG <subcommand> [<arg> [value] [opt] ...]. Subcommands are:",
    "LOG message",
    "    Writes the message to the log.",
    "OBJECT key",
    "    Describes how the key is stored.",
    "POPULATE count [prefix] [size]",
    "    Creates the string keys prefix:0, prefix:1 and so on, where they do not exist.",
    "SET-ACTIVE-EXPIRE <0 | 1>",
    "    With 0, keys expire only when a command meets them.",
    "SLEEP seconds",
    "    Stops every shard for that long.",
    "HELP",
    "    Lists these subcommands.",
];

/// `DEBUG subcommand [arg ...]`
pub(super) fn debug(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    if !ctx.caller.is_granted(ctx.config.enable_debug_command) {
        return Err(CmdError::Text(
            "ERR DEBUG command not allowed. If the enable-debug-command option is set to \"local\", \
             you can run it from a local connection, otherwise you need to set this option in the \
             configuration file, and then restart the server.",
        ));
    }
    match (&*keyword(args.at(1)), args.len()) {
        (b"HELP", 2) => {
            ctx.reply.array(HELP.len());
            HELP.iter().for_each(|line| ctx.reply.status(line));
            return Ok(Outcome::Done);
        }
        (b"OBJECT", 3 | 4) => return object(ctx, args.at(2)),
        (b"LOG", 3) => log::warn!("DEBUG LOG: {}", args[2].escape_ascii()),
        (b"POPULATE", 3..=5) => populate(ctx, args)?,
        (b"SET-ACTIVE-EXPIRE", 3) => {
            let on = integer::parse(args.at(2)).unwrap_or(0) != 0;
            ctx.replace_control(|control| control.active_expiry = on);
        }
        (b"SLEEP", 3) => {
            let seconds = double::parse(args.at(2)).unwrap_or(0.0);
            ctx.host.pause(Duration::try_from_secs_f64(seconds).unwrap_or_default());
        }
        _ => return Err(CmdError::subcommand_syntax(args)),
    }
    ctx.reply.ok();
    Ok(Outcome::Done)
}

fn object(ctx: &mut Ctx, key: &[u8]) -> Result<Outcome, CmdError> {
    let access = ctx.db.access();
    let entry = ctx.db.stored_entry(key)?.ok_or(CmdError::NoSuchKey)?;
    // The address is left out: it would tell a client the layout of the heap.
    ctx.reply.status(format!(
        "Value at:0x0 refcount:1 encoding:{} serializedlength:{} lru:{} lru_seconds_idle:{}",
        types::encoding(entry),
        entry.memory_usage(),
        entry.access(),
        access.idle_seconds(entry.access()),
    ));
    Ok(Outcome::Done)
}

fn populate(ctx: &mut Ctx, args: Args) -> Result<(), CmdError> {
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
            ctx.db.changed(&key, Event::String("set"));
        }
    }
    Ok(())
}
