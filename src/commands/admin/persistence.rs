//! The commands that save.

use crate::commands::prelude::*;
use crate::engine::session::{Awaited, JobResult};
use crate::services::persistence;
use crate::services::persistence::{Persistence, Purpose};

const SAVE_RUNNING: CmdError = CmdError::Text("ERR Background save already in progress");

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::all_shards("bgrewriteaof", Exactly(1), &[Admin, NoScript, NoAsyncLoading], bgrewriteaof)
        .alone()
        .doc("1.0.0", "", "Starts a rewrite of the append-only file."),
    Command::all_shards("bgsave", AtLeast(1), &[Admin, NoScript, NoAsyncLoading], bgsave)
        .alone()
        .doc("1.0.0", "[SCHEDULE]", "Starts saving a snapshot of this moment."),
    Command::server("lastsave", Exactly(1), &[Loading, Stale, Fast], lastsave)
        .categories(&[Category::Admin, Category::Dangerous]).tips(VARIES)
        .doc("1.0.0", "", "Gives the Unix time of the last snapshot that was saved."),
    Command::all_shards("save", Exactly(1), &[Admin, NoScript, NoAsyncLoading, NoMulti], save)
        .alone().carries_session()
        .doc("1.0.0", "", "Saves a snapshot, and answers once it is on disk."),
];

fn lastsave(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    ctx.reply.integer(ctx.service::<Persistence>().saved_at().0 / 1000);
    Ok(Outcome::Done)
}

/// Only its own connection waits.
fn save(ctx: &mut AllShards, _: Args) -> CmdResult<Outcome> {
    if ctx.service::<Persistence>().purpose().is_some_and(Purpose::shows_as_save) {
        return Err(SAVE_RUNNING);
    }
    let result = JobResult::default();
    ctx.session()?.awaited = Some(Awaited::Job(result.clone()));
    ctx.job().start("save", async move |job| {
        let outcome = persistence::save_in_turn(job).await;
        job.conclude(&result, outcome.or(Err(CmdError::Text("ERR"))));
    });
    Ok(Outcome::Done)
}

/// `BGSAVE [SCHEDULE]`
fn bgsave(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let may_wait = match args.get(1).map(keyword).as_deref() {
        None => ctx.is_nested,
        Some(b"SCHEDULE") if args.len() == 2 => true,
        Some(_) => return Err(CmdError::Syntax),
    };
    match ctx.service::<Persistence>().purpose() {
        Some(purpose) if purpose.shows_as_save() => return Err(SAVE_RUNNING),
        Some(Purpose::Rewrite) if !may_wait => {
            return Err(CmdError::Text(
                "ERR Another child process is active (AOF?): can't BGSAVE right now. Use BGSAVE \
                 SCHEDULE in order to schedule a BGSAVE whenever possible.",
            ));
        }
        _ if !ctx.is_nested && persistence::try_background_save(ctx) => {
            ctx.reply.status("Background saving started");
        }
        running => {
            ctx.service::<Persistence>().schedule(Purpose::BackgroundSave);
            // In Redis nothing is ever seen to be running but a background job.
            let is_seen_to_wait = ctx.is_nested || running == Some(Purpose::Rewrite);
            ctx.reply.status(match is_seen_to_wait {
                true => "Background saving scheduled",
                false => "Background saving started",
            });
        }
    }
    Ok(Outcome::Done)
}

fn bgrewriteaof(ctx: &mut AllShards, _: Args) -> CmdResult<Outcome> {
    if ctx.service::<Persistence>().purpose() == Some(Purpose::Rewrite) {
        return Err(CmdError::Text(
            "ERR Background append only file rewriting already in progress",
        ));
    } else if !ctx.is_nested && persistence::try_rewrite(ctx.job()) {
        ctx.reply.status("Background append only file rewriting started");
    } else {
        ctx.service::<Persistence>().schedule(Purpose::Rewrite);
        ctx.reply.status("Background append only file rewriting scheduled");
    }
    Ok(Outcome::Done)
}
