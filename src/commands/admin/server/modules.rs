//! `MODULE`. None can be loaded, since modules assume one thread and Redis's own data structures.

use crate::commands::prelude::*;

const CHANGING: &[Flag] = &[Admin, NoScript, NoAsyncLoading];

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[Command::container("module", &[
    Command::server("list", Exactly(2), &[Admin, NoScript], list).tips(UNORDERED)
        .doc("4.0.0", "", "Gives an empty list, since there are no modules."),
    Command::server("load", AtLeast(3), CHANGING, load)
        .doc("4.0.0", "path [arg [arg ...]]", "Fails, since modules cannot be loaded."),
    Command::server("loadex", AtLeast(3), CHANGING, load)
        .doc("7.0.0", "path [CONFIG name value [CONFIG name value ...]] [ARGS args [args ...]]", "Fails, since modules cannot be loaded."),
    Command::server("unload", Exactly(3), CHANGING, unload)
        .doc("4.0.0", "name", "Fails, since there are no modules."),
    Command::help("5.0.0"),
]).doc("4.0.0", "", "Reports that there are no modules.")];

/// `MODULE LIST`
fn list(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    ctx.reply.array(0);
    Ok(Outcome::Done)
}

/// `MODULE LOAD` and `LOADEX`
fn load(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    refuse(ctx, "ERR Error loading the extension. slotwise cannot load modules.")
}

/// `MODULE UNLOAD name`
fn unload(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    refuse(ctx, "ERR Error unloading module: no such module with that name")
}

fn refuse(ctx: &ServerCtx, text: &'static str) -> CmdResult<Outcome> {
    Err(CmdError::Text(if ctx.caller.is_granted(ctx.config.enable_module_command) {
        text
    } else {
        "ERR MODULE command not allowed. If the enable-module-command option is set to \"local\", \
         you can run it from a local connection, otherwise you need to set this option in the \
         configuration file, and then restart the server."
    }))
}
