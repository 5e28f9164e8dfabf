//! The subcommands of `SENTINEL` that vote, fail over, and change what it watches.

use std::sync::Arc;

use super::{Call, Commands, Done, text};
use crate::base::glob::Glob;
use crate::commands::prelude::*;
use crate::protocol::resp::Replies;
use crate::sentinel::Sentinel;
use crate::sentinel::address::{Address, Lookup};
use crate::sentinel::clients::Wait;
use crate::sentinel::gossip::is_id;
use crate::sentinel::group::{Group, MAX_GROUPS, Member, SavedGroup, parse_name};
use crate::sentinel::local::{Crashes, Epoch};
use crate::sentinel::settings::GroupSettings;

#[rustfmt::skip]
pub(super) const COMMANDS: Commands = &[
    Command::sentinel("sentinel|failover", Exactly(3), &[Admin], failover).usage("name", "Fails over now, without an election."),
    Command::sentinel("sentinel|flushconfig", Exactly(2), &[Admin], |call, _| call.ok_once_saved()).usage("", "Saves the file."),
    Command::sentinel("sentinel|is-master-down-by-addr", Exactly(6), &[Admin], is_master_down_by_addr)
        .usage("host port epoch <id | *>", "Gives this sentinel's view of a primary, and its vote."),
    Command::sentinel("sentinel|monitor", Exactly(6), &[Admin], monitor).usage("name host port quorum", "Starts watching a primary."),
    Command::sentinel("sentinel|remove", Exactly(3), &[Admin], remove).usage("name", "Stops watching a primary."),
    Command::sentinel("sentinel|reset", Exactly(3), &[Admin], reset).usage("pattern", "Forgets the replicas and sentinels of primaries."),
    Command::sentinel("sentinel|simulate-failure", AtLeast(3), &[Admin], simulate_failure)
        .usage("[CRASH-AFTER-ELECTION] [CRASH-AFTER-PROMOTION] [HELP]", "Makes the sentinel exit during its next failover."),
];

fn is_master_down_by_addr(call: &mut Call, args: &[&[u8]]) -> Done {
    let (port, epoch, candidate) = (parse_int(args[1])?, parse_int(args[2])?, text(args[3]));
    let Sentinel { groups, local, to_advance, .. } = call.sentinel;
    let mut address = port.try_into().ok().and_then(|port| Address::new(&text(args[0]), port));
    address.iter_mut().for_each(|address| _ = local.resolve(address));
    let group =
        address.and_then(|at| groups.values_mut().find(|it| it.primary.address().is_same(&at)));
    let Some(group) = group else {
        write_opinion(&mut call.reply, false, None, 0);
        return Ok(());
    };
    if !local.is_tilted() {
        group.update_down(local);
        to_advance.insert(Arc::clone(&group.name));
    }
    let is_down = !local.is_tilted() && group.primary.contact.is_down();
    if !is_id(&candidate) {
        write_opinion(&mut call.reply, is_down, None, 0);
        return Ok(());
    }
    group.vote_for(&candidate, epoch, local);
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
        return Err(CmdError::Text("INPROG Failover already in progress"));
    } else if group.best_replica(local).is_none() {
        return Err(CmdError::Text("NOGOODSLAVE No suitable replica to promote"));
    }
    log::info!("Executing user requested FAILOVER of '{}'", group.name);
    group.start_failover(true, local);
    let name = Arc::clone(&group.name);
    call.sentinel.to_advance.insert(name);
    call.ok_once_saved()
}

fn monitor(call: &mut Call, args: &[&[u8]]) -> Done {
    const BAD_HOST: CmdError = CmdError::Text("ERR Invalid IP address or hostname specified");
    let quorum = parse_int(args[3]).ok().filter(|quorum| *quorum <= i32::MAX.into());
    let quorum = quorum.ok_or(CmdError::Text("ERR Invalid quorum"))?;
    let port = parse_int(args[2]).map_err(|_| CmdError::Text("ERR Invalid port"))?;
    if quorum < 1 {
        return Err(CmdError::Text("ERR Quorum must be 1 or greater."));
    }
    let port = u16::try_from(port)
        .ok()
        .filter(|port| *port != 0)
        .ok_or(CmdError::Text("ERR Invalid port number."))?;
    let mut address = Address::new(&text(args[1]), port).ok_or(BAD_HOST)?;
    let name = parse_name(args[0])
        .ok_or(CmdError::Text("ERR A name has 1 to 512 bytes, and no spaces or commas"))?;
    let Sentinel { groups, local, to_advance, .. } = call.sentinel;
    match local.resolve(&mut address) {
        Lookup::Failed => return Err(BAD_HOST),
        Lookup::Pending => {
            call.client.wait = Some(Wait::Lookup);
            return Ok(());
        }
        _ if groups.contains_key(name) => return Err(CmdError::Text("ERR Duplicate master name.")),
        _ if groups.len() >= MAX_GROUPS => {
            return Err(refusal!("ERR A sentinel watches at most {MAX_GROUPS} primaries"));
        }
        Lookup::Found => {}
    }
    let saved = SavedGroup::new(address, GroupSettings::new(quorum as u32, &local.timings));
    // The name may have been removed, along with the record of its votes.
    let group = Group::new(name.into(), SavedGroup { vote_epoch: local.epoch, ..saved }, local);
    to_advance.insert(Arc::clone(&group.name));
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
    let glob = Glob::new(args[0])?;
    let Sentinel { groups, local, .. } = call.sentinel;
    let matching = groups.values_mut().filter(|group| glob.matches(group.name.as_bytes()));
    call.reply.count(matching.map(|group| group.reset(local)).count());
    Ok(())
}

fn simulate_failure(call: &mut Call, args: &[&[u8]]) -> Done {
    let mut crashes = Crashes::default();
    for word in args {
        match &*keyword(word) {
            b"CRASH-AFTER-ELECTION" => crashes.after_election = true,
            b"CRASH-AFTER-PROMOTION" => crashes.after_promotion = true,
            b"HELP" => {
                call.reply.bulks(["crash-after-election", "crash-after-promotion"]);
                return Ok(());
            }
            _ => return Err(CmdError::Text("ERR Unknown failure simulation specified")),
        }
    }
    call.sentinel.local.crashes = crashes;
    call.ok()
}
