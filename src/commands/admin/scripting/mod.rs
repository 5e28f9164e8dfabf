//! Scripts and functions.

mod eval;
mod function;

use crate::commands::prelude::*;
use crate::services::scripting::Scripts;
use crate::services::scripting::interpreter::Purpose;

pub const FAMILY: &Family = &[eval::COMMANDS, function::COMMANDS];

/// The keys and the other arguments of `EVAL`, `FCALL` and their like.
fn split_arguments(args: Args, count: i64) -> CmdResult<(Args, Args)> {
    match usize::try_from(count) {
        Err(_) => Err(CmdError::Text("ERR Number of keys can't be negative")),
        Ok(count) if count > args.len() - 3 => {
            Err(CmdError::Text("ERR Number of keys can't be greater than number of args"))
        }
        Ok(count) => Ok((args.slice(3..3 + count), args.slice(3 + count..))),
    }
}

/// `SCRIPT KILL` and `FUNCTION KILL`. Of several busy scripts, it ends all that it can.
fn kill(ctx: &mut ServerCtx, purpose: Purpose) -> CmdResult<Outcome> {
    if ctx.service::<Scripts>().busy.kill(purpose) {
        return ctx.ok();
    }
    let runs = ctx.service::<Scripts>().busy.runs();
    if runs.is_empty() {
        return Err(CmdError::Text("NOTBUSY No scripts in execution right now."));
    }
    Err(match runs.iter().any(|run| run.has_written()) {
        true => CmdError::Text(
            "UNKILLABLE Sorry the script already executed write commands against the dataset. You \
             can either wait the script termination or kill the server in a hard way using the \
             SHUTDOWN NOSAVE command.",
        ),
        false => ctx.service::<Scripts>().busy.refusal(),
    })
}
