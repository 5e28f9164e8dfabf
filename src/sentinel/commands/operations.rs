//! The subcommands of `SENTINEL` that change its state.

use std::path::Path;
use std::sync::Arc;

use super::{
    ADMIN, Call, Done, Row, excerpt, keyword, parse_integer, text, too_complex, write_map,
};
use crate::base::Millis;
use crate::base::glob::Glob;
use crate::control::config::LogLevel;
use crate::resp::Replies;
use crate::sentinel::Sentinel;
use crate::sentinel::address::{Address, Lookup};
use crate::sentinel::clients::Wait;
use crate::sentinel::file::SavedGroup;
use crate::sentinel::gossip::is_id;
use crate::sentinel::group::{Group, MAX_GROUPS, Member, parse_name};
use crate::sentinel::local::{Crashes, Epoch, Local};
use crate::sentinel::settings::{GroupSettings, Options, Refused, number};
use crate::spec::Arity::{AtLeast, Exactly};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Row] = &[
    Row::new("sentinel|config", AtLeast(4), ADMIN, config).doc("GET pattern ... | SET name value ...", "Reads or changes the sentinel's own settings."),
    Row::new("sentinel|debug", AtLeast(2), ADMIN, debug).doc("[name milliseconds ...]", "Reads or changes the protocol's timers."),
    Row::new("sentinel|failover", Exactly(3), ADMIN, failover).doc("name", "Fails over now, without an election."),
    Row::new("sentinel|flushconfig", Exactly(2), ADMIN, |call, _| call.ok_once_saved()).doc("", "Saves the file."),
    Row::new("sentinel|is-master-down-by-addr", Exactly(6), ADMIN, is_master_down_by_addr)
        .doc("host port epoch <id | *>", "Gives this sentinel's view of a primary, and its vote."),
    Row::new("sentinel|monitor", Exactly(6), ADMIN, monitor).doc("name host port quorum", "Starts watching a primary."),
    Row::new("sentinel|remove", Exactly(3), ADMIN, remove).doc("name", "Stops watching a primary."),
    Row::new("sentinel|reset", Exactly(3), ADMIN, reset).doc("pattern", "Forgets the replicas and sentinels of primaries."),
    Row::new("sentinel|set", AtLeast(5), ADMIN, set).doc("name option value ...", "Changes the settings for a primary."),
    Row::new("sentinel|simulate-failure", AtLeast(3), ADMIN, simulate_failure)
        .doc("[CRASH-AFTER-ELECTION] [CRASH-AFTER-PROMOTION] [HELP]", "Makes the sentinel exit during its next failover."),
];

fn is_master_down_by_addr(call: &mut Call, args: &[&[u8]]) -> Done {
    let (port, epoch, candidate) =
        (parse_integer(args[1])?, parse_integer(args[2])?, text(args[3]));
    let Sentinel { groups, local, stirred, .. } = call.sentinel;
    let mut address = port.try_into().ok().and_then(|port| Address::new(&text(args[0]), port));
    address.iter_mut().for_each(|address| _ = local.resolve(address));
    let group =
        address.and_then(|at| groups.values_mut().find(|it| it.primary.address().is_same(&at)));
    let Some(group) = group else {
        write_opinion(&mut call.reply, false, None, 0);
        return Ok(());
    };
    if !local.is_tilted() {
        group.judge(local);
        stirred.insert(Arc::clone(&group.name));
    }
    let is_down = !local.is_tilted() && group.primary.contact.is_down();
    if !is_id(&candidate) {
        write_opinion(&mut call.reply, is_down, None, 0);
        return Ok(());
    }
    group.consider(&candidate, epoch, local);
    write_opinion(&mut call.reply, is_down, group.vote.leader.as_deref(), group.vote.epoch);
    if !group.vote.is_durable {
        write_opinion(call.if_unsaved.insert(Replies::default()), is_down, None, 0);
    }
    Ok(())
}

fn write_opinion(reply: &mut Replies, is_down: bool, leader: Option<&str>, epoch: Epoch) {
    reply.array(3);
    reply.flag(is_down);
    reply.bulk(leader.unwrap_or("*"));
    reply.integer(epoch);
}

fn failover(call: &mut Call, args: &[&[u8]]) -> Done {
    let (group, local, _) = call.group(args[0])?;
    if group.failover.is_some() {
        return Err("INPROG Failover already in progress".into());
    } else if group.best_replica(local).is_none() {
        return Err("NOGOODSLAVE No suitable replica to promote".into());
    }
    log::info!("Executing user requested FAILOVER of '{}'", group.name);
    group.stand(true, local);
    let name = Arc::clone(&group.name);
    call.sentinel.stirred.insert(name);
    call.ok_once_saved()
}

fn monitor(call: &mut Call, args: &[&[u8]]) -> Done {
    const BAD_HOST: &str = "ERR Invalid IP address or hostname specified";
    let quorum = parse_integer(args[3]).ok().filter(|quorum| *quorum <= i32::MAX.into());
    let quorum = quorum.ok_or("ERR Invalid quorum")?;
    let port = parse_integer(args[2]).map_err(|_| "ERR Invalid port")?;
    if quorum < 1 {
        return Err("ERR Quorum must be 1 or greater.".into());
    }
    let port =
        u16::try_from(port).ok().filter(|port| *port != 0).ok_or("ERR Invalid port number.")?;
    let mut address = Address::new(&text(args[1]), port).ok_or(BAD_HOST)?;
    let name =
        parse_name(args[0]).ok_or("ERR A name has 1 to 512 bytes, and no spaces or commas")?;
    let Sentinel { groups, local, stirred, .. } = call.sentinel;
    match local.resolve(&mut address) {
        Lookup::Failed => return Err(BAD_HOST.into()),
        Lookup::Pending => {
            call.client.wait = Some(Wait::Lookup);
            return Ok(());
        }
        _ if groups.contains_key(name) => return Err("ERR Duplicate master name.".into()),
        _ if groups.len() >= MAX_GROUPS => {
            return Err(format!("ERR A sentinel watches at most {MAX_GROUPS} primaries"));
        }
        Lookup::Found => {}
    }
    let saved = SavedGroup::new(address, GroupSettings::new(quorum as u32, &local.timings));
    // The name may have been removed, along with the record of its votes.
    let group = Group::new(name.into(), SavedGroup { vote_epoch: local.epoch, ..saved }, local);
    stirred.insert(Arc::clone(&group.name));
    groups.insert(Arc::clone(&group.name), group);
    call.ok_once_saved()
}

fn remove(call: &mut Call, args: &[&[u8]]) -> Done {
    let (group, local, _) = call.group(args[0])?;
    group.warn("-monitor", Member::Primary, local);
    group.disconnect(local);
    call.sentinel.groups.remove(&*text(args[0]));
    call.ok_once_saved()
}

fn reset(call: &mut Call, args: &[&[u8]]) -> Done {
    let glob = Glob::new(args[0]).map_err(too_complex)?;
    let Sentinel { groups, local, .. } = call.sentinel;
    let matching = groups.values_mut().filter(|group| glob.matches(group.name.as_bytes()));
    call.reply.count(matching.map(|group| group.reset(local)).count());
    Ok(())
}

/// Applies all the options or none.
fn set(call: &mut Call, args: &[&[u8]]) -> Done {
    let mut settings = call.group(args[0])?.0.settings.clone();
    let (mut rest, mut changes) = (&args[1..], Vec::new());
    while let [word, after @ ..] = rest {
        let (option, word) = (keyword(word), excerpt(word));
        let unknown =
            || format!("ERR Unknown option or number of arguments for SENTINEL SET '{word}'");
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
                format!("ERR Invalid argument '{}' for SENTINEL SET '{word}'", excerpt(value))
            }
        })?;
        let shown = if option == "auth-pass" { b"******".into() } else { values.join(&b' ') };
        changes.push(format!("{word} {}", text(&shown)));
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
    if sentinel.local.options.deny_scripts_reconfig {
        return Err(
            "ERR Reconfiguration of scripts path is denied for security reasons. Check the \
                    deny-scripts-reconfig configuration directive in your Sentinel configuration"
                .into(),
        );
    } else if !path.is_empty() && !sentinel.surroundings.is_executable(Path::new(path)) {
        let kind =
            if option == "notification-script" { "Notification" } else { "Client reconfiguration" };
        return Err(format!("ERR {kind} script seems non existing or non executable"));
    }
    Ok(())
}

fn config(call: &mut Call, args: &[&[u8]]) -> Done {
    match (&*keyword(args[0]), &args[1..]) {
        ("get", patterns) => config_get(call, patterns),
        ("set", changes @ [_, _, ..]) => config_set(call, changes),
        _ => {
            Err("ERR Only SENTINEL CONFIG GET <param> [<param> <param> ...] / SET <param> <value> \
                  [<param> <value> ...] are supported."
                .into())
        }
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
        let glob = Glob::ignoring_case(pattern).map_err(too_complex)?;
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
        let (name, word) = (keyword(change[0]), excerpt(change[0]));
        if !known.iter().any(|(known, _)| *known == name) {
            return Err(format!("ERR Invalid argument '{word}' to SENTINEL CONFIG SET"));
        } else if seen.contains(&name) {
            return Err(format!("ERR Duplicate argument '{word}' to SENTINEL CONFIG SET"));
        }
        let value = change.get(1).ok_or_else(|| format!("ERR Missing argument '{word}' value"))?;
        let invalid =
            || format!("ERR Invalid value '{}' to SENTINEL CONFIG SET '{word}'", excerpt(value));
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
            return Err(format!(
                "ERR Unknown option or number of arguments for SENTINEL DEBUG '{word}'"
            ));
        };
        let invalid =
            |_| format!("ERR Invalid argument '{}' for SENTINEL DEBUG '{word}'", excerpt(value));
        **span = Millis(number(value, 1, "milliseconds").map_err(invalid)?);
    }
    call.sentinel.local.timings = timings;
    call.ok()
}

fn simulate_failure(call: &mut Call, args: &[&[u8]]) -> Done {
    let mut crashes = Crashes::default();
    for word in args {
        match &*keyword(word) {
            "crash-after-election" => crashes.after_election = true,
            "crash-after-promotion" => crashes.after_promotion = true,
            "help" => return call.bulks(["crash-after-election", "crash-after-promotion"]),
            _ => return Err("ERR Unknown failure simulation specified".into()),
        }
    }
    call.sentinel.local.crashes = crashes;
    call.ok()
}
