//! `COMMAND`, and the `HELP` of every command that has subcommands.

use super::{Call, Done, HARMLESS, Row, SYNTAX, keyword, row_named, rows, too_complex, write_map};
use crate::base::glob::Glob;
use crate::protocol::resp::Replies;
use crate::protocol::spec::Arity::{AtLeast, Exactly};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Row] = &[
    Row::new("command", AtLeast(1), HARMLESS, info).doc("", "Describes every command."),
    Row::new("command|count", Exactly(2), HARMLESS, count).doc("", "Counts the commands."),
    Row::new("command|docs", AtLeast(2), HARMLESS, docs).doc("[name ...]", "Says what commands do."),
    Row::new("command|getkeys", AtLeast(3), HARMLESS, keys).doc("command [argument ...]", "Fails: no command here has keys."),
    Row::new("command|getkeysandflags", AtLeast(3), HARMLESS, keys).doc("command [argument ...]", "Fails: no command here has keys."),
    Row::new("command|info", AtLeast(2), HARMLESS, info).doc("[name ...]", "Gives the arity, flags and categories of commands."),
    Row::new("command|list", AtLeast(2), HARMLESS, list)
        .doc("[FILTERBY <MODULE name | ACLCAT category | PATTERN pattern>]", "Names the commands."),
    Row::new("command|help", Exactly(2), HARMLESS, help).doc("", "Lists the subcommands."),
];

pub(super) fn help(call: &mut Call, _: &[&[u8]]) -> Done {
    let command = call.client.last_command.trim_end_matches("|help");
    let subcommands = rows().filter(|row| row.parent() == Some(command));
    call.reply.array(1 + 2 * subcommands.clone().count());
    let title = command.to_ascii_uppercase();
    call.reply.status(format!("{title} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"));
    for row in subcommands {
        let name = row.name[command.len() + 1..].to_ascii_uppercase();
        call.reply.status(format!("{name} {}", row.syntax).trim_end());
        call.reply.status(format!("    {}", row.summary));
    }
    Ok(())
}

/// The commands named, or else all.
fn chosen(call: &Call, names: &[&[u8]]) -> Vec<Option<&'static Row>> {
    match names {
        [] => call.sentinel.clients.names.0.values().copied().map(Some).collect(),
        _ => names.iter().map(|name| row_named(&keyword(name))).collect(),
    }
}

fn count(call: &mut Call, _: &[&[u8]]) -> Done {
    call.reply.count(call.sentinel.clients.names.0.len());
    Ok(())
}

fn keys(call: &mut Call, request: &[&[u8]]) -> Done {
    call.sentinel.clients.names.find(request).map_err(|_| "ERR Invalid command specified")?;
    Err("ERR The command has no key arguments".into())
}

fn list(call: &mut Call, args: &[&[u8]]) -> Done {
    let mut listed: Vec<_> = rows().collect();
    let words: Vec<_> = args.iter().map(|word| keyword(word)).collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => {}
        ["filterby", "module", _] => listed.clear(),
        ["filterby", "aclcat", name] => {
            listed.retain(|row| row.categories().iter().any(|category| category.name() == name));
        }
        ["filterby", "pattern", pattern] => {
            let glob = Glob::new(pattern.as_bytes()).map_err(too_complex)?;
            listed.retain(|row| glob.matches(row.name.as_bytes()));
        }
        _ => return Err(SYNTAX.into()),
    }
    call.bulks(listed.iter().map(|row| row.name))
}

fn info(call: &mut Call, names: &[&[u8]]) -> Done {
    let rows = chosen(call, names);
    call.reply.array(rows.len());
    for row in rows {
        match row {
            Some(row) => write_info(&mut call.reply, row),
            None => call.reply.null(),
        }
    }
    Ok(())
}

fn write_info(reply: &mut Replies, row: &Row) {
    reply.array(10);
    reply.bulk(row.name);
    reply.integer(row.arity.signed());
    reply.set(row.flags.iter().count());
    row.flags.iter().for_each(|flag| reply.status(flag.name()));
    // The first key, the last, and the step between them.
    (0..3).for_each(|_| reply.count(0));
    reply.set(row.categories().iter().count());
    row.categories().iter().for_each(|category| reply.status(format!("@{}", category.name())));
    // Tips and key specifications.
    (0..2).for_each(|_| reply.set(0));
    match row.subcommands().count() {
        0 => reply.set(0),
        count => reply.array(count),
    }
    row.subcommands().for_each(|subcommand| write_info(reply, subcommand));
}

fn docs(call: &mut Call, names: &[&[u8]]) -> Done {
    let rows: Vec<_> = chosen(call, names).into_iter().flatten().collect();
    write_docs(&mut call.reply, &rows);
    Ok(())
}

fn write_docs(reply: &mut Replies, rows: &[&Row]) {
    reply.map(rows.len());
    for row in rows {
        let group = match row.parent().unwrap_or(row.name) {
            "sentinel" => "sentinel",
            "auth" | "client" | "hello" | "ping" | "quit" => "connection",
            name if name.contains("subscribe") || name == "publish" => "pubsub",
            _ => "server",
        };
        let fields = [("summary", row.summary), ("group", group)];
        let subcommands: Vec<_> = row.subcommands().collect();
        reply.bulk(row.name);
        if subcommands.is_empty() {
            write_map(reply, &fields);
        } else {
            reply.map(fields.len() + 1);
            let words = fields.into_iter().flat_map(<[_; 2]>::from).chain(["subcommands"]);
            words.for_each(|word| reply.bulk(word));
            write_docs(reply, &subcommands);
        }
    }
}
