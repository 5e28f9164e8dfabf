//! The subcommands of `SENTINEL` that read and change settings.

use std::path::Path;

use super::{Call, Commands, Done, excerpt, lowercase, text, write_map};
use crate::base::Millis;
use crate::base::glob::Glob;
use crate::base::privacy::UserData;
use crate::commands::prelude::*;
use crate::control::config::LogLevel;
use crate::sentinel::Sentinel;
use crate::sentinel::local::Local;
use crate::sentinel::settings::{GroupSettings, Options, Refused, number};

#[rustfmt::skip]
pub(super) const COMMANDS: Commands = &[
    Command::sentinel("sentinel|config", AtLeast(4), &[Admin], config).usage("GET pattern ... | SET name value ...", "Reads or changes the sentinel's own settings."),
    Command::sentinel("sentinel|debug", AtLeast(2), &[Admin], debug).usage("[name milliseconds ...]", "Reads or changes the protocol's timers."),
    Command::sentinel("sentinel|set", AtLeast(5), &[Admin], set).usage("name option value ...", "Changes the settings for a primary."),
];

/// Applies all the options or none.
fn set(call: &mut Call, args: &[&[u8]]) -> Done {
    let mut settings = call.group(args[0])?.0.settings.clone();
    let (mut rest, mut changes) = (&args[1..], Vec::new());
    while let [word, after @ ..] = rest {
        let (option, word) = (lowercase(word), excerpt(word));
        let unknown =
            || refusal!("ERR Unknown option or number of arguments for SENTINEL SET '{word}'");
        let values;
        (values, rest) =
            after.split_at_checked(GroupSettings::value_count(&option)).ok_or_else(unknown)?;
        if GroupSettings::is_script(&option) {
            check_script(call.sentinel, &option, &text(values[0]))?;
        }
        settings.set(&option, values).map_err(|refused| match refused {
            Refused::UnknownName => unknown(),
            Refused::Value(_) => {
                let value = values.iter().find(|value| value.is_empty()).unwrap_or(&values[0]);
                refusal!("ERR Invalid argument '{}' for SENTINEL SET '{word}'", excerpt(value))
            }
        })?;
        let shown = if option == "auth-pass" { b"******".into() } else { values.join(&b' ') };
        changes.push(match option == "auth-user" {
            true => format!("{word} {}", UserData(text(&shown))),
            false => format!("{word} {}", text(&shown)),
        });
    }
    let (group, local, _) = call.group(args[0])?;
    if settings.credentials != group.settings.credentials {
        group.nodes().for_each(|node| node.disconnect(local));
    }
    group.settings = settings;
    changes.iter().for_each(|change| group.warn_with("+set", change, local));
    call.ok_once_saved()
}

fn check_script(sentinel: &Sentinel, option: &str, path: &str) -> Done {
    if !sentinel.local.options.allows_scripts_reconfig {
        return Err(CmdError::Text(
            "ERR Reconfiguration of scripts path is denied for security reasons. Check the \
             deny-scripts-reconfig configuration directive in your Sentinel configuration",
        ));
    } else if !path.is_empty() && !sentinel.environment.is_executable(Path::new(path)) {
        let kind =
            if option == "notification-script" { "Notification" } else { "Client reconfiguration" };
        return Err(refusal!("ERR {kind} script seems non existing or non executable"));
    }
    Ok(())
}

fn config(call: &mut Call, args: &[&[u8]]) -> Done {
    match (&*keyword(args[0]), &args[1..]) {
        (b"GET", patterns) => config_get(call, patterns),
        (b"SET", changes @ [_, _, ..]) => config_set(call, changes),
        _ => Err(CmdError::Text(
            "ERR Only SENTINEL CONFIG GET <param> [<param> <param> ...] / SET <param> <value> \
             [<param> <value> ...] are supported.",
        )),
    }
}

fn config_values(sentinel: &Sentinel) -> Vec<(&'static str, Vec<u8>)> {
    let mut values = Vec::from(sentinel.local.options.values());
    values.retain(|(name, _)| *name != Options::DENY_SCRIPTS_RECONFIG);
    values.push(("loglevel", sentinel.local.config.loglevel.name().into()));
    values
}

fn config_get(call: &mut Call, patterns: &[&[u8]]) -> Done {
    let (mut left, mut found) = (config_values(call.sentinel), Vec::new());
    for pattern in patterns {
        let glob = Glob::ignoring_case(pattern)?;
        found.extend(left.extract_if(.., |(name, _)| glob.matches(name.as_bytes())));
    }
    write_map(&mut call.reply, &found);
    Ok(())
}

fn config_set(call: &mut Call, changes: &[&[u8]]) -> Done {
    let known = config_values(call.sentinel);
    let Sentinel { local, groups, .. } = call.sentinel;
    let (mut options, mut level, mut seen) =
        (local.options.clone(), local.config.loglevel, Vec::new());
    for change in changes.chunks(2) {
        let (name, word) = (lowercase(change[0]), excerpt(change[0]));
        if !known.iter().any(|(known, _)| *known == name) {
            return Err(refusal!("ERR Invalid argument '{word}' to SENTINEL CONFIG SET"));
        } else if seen.contains(&name) {
            return Err(refusal!("ERR Duplicate argument '{word}' to SENTINEL CONFIG SET"));
        }
        let value = change.get(1).ok_or_else(|| refusal!("ERR Missing argument '{word}' value"))?;
        let invalid =
            || refusal!("ERR Invalid value '{}' to SENTINEL CONFIG SET '{word}'", excerpt(value));
        match &*name {
            "loglevel" => level = parse_level(local, value).ok_or_else(invalid)?,
            _ => options.set(&name, value).map_err(|_| invalid())?,
        }
        seen.push(name);
    }
    if options.credentials != local.options.credentials {
        let peers = groups.values_mut().flat_map(|group| &mut group.peers);
        peers.for_each(|peer| peer.contact.link.close(local));
    }
    (local.options, local.config.loglevel) = (options, level);
    log::set_max_level(level.into());
    call.ok_once_saved()
}

fn parse_level(local: &Local, word: &[u8]) -> Option<LogLevel> {
    let (config, _) = local.config.with([(&b"loglevel"[..], word)], false).ok()?;
    Some(config.loglevel)
}

fn debug(call: &mut Call, args: &[&[u8]]) -> Done {
    let mut timings = call.sentinel.local.timings.clone();
    let mut timers = timings.by_name();
    if args.is_empty() {
        let fields = timers.iter().map(|(name, span)| (*name, span.0.to_string()));
        write_map(&mut call.reply, &Vec::from_iter(fields));
        return Ok(());
    }
    for change in args.chunks(2) {
        let word = excerpt(change[0]);
        let timer = timers.iter_mut().find(|(name, _)| name.eq_ignore_ascii_case(&word));
        let (Some((_, span)), Some(value)) = (timer, change.get(1)) else {
            return Err(refusal!(
                "ERR Unknown option or number of arguments for SENTINEL DEBUG '{word}'"
            ));
        };
        let invalid =
            |_| refusal!("ERR Invalid argument '{}' for SENTINEL DEBUG '{word}'", excerpt(value));
        **span = Millis(number(value, 1, "milliseconds").map_err(invalid)?);
    }
    call.sentinel.local.timings = timings;
    call.ok()
}
