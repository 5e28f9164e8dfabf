//! `COMMAND`, and the `HELP` of every command that has subcommands.

use super::{Call, Commands, Done, HARMLESS, ROWS, Row, lowercase, row_named};
use crate::base::glob::Glob;
use crate::commands::admin::introspection::{
    CONNECTION, INVALID_COMMAND, NO_KEYS, docs, info, write_list,
};
use crate::commands::prelude::*;

#[rustfmt::skip]
pub(super) const COMMANDS: Commands = &[
    Command::sentinel("command", AtLeast(1), HARMLESS, info).categories(CONNECTION).usage("", "Describes every command."),
    Command::sentinel("command|count", Exactly(2), HARMLESS, count).categories(CONNECTION).usage("", "Counts the commands."),
    Command::sentinel("command|docs", AtLeast(2), HARMLESS, docs).categories(CONNECTION).usage("[name ...]", "Says what commands do."),
    Command::sentinel("command|getkeys", AtLeast(3), HARMLESS, keys).categories(CONNECTION).usage("command [argument ...]", "Fails: no command here has keys."),
    Command::sentinel("command|getkeysandflags", AtLeast(3), HARMLESS, keys).categories(CONNECTION).usage("command [argument ...]", "Fails: no command here has keys."),
    Command::sentinel("command|info", AtLeast(2), HARMLESS, info).categories(CONNECTION).usage("[name ...]", "Gives the arity, flags and categories of commands."),
    Command::sentinel("command|list", AtLeast(2), HARMLESS, list).categories(CONNECTION)
        .usage("[FILTERBY <MODULE name | ACLCAT category | PATTERN pattern>]", "Names the commands."),
    Command::sentinel_help("command|help").categories(CONNECTION),
];

pub(super) fn help(call: &mut Call, _: &[&[u8]]) -> Done {
    call.client.last_row.inspect(|row| row.write_help(&ROWS, &mut call.reply));
    Ok(())
}

/// The commands named, or else all.
fn chosen(call: &Call, names: &[&[u8]]) -> Vec<Option<&'static Row>> {
    match names {
        [] => call.sentinel.clients.names.0.values().copied().map(Some).collect(),
        _ => names.iter().map(|name| row_named(&lowercase(name))).collect(),
    }
}

fn count(call: &mut Call, _: &[&[u8]]) -> Done {
    call.reply.count(call.sentinel.clients.names.0.len());
    Ok(())
}

fn keys(call: &mut Call, request: &[&[u8]]) -> Done {
    let found = call.sentinel.clients.names.find(request);
    Err(if found.is_ok() { NO_KEYS } else { INVALID_COMMAND })
}

fn list(call: &mut Call, _: &[&[u8]]) -> Done {
    let compile = |pattern: &[u8]| Ok(Some(Glob::new(lowercase(pattern).as_bytes())?));
    write_list(&mut call.reply, ROWS.iter().collect(), call.request, compile)
}

fn info(call: &mut Call, names: &[&[u8]]) -> Done {
    let rows = chosen(call, names);
    info::write(&mut call.reply, &rows);
    Ok(())
}

fn docs(call: &mut Call, names: &[&[u8]]) -> Done {
    let rows = chosen(call, names);
    docs::write(&mut call.reply, &rows, docs::Detail::Brief);
    Ok(())
}
