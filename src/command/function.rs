//! `FUNCTION`. No library can be loaded yet, so there is never one to flush.

use super::prelude::*;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[Command::container("function", &[
    Command::new("flush", AtLeast(2), &[Write, NoScript], flush)
        .tips(&["request_policy:all_shards", "response_policy:all_succeeded"])
        .doc("7.0.0", "[ASYNC | SYNC]", "Deletes every function library."),
    Command::new("help", Exactly(2), &[Loading, Stale], |ctx, _| ctx.help("function"))
        .doc("7.0.0", "", "Lists these subcommands."),
]).doc("7.0.0", "", "Manages function libraries.")];

/// `FUNCTION FLUSH [ASYNC | SYNC]`
fn flush(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    match args.get(2).map(keyword).as_deref() {
        _ if args.len() > 3 => return Err(CmdError::subcommand_syntax(args)),
        None | Some(b"ASYNC" | b"SYNC") => ctx.reply.ok(),
        _ => return Err(CmdError::Text("ERR FUNCTION FLUSH only supports SYNC|ASYNC option")),
    }
    Ok(Outcome::Done)
}
