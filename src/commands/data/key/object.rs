//! `OBJECT`: how a value is stored and used.

use crate::commands::prelude::*;
use crate::storage::table::Entry;
use crate::storage::types;

const KEY: &[KeySpec] = &[KeySpec::at(2, &[Ro])];

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::container("object", &[
        Command::new("encoding", Exactly(3), &[ReadOnly], encoding).keys(KEY).tips(VARIES)
            .doc("2.2.3", "key", "Names the encoding that Redis would have for a value."),
        Command::new("freq", Exactly(3), &[ReadOnly], freq).keys(KEY).tips(VARIES)
            .doc("4.0.0", "key", "Gives a key's count of uses, on a logarithmic scale. Needs an LFU policy."),
        Command::new("idletime", Exactly(3), &[ReadOnly], idletime).keys(KEY).tips(VARIES)
            .doc("2.2.3", "key", "Gives the seconds since a key was used. Needs a policy other than LFU."),
        Command::new("refcount", Exactly(3), &[ReadOnly], refcount).keys(KEY).tips(VARIES)
            .doc("2.2.3", "key", "Gives 1 for any key that exists."),
        Command::help("6.2.0"),
    ]).doc("2.2.3", "", "Shows how a value is stored and used."),
];

fn encoding(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    ctx.reply.bulk_or_null(ctx.db.entry(args.at(2), Intent::Inspect)?.map(types::encoding));
    Ok(Outcome::Done)
}

fn freq(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (access, lfu) = (ctx.db.access(), ctx.config.maxmemory_policy.is_lfu());
    report(ctx, args, |entry| {
        let frequency = lfu.then(|| access.frequency(entry.access()));
        frequency.ok_or_else(|| untracked("not selected, access frequency"))
    })
}

fn idletime(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (access, lfu) = (ctx.db.access(), ctx.config.maxmemory_policy.is_lfu());
    report(ctx, args, |entry| {
        let seconds = (!lfu).then(|| access.idle_seconds(entry.access()));
        seconds.ok_or_else(|| untracked("selected, idle time"))
    })
}

fn refcount(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    report(ctx, args, |_| Ok(1))
}

fn report(
    ctx: &mut Ctx,
    args: Args,
    figure: impl FnOnce(&Entry) -> CmdResult<u32>,
) -> CmdResult<Outcome> {
    match ctx.db.entry(args.at(2), Intent::Inspect)? {
        Some(entry) => ctx.reply.integer(figure(entry)?.into()),
        None => ctx.reply.null(),
    }
    Ok(Outcome::Done)
}

fn untracked(cause: &str) -> CmdError {
    CmdError::formatted(format!(
        "ERR An LFU maxmemory policy is {cause} not tracked. Please note that when switching \
         between policies at runtime LRU and LFU data will take some time to adjust."
    ))
}
