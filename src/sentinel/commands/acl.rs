//! `ACL`. A change is saved to the file at once.

use super::{
    Call, Done, HARMLESS, PLAIN, RESTRICTED, Row, excerpt, introspection, keyword, rows, text,
};
use crate::sentinel::Sentinel;
use crate::sentinel::clients::Client;
use crate::sentinel::users::DEFAULT;
use crate::spec::Arity::{AtLeast, Exactly};
use crate::spec::Category;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Row] = &[
    Row::container("acl", &[]).doc("", "Inspects and manages users."),
    Row::new("acl|cat", AtLeast(2), PLAIN, cat).doc("[category]", "Names the categories, or the commands in one."),
    Row::new("acl|deluser", AtLeast(3), RESTRICTED, deluser).doc("username ...", "Removes users, and closes their connections."),
    Row::new("acl|dryrun", AtLeast(4), RESTRICTED, dryrun).doc("username command [argument ...]", "Says whether a user may run a command."),
    Row::new("acl|getuser", Exactly(3), RESTRICTED, getuser).doc("username", "Gives a user's rules."),
    Row::new("acl|list", Exactly(2), RESTRICTED, list).doc("", "Gives every user as a line of the file."),
    Row::new("acl|setuser", AtLeast(3), RESTRICTED, setuser).doc("username [rule ...]", "Makes or changes a user."),
    Row::new("acl|users", Exactly(2), RESTRICTED, users).doc("", "Names the users."),
    Row::new("acl|whoami", Exactly(2), PLAIN, whoami).doc("", "Names the connection's user."),
    Row::new("acl|help", Exactly(2), HARMLESS, introspection::help).doc("", "Lists the subcommands."),
];

pub(super) fn denial(user: &str, row: &Row) -> String {
    format!("User {user} has no permissions to run the '{}' command", row.name)
}

fn cat(call: &mut Call, args: &[&[u8]]) -> Done {
    let Some(name) = args.first() else {
        return call.bulks(Category::ALL.iter().map(|category| category.name()));
    };
    let category = Category::ALL.iter().find(|category| category.name() == keyword(name));
    let category = category.ok_or_else(|| format!("ERR Unknown category '{}'", excerpt(name)))?;
    call.bulks(rows().filter(|row| row.categories().has(*category)).map(|row| row.name))
}

fn whoami(call: &mut Call, _: &[&[u8]]) -> Done {
    call.reply.bulk_or_null(call.client.user.as_ref());
    Ok(())
}

fn users(call: &mut Call, _: &[&[u8]]) -> Done {
    call.bulks(Vec::from_iter(call.sentinel.users.by_name.keys().cloned()))
}

fn list(call: &mut Call, _: &[&[u8]]) -> Done {
    let users = call.sentinel.users.by_name.iter();
    call.bulks(Vec::from_iter(users.map(|(name, user)| user.line(name).join(" "))))
}

fn getuser(call: &mut Call, args: &[&[u8]]) -> Done {
    let Some(user) = call.sentinel.users.by_name.get(&*text(args[0])) else {
        call.reply.null();
        return Ok(());
    };
    let reply = &mut call.reply;
    reply.map(6);
    reply.bulk("flags");
    reply.set(user.flags().len());
    user.flags().iter().for_each(|flag| reply.bulk(flag));
    reply.bulk("passwords");
    reply.array(user.hashes.len());
    user.hashes.iter().for_each(|hash| reply.bulk(hash));
    let [commands, channels] = [user.command_rules(), user.channel_rules()];
    for (name, rules) in [("commands", &commands), ("keys", &user.keys), ("channels", &channels)] {
        reply.bulk(name);
        reply.bulk(rules.join(" "));
    }
    reply.bulk("selectors");
    reply.array(0);
    Ok(())
}

fn dryrun(call: &mut Call, args: &[&[u8]]) -> Done {
    let (name, request) = (text(args[0]), &args[1..]);
    let user = call.sentinel.users.by_name.get(&*name);
    let user = user.ok_or_else(|| format!("ERR User '{}' not found", excerpt(args[0])))?;
    let (row, arguments) = call.sentinel.clients.names.find(request)?;
    let forbidden = match row.name {
        "subscribe" => arguments.iter().find(|channel| !user.may_use_channel(channel)),
        "publish" => arguments.first().filter(|channel| !user.may_use_channel(channel)),
        "psubscribe" => arguments.iter().find(|pattern| !user.may_use_pattern(pattern)),
        _ => None,
    };
    match forbidden.map(|channel| excerpt(channel)) {
        _ if !user.may_run(row) => call.reply.bulk(denial(&name, row)),
        Some(channel) => {
            call.reply
                .bulk(format!("User {name} has no permissions to access the '{channel}' channel"));
        }
        None => call.reply.ok(),
    }
    Ok(())
}

fn setuser(call: &mut Call, args: &[&[u8]]) -> Done {
    let rules = &args[1..];
    call.sentinel.users.change(args[0], rules).map_err(|(index, reason)| match index {
        Some(index) => {
            format!("ERR Error in ACL SETUSER modifier '{}': {reason}", excerpt(rules[index]))
        }
        None => format!("ERR {reason}"),
    })?;
    enforce(call);
    call.ok_once_saved()
}

fn deluser(call: &mut Call, names: &[&[u8]]) -> Done {
    if names.contains(&DEFAULT.as_bytes()) {
        return Err("ERR The 'default' user cannot be removed".into());
    }
    let users = &mut call.sentinel.users.by_name;
    call.reply.count(names.iter().filter_map(|name| users.remove(&*text(name))).count());
    call.sentinel.local.must_save = true;
    enforce(call);
    Ok(())
}

/// Closes the connections whose user is gone, or may no longer hear what they subscribe to.
fn enforce(call: &mut Call) {
    let Sentinel { users, clients, local, .. } = call.sentinel;
    let is_barred = |client: &Client| {
        client.user.as_ref().is_some_and(|name| {
            users.by_name.get(name).is_none_or(|user| {
                client.channels.iter().any(|channel| !user.may_use_channel(channel))
                    || client.patterns.keys().any(|pattern| !user.may_use_pattern(pattern))
            })
        })
    };
    call.client.is_closing = is_barred(call.client);
    clients.close_if(local, |client, _| is_barred(client));
}
