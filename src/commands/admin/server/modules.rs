//! `MODULE`. Some are built in. No other can be loaded, since modules assume one thread and Redis's
//! own data structures.

use crate::commands::prelude::*;
use crate::protocol::BuiltInModule;

const CHANGING: &[Flag] = &[Admin, NoScript, NoAsyncLoading];

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[Command::container("module", &[
    Command::server("list", Exactly(2), &[Admin, NoScript], list).tips(UNORDERED)
        .doc("4.0.0", "", "Names the modules that are built in."),
    Command::server("load", AtLeast(3), CHANGING, load)
        .doc("4.0.0", "path [arg [arg ...]]", "Fails, unless that module is built in."),
    Command::server("loadex", AtLeast(3), CHANGING, load)
        .doc("7.0.0", "path [CONFIG name value [CONFIG name value ...]] [ARGS args [args ...]]", "Fails, unless that module is built in."),
    Command::server("unload", Exactly(3), CHANGING, unload)
        .doc("4.0.0", "name", "Fails, since modules are built in."),
    Command::help("5.0.0"),
]).doc("4.0.0", "", "Tells of the modules that are built in.")];

/// `MODULE LIST`
fn list(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    BuiltInModule::write_list(BuiltInModule::ALL, ctx.reply);
    Ok(Outcome::Done)
}

/// `MODULE LOAD` and `LOADEX`
fn load(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    check_access(ctx)?;
    Err(CmdError::Text(match BuiltInModule::in_file(args.at(2)) {
        Some(_) if args.len() == 3 => return ctx.ok(),
        Some(_) => "ERR Error loading the extension. It is built in; change it with CONFIG SET.",
        None => "ERR Error loading the extension. slotwise has only those of MODULE LIST.",
    }))
}

/// `MODULE UNLOAD name`
fn unload(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    check_access(ctx)?;
    Err(CmdError::Text(match BuiltInModule::named(args.at(2)) {
        Some(_) => "ERR Error unloading module: the module can't be unloaded",
        None => "ERR Error unloading module: no such module with that name",
    }))
}

fn check_access(ctx: &ServerCtx) -> CmdResult {
    ctx.caller.is_granted(ctx.config.enable_module_command).then_some(()).ok_or(CmdError::Text(
        "ERR MODULE command not allowed. If the enable-module-command option is set to \"local\", \
         you can run it from a local connection, otherwise you need to set this option in the \
         configuration file, and then restart the server.",
    ))
}
