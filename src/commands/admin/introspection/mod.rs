//! `COMMAND`: the command table, as clients see it.

mod docs;
mod info;
mod syntax;

use crate::base::glob::Glob;
use crate::commands::prelude::*;
use crate::engine::context::Row;
use crate::protocol::spec::{FlagSet, KeyFlag};

const CONNECTION: &[Category] = &[Category::Connection];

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

fn count(ctx: &mut ServerCtx, _: Args) -> Result<Outcome, CmdError> {
    ctx.reply.count(ctx.server.names.iter().len());
    Ok(Outcome::Done)
}

fn list(ctx: &mut ServerCtx, args: Args) -> Result<Outcome, CmdError> {
    let mut rows: Vec<_> = ctx.server.names.iter().flat_map(Row::with_subcommands).collect();
    if args.len() > 2 {
        if args.len() != 5 || !args[2].eq_ignore_ascii_case(b"FILTERBY") {
            return Err(CmdError::Syntax);
        }
        let wanted = args.at(4);
        match &*keyword(args.at(3)) {
            b"MODULE" => rows.clear(),
            b"ACLCAT" => rows.retain(|row| {
                row.categories.iter().any(|it| wanted.eq_ignore_ascii_case(it.name().as_bytes()))
            }),
            b"PATTERN" => {
                let glob = Glob::ignoring_case(wanted);
                rows.retain(|row| {
                    glob.as_ref().is_ok_and(|it| it.matches(row.full_name.as_bytes()))
                });
            }
            _ => return Err(CmdError::Syntax),
        }
    }
    ctx.reply.array(rows.len());
    rows.iter().for_each(|row| ctx.reply.bulk(&row.full_name));
    Ok(Outcome::Done)
}

fn info(ctx: &mut ServerCtx, args: Args) -> Result<Outcome, CmdError> {
    let rows = named_rows(ctx, args.slice(2..));
    ctx.reply.array(rows.len());
    for row in rows {
        match row {
            _ if ctx.reply.is_over_limit() => break,
            Some(row) => info::write(ctx.reply, row),
            None => ctx.reply.null(),
        }
    }
    Ok(Outcome::Done)
}

fn docs(ctx: &mut ServerCtx, args: Args) -> Result<Outcome, CmdError> {
    let rows: Vec<_> = named_rows(ctx, args.slice(2..)).into_iter().flatten().collect();
    docs::write(ctx.reply, rows.into_iter());
    Ok(Outcome::Done)
}

/// The row of each name, such as `get` or `client|list`, or every row if there are no names.
fn named_rows(ctx: &ServerCtx, names: Args) -> Vec<Option<&'static Row>> {
    let table = &ctx.server.names;
    if names.is_empty() {
        return table.iter().map(Some).collect();
    }
    let find = |name: &[u8]| match memchr::memchr(b'|', name) {
        Some(bar) => table.find(&name[..bar])?.subcommand(&name[bar + 1..]),
        None => table.find(name),
    };
    names.map(find).collect()
}

fn getkeys(ctx: &mut ServerCtx, args: Args) -> Result<Outcome, CmdError> {
    let keys = keys_of(ctx, args.slice(2..))?;
    ctx.reply.array(keys.len());
    keys.iter().for_each(|(key, _)| ctx.reply.bulk(key));
    Ok(Outcome::Done)
}

fn getkeysandflags(ctx: &mut ServerCtx, args: Args) -> Result<Outcome, CmdError> {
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

fn keys_of<'a>(ctx: &ServerCtx, command: Args<'a>) -> Result<Vec<FlaggedKey<'a>>, CmdError> {
    let row = ctx.server.names.resolve(command);
    let row = row.map_err(|_| CmdError::Text("ERR Invalid command specified"))?;
    if row.keys.iter().all(|spec| spec.flags.has(NotKey)) {
        return Err(CmdError::Text("ERR The command has no key arguments"));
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
