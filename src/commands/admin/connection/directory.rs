//! The `CLIENT` subcommands that find connections on any core.

use std::sync::Arc;

use super::shared::{Class, parse_class, parse_id};
use crate::base::hash::Map;
use crate::base::sync::Ordering;
use crate::commands::prelude::*;
use crate::control::acl::{UserId, Users};
use crate::engine::context::describe;
use crate::engine::keyspace::{Listeners, Notice, Survey};
use crate::engine::session::{Awaited, ClientInfo, Role};
use crate::services::replication::Link;

/// `CLIENT INFO`
pub(super) fn info(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let own = ctx.server.clients.get(ctx.caller.recipient.id);
    reply_descriptions(ctx, own, &Survey::default())
}

/// `CLIENT LIST [TYPE type | ID client-id [client-id ...]]`
pub(super) fn list(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let (survey, listeners, clients) = (ctx.survey(args)?, ctx.listeners(), &ctx.server.clients);
    let infos = match (args.get(2).map(keyword).as_deref(), args.len()) {
        (None, _) => clients.all(),
        (Some(b"TYPE"), 4) => {
            let class = parse_class(args.at(3))?;
            clients.all().into_iter().filter(|info| class_of(&listeners, info) == class).collect()
        }
        (Some(b"ID"), 4..) => {
            let ids: Option<Vec<i64>> = args.slice(3..).map(integer::parse).collect();
            let ids = ids.ok_or(CmdError::Text("ERR Invalid client ID"))?;
            ids.into_iter().filter_map(|id| clients.get(id as u64)).collect()
        }
        _ => return Err(CmdError::Syntax),
    };
    reply_descriptions(ctx, infos, &survey)
}

/// `CLIENT KILL <address | filter value [filter value ...]>`
pub(super) fn kill(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let by_address_alone = args.len() == 3;
    let filter = if by_address_alone {
        Filter { address: args.get(2), ..Filter::default() }
    } else {
        Filter::parse(args.slice(2..), &ctx.basis.users)?
    };
    let (now, listeners) = (ctx.host.mono_millis(), ctx.listeners());
    let mut victims = ctx.server.clients.all();
    victims.retain(|info| filter.matches(ctx, &listeners, info, now));
    if by_address_alone && victims.is_empty() {
        return Err(CmdError::Text("ERR No such client"));
    }
    victims.iter().for_each(|info| disconnect(ctx, info));
    if !victims.is_empty() {
        // Rounds that are already in the log are planned again, this time without the victims.
        ctx.change_basis(|_| {});
    }
    if by_address_alone {
        ctx.reply.ok();
    } else {
        ctx.reply.count(victims.len());
    }
    Ok(Outcome::Done)
}

/// Closes a connection. The calling command must replace the basis, so that planned rounds skip it.
pub fn disconnect(ctx: &mut AllShards, info: &ClientInfo) {
    info.killed.store(true, Ordering::Relaxed);
    if matches!(lock(&info.session).role, Role::Primary(_)) {
        ctx.service::<Link>().on_killed(ctx.host.mono_millis());
    }
    ctx.server.clients.remove(info.recipient.id);
    let is_caller = info.recipient == ctx.caller.recipient;
    let notice = if is_caller { Notice::CloseAfterReply } else { Notice::Close };
    ctx.db.effects.notify(info.recipient, notice);
    ctx.edit_listeners(|_, listeners| listeners.forget(info.recipient));
    ctx.server.journal.lock().history.remove(info.recipient.id);
    if let Some(waiter) = ctx.waiter_of(info.recipient.id) {
        ctx.dismiss(&waiter, |_| {});
    }
}

/// `CLIENT UNBLOCK client-id [TIMEOUT | ERROR]`
pub(super) fn unblock(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let with_error = match args.get(3).map(keyword).as_deref() {
        _ if args.len() > 4 => return Err(CmdError::subcommand_syntax(args)),
        None | Some(b"TIMEOUT") => false,
        Some(b"ERROR") => true,
        _ => return Err(CmdError::Text("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
    };
    let client = parse_int(args.at(2))? as u64;
    let (waiter, info) = (ctx.waiter_of(client), ctx.server.clients.get(client));
    let in_wait =
        info.filter(|info| matches!(lock(&info.session).awaited, Some(Awaited::Copies(_))));
    ctx.reply.flag(waiter.is_some() || in_wait.is_some());
    in_wait.inspect(|info| ctx.db.effects.notify(info.recipient, Notice::Interrupt { with_error }));
    match waiter {
        Some(waiter) if with_error => ctx.release_with(&waiter, &CmdError::UNBLOCKED),
        Some(waiter) => ctx.release(&waiter, |reply| reply.null_array()),
        None => {}
    }
    Ok(Outcome::Done)
}

#[derive(Default)]
struct Filter<'a> {
    id: Option<u64>,
    address: Option<&'a [u8]>,
    local_address: Option<&'a [u8]>,
    min_age: u64,
    class: Option<Class>,
    user: Option<UserId>,
    spares_caller: bool,
}

impl<'a> Filter<'a> {
    fn parse(mut words: Args<'a>, users: &Users) -> CmdResult<Self> {
        let mut filter = Self { spares_caller: true, ..Self::default() };
        while let Some(name) = words.next() {
            let value = words.next().ok_or(CmdError::Syntax)?;
            match &*keyword(name) {
                b"ID" => filter.id = Some(parse_id(value)?),
                b"MAXAGE" if integer::parse(value).is_none() => {
                    return Err(CmdError::Text("ERR maxage is not an integer or out of range"));
                }
                b"MAXAGE" => {
                    filter.min_age =
                        parse_at_least(value, 1, "ERR maxage should be greater than 0")? as u64
                }
                b"TYPE" => filter.class = Some(parse_class(value)?),
                b"ADDR" => filter.address = Some(value),
                b"LADDR" => filter.local_address = Some(value),
                b"USER" if let Some(user) = users.id_of(value) => filter.user = Some(user),
                b"USER" => return Err(CmdError::joined(&[b"ERR No such user '", value, b"'"])),
                b"SKIPME" if value.eq_ignore_ascii_case(b"yes") => filter.spares_caller = true,
                b"SKIPME" if value.eq_ignore_ascii_case(b"no") => filter.spares_caller = false,
                _ => return Err(CmdError::Syntax),
            }
        }
        Ok(filter)
    }

    fn matches(
        &self,
        ctx: &ServerCtx,
        listeners: &Listeners,
        info: &ClientInfo,
        now: MonoMillis,
    ) -> bool {
        !(self.spares_caller && info.recipient == ctx.caller.recipient)
            && self.class.is_none_or(|class| class == class_of(listeners, info))
            && self.user.is_none_or(|user| {
                let caller = lock(&info.session).caller;
                caller.user == user && !caller.is_trusted
            })
            && self.id.is_none_or(|id| id == info.recipient.id)
            && self.address.is_none_or(|address| address == info.peer.address.as_bytes())
            && self.local_address.is_none_or(|local| local == info.peer.local_address.as_bytes())
            && (now - info.connected_at).whole_seconds() >= self.min_age
    }
}

fn class_of(listeners: &Listeners, info: &ClientInfo) -> Class {
    let is_subscribed = listeners.subscriptions.counts_of(info.recipient) != [0; 3];
    match lock(&info.session).role {
        Role::Primary(_) => Class::Primary,
        Role::Replica => Class::Replica,
        Role::Client if is_subscribed => Class::PubSub,
        Role::Client => Class::Normal,
    }
}

fn reply_descriptions(
    ctx: &mut ServerCtx,
    infos: impl IntoIterator<Item = Arc<ClientInfo>>,
    survey: &Survey,
) -> CmdResult<Outcome> {
    let now = ctx.host.mono_millis();
    // The router notes a command only when its round comes back, and is not writing meanwhile.
    if let Some(own) = ctx.server.clients.get(ctx.caller.recipient.id) {
        own.last_row.set(ctx.row().number as u64 + 1);
    }
    let waiters = Map::from_iter(survey.waiters().map(|it| (it.caller.recipient.id, it)));
    let trackers = &ctx.listeners().trackers;
    let line = |info: Arc<ClientInfo>| {
        let waiter = waiters.get(&info.recipient.id).copied();
        describe(&info, now, waiter, (ctx.server, trackers), ctx.basis)
    };
    let lines: String = infos.into_iter().map(line).collect();
    ctx.reply.verbatim(lines);
    Ok(Outcome::Done)
}
