//! The subcommands of `SENTINEL` that report what it knows.

use std::iter;

use super::{Call, Commands, Done, text, write_map};
use crate::base::MonoMillis;
use crate::commands::prelude::*;
use crate::sentinel::contact::Contact;
use crate::sentinel::election::Peer;
use crate::sentinel::failover::{Failover, Repointing};
use crate::sentinel::group::Group;
use crate::sentinel::local::Local;
use crate::sentinel::node::Node;
use crate::sentinel::scripts::State;

#[rustfmt::skip]
pub(super) const COMMANDS: Commands = &[
    Command::sentinel_container("sentinel", &[Admin]).usage("", "Inspects and manages what the sentinel watches."),
    Command::sentinel("sentinel|ckquorum", Exactly(3), &[Admin], ckquorum).usage("name", "Says whether enough sentinels are up for a failover."),
    Command::sentinel("sentinel|get-master-addr-by-name", Exactly(3), &[Admin], get_master_addr_by_name).usage("name", "Gives the primary's host and port."),
    Command::sentinel("sentinel|info-cache", AtLeast(3), &[Admin], info_cache).usage("name ...", "Gives each node's last INFO, and its age."),
    Command::sentinel("sentinel|master", Exactly(3), &[Admin], master).usage("name", "Describes a primary."),
    Command::sentinel("sentinel|masters", Exactly(2), &[Admin], masters).usage("", "Describes every primary."),
    Command::sentinel("sentinel|myid", Exactly(2), &[Admin], myid).usage("", "Gives this sentinel's ID."),
    Command::sentinel("sentinel|pending-scripts", Exactly(2), &[Admin], pending_scripts).usage("", "Lists the scripts that run or wait to."),
    Command::sentinel("sentinel|replicas", Exactly(3), &[Admin], replicas).usage("name", "Describes a primary's replicas."),
    Command::sentinel("sentinel|sentinels", Exactly(3), &[Admin], sentinels).usage("name", "Describes the other sentinels of a primary."),
    Command::sentinel("sentinel|slaves", Exactly(3), &[Admin], replicas).usage("name", "The old name of REPLICAS."),
    Command::sentinel_help("sentinel|help"),
];

fn myid(call: &mut Call, _: &[&[u8]]) -> Done {
    call.reply.bulk(&call.sentinel.local.id);
    Ok(())
}

fn get_master_addr_by_name(call: &mut Call, args: &[&[u8]]) -> Done {
    let Ok((group, local, reply)) = call.group(args[0]) else {
        call.reply.null_array();
        return Ok(());
    };
    let address = group.announced_primary();
    reply.bulks([address.shown(&local.options), address.port.to_string()]);
    Ok(())
}

fn master(call: &mut Call, args: &[&[u8]]) -> Done {
    let (group, local, reply) = call.group(args[0])?;
    write_map(reply, &Description::of_primary(group, local).fields);
    Ok(())
}

fn masters(call: &mut Call, _: &[&[u8]]) -> Done {
    call.reply.array(call.sentinel.groups.len());
    for group in call.sentinel.groups.values() {
        write_map(&mut call.reply, &Description::of_primary(group, &call.sentinel.local).fields);
    }
    Ok(())
}

fn replicas(call: &mut Call, args: &[&[u8]]) -> Done {
    let (group, local, reply) = call.group(args[0])?;
    let shown =
        (0..group.replicas.len()).filter(|index| group.replicas[*index].report.is_announced);
    reply.array(shown.clone().count());
    shown.for_each(|index| write_map(reply, &Description::of_replica(group, index, local).fields));
    Ok(())
}

fn sentinels(call: &mut Call, args: &[&[u8]]) -> Done {
    let (group, local, reply) = call.group(args[0])?;
    reply.array(group.peers.len());
    for peer in &group.peers {
        write_map(reply, &Description::of_peer(group, peer, local).fields);
    }
    Ok(())
}

fn ckquorum(call: &mut Call, args: &[&[u8]]) -> Done {
    let (group, _, reply) = call.group(args[0])?;
    let usable = 1 + group.peers.iter().filter(|peer| !peer.contact.is_down()).count();
    let shortfalls = [
        (group.settings.quorum as usize, "specified quorum for this master"),
        (group.majority(), "majority and authorize a failover"),
    ];
    let shortfalls = shortfalls.iter().filter(|(needed, _)| usable < *needed);
    let shortfalls: Vec<_> = shortfalls
        .map(|(_, of)| format!("Not enough available Sentinels to reach the {of}"))
        .collect();
    if !shortfalls.is_empty() {
        return Err(refusal!("NOQUORUM {usable} usable Sentinels. {}", shortfalls.join(". ")));
    }
    reply.status(format!(
        "OK {usable} usable Sentinels. Quorum and failover authorization can be reached"
    ));
    Ok(())
}

fn info_cache(call: &mut Call, names: &[&[u8]]) -> Done {
    let mut groups: Vec<_> =
        names.iter().filter_map(|name| call.sentinel.groups.get(&*text(name))).collect();
    groups.sort_by_key(|group| &group.name);
    groups.dedup_by_key(|group| &group.name);
    let reply = &mut call.reply;
    reply.array(2 * groups.len());
    for group in groups {
        reply.bulk(&*group.name);
        reply.array(1 + group.replicas.len());
        for info in iter::once(&group.primary).chain(&group.replicas).map(|node| node.info.as_ref())
        {
            reply.array(2);
            reply.count(info.map_or(0, |info| call.sentinel.local.since(info.received).0 as usize));
            reply.bulk_or_null(info.map(|info| &info.text));
        }
    }
    Ok(())
}

fn pending_scripts(call: &mut Call, _: &[&[u8]]) -> Done {
    let (local, reply) = (&call.sentinel.local, &mut call.reply);
    reply.array(local.scripts.jobs.len());
    for job in local.scripts.jobs.values() {
        let (state, timer, span) = match job.state {
            State::Running { since, .. } => ("running", "run-time", local.since(since)),
            State::Waiting { until } => ("scheduled", "run-delay", until - local.now),
        };
        reply.map(5);
        reply.field("argv").bulks(&job.command);
        reply.field("flags").bulk(state);
        reply.field("pid").bulk_integer(job.pid);
        reply.field(timer).bulk_integer(span.0);
        reply.field("retry-num").bulk_integer(job.runs);
    }
    Ok(())
}

/// A member's fields, in Redis's order. Some clients read them by position.
struct Description<'a> {
    fields: Vec<(&'static str, String)>,
    local: &'a Local,
}

impl<'a> Description<'a> {
    fn add(&mut self, name: &'static str, value: impl ToString) {
        self.fields.push((name, value.to_string()));
    }

    fn age(&mut self, name: &'static str, since: Option<MonoMillis>) {
        self.add(name, since.map_or(0, |since| self.local.since(since).0));
    }

    fn new(
        name: &str,
        id: &str,
        contact: &Contact,
        flags: &[(&str, bool)],
        local: &'a Local,
    ) -> Self {
        let flags = iter::once(("s_down", contact.is_down())).chain(flags.iter().copied());
        let flags: Vec<_> = flags.filter_map(|(flag, is_set)| is_set.then_some(flag)).collect();
        let mut it = Self { fields: Vec::new(), local };
        it.add("name", name);
        it.add("ip", contact.address.shown(&local.options));
        it.add("port", contact.address.port);
        it.add("runid", id);
        it.add("flags", flags.join(","));
        it.add("link-pending-commands", contact.link.pending().len());
        it.add("link-refcount", 1);
        it
    }

    fn liveness(
        &mut self,
        contact: &Contact,
        agreed_down_since: Option<MonoMillis>,
        group: &Group,
    ) {
        self.age("last-ping-sent", contact.unanswered_since);
        self.age("last-ok-ping-reply", Some(contact.last_good_reply));
        self.age("last-ping-reply", Some(contact.last_reply));
        for (name, since) in
            [("s-down-time", contact.down_since), ("o-down-time", agreed_down_since)]
        {
            if since.is_some() {
                self.age(name, since);
            }
        }
        self.add("down-after-milliseconds", group.settings.down_after.0);
    }

    fn role(&mut self, node: &Node) {
        self.age("info-refresh", node.info.as_ref().map(|info| info.received));
        self.add("role-reported", node.report.role.name());
        self.age("role-reported-time", Some(node.role_since));
    }

    fn of_primary(group: &Group, local: &'a Local) -> Self {
        let Group { primary, failover, settings, .. } = group;
        let flags = [
            ("o_down", group.agreed_down_since.is_some()),
            ("master", true),
            ("disconnected", primary.is_disconnected()),
            ("failover_in_progress", failover.is_some()),
            ("force_failover", failover.as_ref().is_some_and(|failover| failover.is_forced)),
        ];
        let mut it =
            Self::new(&group.name, &primary.report.run_id, &primary.contact, &flags, local);
        failover.iter().for_each(|failover| it.add("failover-state", failover.stage.name()));
        it.liveness(&primary.contact, group.agreed_down_since, group);
        it.role(primary);
        it.add("config-epoch", group.config_epoch);
        it.add("num-slaves", group.replicas.len());
        it.add("num-other-sentinels", group.peers.len());
        it.add("quorum", settings.quorum);
        it.add("failover-timeout", settings.failover_timeout.0);
        it.add("parallel-syncs", settings.parallel_syncs);
        let scripts = [
            ("notification-script", &settings.notification_script),
            ("client-reconfig-script", &settings.reconfig_script),
        ];
        scripts
            .iter()
            .filter(|(_, path)| !path.is_empty())
            .for_each(|(name, path)| it.add(name, path));
        it
    }

    fn of_replica(group: &Group, index: usize, local: &'a Local) -> Self {
        let node @ Node { contact, report, repointing, .. } = &group.replicas[index];
        let flags = [
            ("slave", true),
            ("disconnected", node.is_disconnected()),
            ("promoted", group.failover.as_ref().and_then(Failover::chosen) == Some(index)),
            ("reconf_sent", matches!(repointing, Some(Repointing::Sent(_)))),
            ("reconf_inprog", *repointing == Some(Repointing::Syncing)),
            ("reconf_done", *repointing == Some(Repointing::Done)),
        ];
        let name = contact.address.joined(&local.options);
        let mut it = Self::new(&name, &report.run_id, contact, &flags, local);
        it.liveness(contact, None, group);
        it.role(node);
        it.add("master-link-down-time", report.unlinked_millis);
        it.add("master-link-status", if report.is_linked { "ok" } else { "err" });
        it.add("master-host", report.source.as_ref().map_or("?", |source| &source.host));
        it.add("master-port", report.source.as_ref().map_or(0, |source| source.port));
        it.add("slave-priority", report.priority);
        it.add("slave-repl-offset", report.offset);
        it.add("replica-announced", u8::from(report.is_announced));
        it
    }

    fn of_peer(group: &Group, peer: &Peer, local: &'a Local) -> Self {
        let flags = [
            ("sentinel", true),
            ("disconnected", !peer.contact.link.is_up()),
            ("master_down", peer.says_down.is_some()),
        ];
        let mut it = Self::new(&peer.id, &peer.id, &peer.contact, &flags, local);
        it.liveness(&peer.contact, None, group);
        it.age("last-hello-message", Some(peer.last_hello));
        it.add("voted-leader", peer.vote.1.as_deref().unwrap_or("?"));
        it.add("voted-leader-epoch", peer.vote.0);
        it
    }
}
