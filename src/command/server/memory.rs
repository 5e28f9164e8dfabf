//! `MEMORY`.

use crate::command::prelude::*;

#[rustfmt::skip]
pub(in crate::command) const COMMANDS: &[Command] = &[Command::container("memory", &[
    Command::new("usage", AtLeast(3), &[ReadOnly], usage)
        .keys(&[KeySpec::at(2, &[Ro])])
        .doc("4.0.0", "key [SAMPLES count]", "Gives the bytes that a key and its value take."),
    Command::new("help", Exactly(2), &[Loading, Stale], |ctx, _| ctx.help("memory"))
        .doc("4.0.0", "", "Lists these subcommands."),
]).doc("4.0.0", "", "Looks at the use of memory.")];

/// Every value keeps count of its bytes, so there is nothing to sample.
fn usage(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let mut options = args.slice(3..);
    while let Some(option) = options.next() {
        let samples = options.next().filter(|_| &*keyword(option) == b"SAMPLES");
        if parse_int(samples.ok_or(CmdError::Syntax)?)? < 0 {
            return Err(CmdError::Syntax);
        }
    }
    match ctx.db.entry(args.at(2), Intent::Internal)? {
        Some(entry) => ctx.reply.count(entry.memory_usage()),
        None => ctx.reply.null(),
    }
    Ok(Outcome::Done)
}
