//! `COMMAND`: the command table, as clients see it.

pub mod docs;
pub mod info;
mod syntax;

use crate::base::glob::Glob;
use crate::commands::prelude::*;
use crate::protocol::BuiltInModule;
use crate::protocol::spec::{FlagSet, KeyFlag};

pub const CONNECTION: &[Category] = &[Category::Connection];
pub const INVALID_COMMAND: CmdError = CmdError::Text("ERR Invalid command specified");
pub const NO_KEYS: CmdError = CmdError::Text("ERR The command has no key arguments");

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::server("command", AtLeast(1), &[Loading, Stale], info).categories(CONNECTION).tips(UNORDERED)
        .doc("2.8.13", "", "Gives the arity, flags and keys of every command.")
        .subcommands(&[
            Command::server("count", Exactly(2), &[Loading, Stale], count).categories(CONNECTION)
                .doc("2.8.13", "", "Counts the commands."),
            Command::server("list", AtLeast(2), &[Loading, Stale], list).categories(CONNECTION).tips(UNORDERED)
                .doc("7.0.0", "[FILTERBY <MODULE module | ACLCAT category | PATTERN pattern>]", "Names the commands and subcommands."),
            Command::server("info", AtLeast(2), &[Loading, Stale], info).categories(CONNECTION).tips(UNORDERED)
                .doc("2.8.13", "[name [name ...]]", "Gives the arity, flags and keys of the named commands, or of all."),
            Command::server("docs", AtLeast(2), &[Loading, Stale], docs).categories(CONNECTION).tips(UNORDERED)
                .doc("7.0.0", "[name [name ...]]", "Gives the summary and arguments of the named commands, or of all."),
            Command::server("getkeys", AtLeast(3), &[Loading, Stale], getkeys).categories(CONNECTION)
                .doc("2.8.13", "command [arg [arg ...]]", "Picks out the keys among a command's arguments."),
            Command::server("getkeysandflags", AtLeast(3), &[Loading, Stale], getkeysandflags).categories(CONNECTION)
                .doc("7.0.0", "command [arg [arg ...]]", "Picks out a command's keys, and says what it does with each."),
            Command::help("5.0.0").categories(CONNECTION),
        ]),
];

fn count(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    ctx.reply.count(ctx.server.names.iter().len());
    Ok(Outcome::Done)
}

fn list(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let rows = ctx.server.names.iter().flat_map(Row::with_subcommands).collect();
    write_list(ctx.reply, rows, args, |pattern| Ok(Glob::ignoring_case(pattern).ok()))?;
    Ok(Outcome::Done)
}

/// `COMMAND LIST`. A pattern for which `compile` gives no glob matches nothing.
pub fn write_list<H>(
    reply: &mut Replies,
    mut rows: Vec<&Row<H>>,
    args: Args,
    compile: fn(&[u8]) -> CmdResult<Option<Glob>>,
) -> CmdResult {
    if args.len() > 2 {
        if args.len() != 5 || !args[2].eq_ignore_ascii_case(b"FILTERBY") {
            return Err(CmdError::Syntax);
        }
        match &*keyword(args.at(3)) {
            b"ACLCAT" if let Some(category) = Category::named(args.at(4)) => {
                rows.retain(|row| row.categories.has(category));
            }
            b"PATTERN" if let Some(glob) = compile(args.at(4))? => {
                rows.retain(|row| glob.matches(row.full_name.as_bytes()));
            }
            b"MODULE" if let Some(module) = BuiltInModule::named(args.at(4)) => {
                rows.retain(|row| row.group == module.group);
            }
            b"ACLCAT" | b"PATTERN" | b"MODULE" => rows.clear(),
            _ => return Err(CmdError::Syntax),
        }
    }
    reply.bulks(rows.iter().map(|row| &row.full_name));
    Ok(())
}

fn info(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let rows = named_rows(ctx, args.slice(2..));
    info::write(ctx.reply, &rows);
    Ok(Outcome::Done)
}

fn docs(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let rows = named_rows(ctx, args.slice(2..));
    docs::write(ctx.reply, &rows, docs::Detail::Full);
    Ok(Outcome::Done)
}

/// The row of each name, such as `get` or `client|list`, or every row if there are no names.
fn named_rows(ctx: &ServerCtx, names: Args) -> Vec<Option<&'static Row>> {
    let table = &ctx.server.names;
    if names.is_empty() {
        return table.iter().map(Some).collect();
    }
    names.map(|name| table.find_full(name)).collect()
}

fn getkeys(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let keys = keys_of(ctx, args.slice(2..))?;
    ctx.reply.bulks(keys.iter().map(|(key, _)| key));
    Ok(Outcome::Done)
}

fn getkeysandflags(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let keys = keys_of(ctx, args.slice(2..))?;
    ctx.reply.array(keys.len());
    for (key, flags) in keys {
        ctx.reply.array(2);
        ctx.reply.bulk(key);
        info::write_statuses(ctx.reply, flags.iter().map(KeyFlag::name));
    }
    Ok(Outcome::Done)
}

type FlaggedKey<'a> = (&'a [u8], FlagSet<KeyFlag>);

fn keys_of<'a>(ctx: &ServerCtx, command: Args<'a>) -> CmdResult<Vec<FlaggedKey<'a>>> {
    let row = ctx.server.names.resolve(command).or(Err(INVALID_COMMAND))?;
    if row.keys.iter().all(|spec| spec.flags.has(NotKey)) {
        return Err(NO_KEYS);
    }
    if !row.arity.allows(command.len()) {
        return Err(CmdError::Text("ERR Invalid number of arguments specified for command"));
    }
    let mut keys = Vec::new();
    if row.find_keys(command, |index, flags| keys.push((command.at(index), flags))).is_err() {
        keys.clear();
    }
    if keys.is_empty() && !row.flags.has(NoMandatoryKeys) {
        return Err(CmdError::Text("ERR Invalid arguments specified for command"));
    }
    Ok(keys)
}
