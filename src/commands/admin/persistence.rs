//! Saving and loading: the commands, and the jobs behind them.

use crate::commands::prelude::*;
use crate::engine::session::{Awaited, Verdict};
use crate::services::persistence::Purpose;

const SAVE_RUNNING: CmdError = CmdError::Text("ERR Background save already in progress");

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::new("bgrewriteaof", Exactly(1), &[Admin, NoScript, NoAsyncLoading], bgrewriteaof)
        .alone().route(Route::AllShards)
        .doc("1.0.0", "", "Starts a rewrite of the append-only file."),
    Command::new("bgsave", AtLeast(1), &[Admin, NoScript, NoAsyncLoading], bgsave)
        .alone().route(Route::AllShards)
        .doc("1.0.0", "[SCHEDULE]", "Starts saving a snapshot of this moment."),
    Command::new("lastsave", Exactly(1), &[Loading, Stale, Fast], lastsave)
        .categories(&[Category::Admin, Category::Dangerous]).tips(&["nondeterministic_output"])
        .doc("1.0.0", "", "Gives the Unix time of the last snapshot that was saved."),
    Command::new("save", Exactly(1), &[Admin, NoScript, NoAsyncLoading, NoMulti], save)
        .alone().route(Route::AllShards).carries_session()
        .doc("1.0.0", "", "Saves a snapshot, and answers once it is on disk."),
];

fn lastsave(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    ctx.reply.integer(ctx.server.persistence.status().saved_at.0 / 1000);
    Ok(Outcome::Done)
}

/// Only its own connection waits.
fn save(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    if ctx.server.persistence.purpose().is_some_and(Purpose::shows_as_save) {
        return Err(SAVE_RUNNING);
    }
    let verdict = Verdict::default();
    ctx.session()?.awaited = Some(Awaited::Job(verdict.clone()));
    ctx.job().start("save", async move |job| {
        let outcome = job.save_in_turn().await;
        job.conclude(&verdict, outcome.or(Err(CmdError::Text("ERR"))));
    });
    Ok(Outcome::Done)
}

/// `BGSAVE [SCHEDULE]`
fn bgsave(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let may_wait = match args.get(1).map(keyword).as_deref() {
        None => ctx.is_nested,
        Some(b"SCHEDULE") if args.len() == 2 => true,
        Some(_) => return Err(CmdError::Syntax),
    };
    let persistence = &ctx.server.persistence;
    match persistence.purpose() {
        Some(purpose) if purpose.shows_as_save() => return Err(SAVE_RUNNING),
        Some(Purpose::Rewrite) if !may_wait => {
            return Err(CmdError::Text(
                "ERR Another child process is active (AOF?): can't BGSAVE right now. Use BGSAVE \
                 SCHEDULE in order to schedule a BGSAVE whenever possible.",
            ));
        }
        _ if !ctx.is_nested && ctx.try_background_save() => {
            ctx.reply.status("Background saving started");
        }
        running => {
            persistence.status().is_save_scheduled = true;
            ctx.server.keeper.nudge();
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

fn bgrewriteaof(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    let persistence = &ctx.server.persistence;
    if persistence.purpose() == Some(Purpose::Rewrite) {
        return Err(CmdError::Text(
            "ERR Background append only file rewriting already in progress",
        ));
    } else if !ctx.is_nested && ctx.job().try_rewrite() {
        ctx.reply.status("Background append only file rewriting started");
    } else {
        persistence.status().is_rewrite_scheduled = true;
        ctx.server.keeper.nudge();
        ctx.reply.status("Background append only file rewriting scheduled");
    }
    Ok(Outcome::Done)
}
