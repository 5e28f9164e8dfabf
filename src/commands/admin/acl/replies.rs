//! The subcommands of `ACL` that a server and a sentinel answer alike. `args` is the whole command.

use std::io;
use std::path::Path;

use crate::commands::parse::parse_int;
use crate::commands::prelude::*;
use crate::control::Config;
use crate::control::acl::{Catalog, DEFAULT_NAME, Dialect, Request, Selector, User, Users};
use crate::control::config::Source;
use crate::engine::incidents::IncidentLog;
use crate::protocol::spec::Category;

const NO_FILE: CmdError = CmdError::Text(
    "ERR This Redis instance is not configured to use an ACL file. You may want to specify users \
     via the ACL SETUSER command and then issue a CONFIG REWRITE (assuming you have a Redis \
     configuration file set) in order to store users in the Redis configuration.",
);

/// The one argument that a subcommand may have.
fn optional<'a>(args: Args<'a>) -> CmdResult<Option<&'a [u8]>> {
    if args.len() > 3 { Err(CmdError::subcommand_syntax(args)) } else { Ok(args.get(2)) }
}

/// `ACL CAT [category]`
pub fn cat(reply: &mut Replies, catalog: &Catalog, args: Args) -> CmdResult {
    let Some(name) = optional(args)? else {
        reply.bulks(Category::ALL.iter().map(|category| category.name()));
        return Ok(());
    };
    let shown = &name[..name.len().min(128)];
    let category = Category::named(name)
        .ok_or_else(|| CmdError::joined(&[b"ERR Unknown category '", shown, b"'"]))?;
    let members = catalog.listings().iter().filter(|listing| listing.categories.has(category));
    reply.bulks(Vec::from_iter(members.map(|listing| listing.name)));
    Ok(())
}

/// `ACL GENPASS [bits]`
pub fn genpass(reply: &mut Replies, args: Args) -> CmdResult {
    let bits @ 1..=4096 = optional(args)?.map_or(Ok(256), parse_int)? else {
        return Err(CmdError::Text(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a \
             positive number up to 4096",
        ));
    };
    let mut digits = vec![0; (bits as usize).div_ceil(4)];
    getrandom::fill(&mut digits)
        .map_err(|error| CmdError::formatted(format!("ERR no randomness: {error}")))?;
    digits.iter_mut().for_each(|byte| *byte = b"0123456789abcdef"[usize::from(*byte % 16)]);
    reply.bulk(digits);
    Ok(())
}

/// `ACL USERS`
pub fn users(reply: &mut Replies, users: &Users) -> CmdResult {
    reply.bulks(users.names());
    Ok(())
}

/// `ACL LIST`
pub fn list(reply: &mut Replies, users: &Users) -> CmdResult {
    reply.bulks(users.iter().map(User::text));
    Ok(())
}

/// `ACL GETUSER username`
pub fn getuser(reply: &mut Replies, users: &Users, args: Args) -> CmdResult {
    let Some(user) = users.find(args.at(2)) else {
        reply.null();
        return Ok(());
    };
    reply.map(6);
    reply.field("flags").set(user.flags().len());
    user.flags().iter().for_each(|flag| reply.bulk(flag));
    reply.field("passwords").bulks(user.hashes.iter());
    write_rules(reply, &user.root);
    reply.field("selectors").array(user.selectors.len());
    for selector in &user.selectors {
        reply.map(3);
        write_rules(reply, selector);
    }
    Ok(())
}

fn write_rules(reply: &mut Replies, selector: &Selector) {
    for (name, words) in [
        ("commands", selector.command_words()),
        ("keys", selector.key_words()),
        ("channels", selector.channel_words()),
    ] {
        reply.field(name).bulk(words.join(&b' '));
    }
}

/// `ACL DELUSER username [username ...]`
pub fn deluser(reply: &mut Replies, users: &mut Users, args: Args) -> CmdResult {
    if args.slice(2..).any(|name| name == DEFAULT_NAME) {
        return Err(CmdError::Text("ERR The 'default' user cannot be removed"));
    }
    reply.count(args.slice(2..).filter(|name| users.remove(name)).count());
    Ok(())
}

pub fn user_named<'a>(users: &'a Users, name: &[u8]) -> CmdResult<&'a User> {
    users.find(name).ok_or_else(|| CmdError::joined(&[b"ERR User '", name, b"' not found"]))
}

/// The end of `ACL DRYRUN`.
pub fn dryrun(reply: &mut Replies, user: &User, request: Request) {
    match user.check(request) {
        Ok(()) => reply.ok(),
        Err(denial) => reply.bulk(user.explanation(denial, request)),
    }
}

/// `ACL LOG [count | RESET]`
pub fn log(reply: &mut Replies, log: &mut IncidentLog, args: Args, now: UnixMillis) -> CmdResult {
    match optional(args)? {
        Some(word) if word.eq_ignore_ascii_case(b"RESET") => {
            log.clear();
            reply.ok();
        }
        word => log.write(reply, word.map_or(Ok(10), parse_int)?.max(0) as usize, now),
    }
    Ok(())
}

/// The users that `ACL LOAD` puts in the place of `current`.
pub fn load(
    current: &Users,
    catalog: &'static Catalog,
    config: &Config,
    read: impl FnOnce(&Path) -> io::Result<Vec<u8>>,
) -> CmdResult<Users> {
    let path = config.aclfile.as_deref().ok_or(NO_FILE)?;
    let name = path.display().to_string();
    let text = read(path).map_err(|error| {
        CmdError::formatted(format!("ERR Error loading ACLs, opening file '{name}': {error}"))
    })?;
    let users = current.replaced_from(&Source { name, text }, Dialect::new(catalog, config));
    users.inspect(|users| users.warn_if_overriding(&config.requirepass)).map_err(|why| {
        CmdError::formatted(format!(
            "ERR {why} WARNING: ACL errors detected, no change to the previously active ACL rules \
             was performed"
        ))
    })
}

/// `ACL SAVE`
pub fn save(
    users: &Users,
    config: &Config,
    replace: impl FnOnce(&Path, &[u8]) -> io::Result<()>,
) -> CmdResult {
    let path = config.aclfile.as_deref().ok_or(NO_FILE)?;
    replace(path, &users.file()).map_err(|error| {
        log::warn!("ACL SAVE could not write {}: {error}", path.display());
        CmdError::Text(
            "ERR There was an error trying to save the ACLs. Please check the server logs for \
             more information",
        )
    })
}
