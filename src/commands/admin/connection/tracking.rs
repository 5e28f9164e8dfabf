//! `CLIENT TRACKING` and the subcommands that go with it.

use std::sync::Arc;

use super::shared::parse_switch;
use crate::base::sync::Ordering;
use crate::commands::prelude::*;
use crate::engine::context::redirect_id;
use crate::engine::keyspace::{Listeners, Redirect, Tracker, Trackers, registration_bytes};
use crate::engine::session::TrackingMode;

/// Each new prefix is compared with the connection's others.
const PREFIX_LIMIT: usize = 4096;

#[derive(Default)]
struct Options<'a> {
    redirect: Option<Redirect>,
    prefixes: Vec<&'a [u8]>,
    broadcast: bool,
    opt_in: bool,
    opt_out: bool,
    no_loop: bool,
}

/// `CLIENT TRACKING <ON | OFF> [REDIRECT id] [PREFIX prefix ...] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]`
pub(super) fn tracking(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let options = parse_options(ctx, args.slice(3..))?;
    let (is_on, client) = (parse_switch(args.at(2))?, ctx.caller.recipient.id);
    ctx.change_listeners(|ctx, Listeners { trackers, .. }| {
        let mode = is_on.then(|| turn_on(ctx, trackers, options)).transpose()?;
        if mode.is_none() {
            trackers.remove(client);
        }
        let prefixes = trackers.get(client).into_iter().flat_map(|tracker| &tracker.prefixes);
        ctx.session()?.prefix_bytes = prefixes.map(|prefix| registration_bytes(prefix)).sum();
        ctx.session()?.set_tracking(mode, false);
        ctx.ok()
    })
}

fn parse_options<'a>(ctx: &ServerCtx, mut words: Args<'a>) -> CmdResult<Options<'a>> {
    let mut options = Options::default();
    while let Some(word) = words.next() {
        match (&*keyword(word), words.get(0)) {
            (b"REDIRECT", Some(_)) if options.redirect.is_some() => {
                return Err(CmdError::Text(
                    "ERR A client can only redirect to a single other client",
                ));
            }
            (b"REDIRECT", Some(id)) => {
                let info = ctx.server.clients.get(parse_int(id)? as u64);
                let info = info.ok_or(CmdError::Text(
                    "ERR The client ID you want redirect to does not exist",
                ))?;
                info.has_been_target.store(true, Ordering::Relaxed);
                options.redirect =
                    Some(Redirect { target: info.recipient, has_gone: Arc::clone(&info.has_gone) });
                words.next();
            }
            (b"PREFIX", Some(_)) => options.prefixes.extend(words.next()),
            (b"BCAST", _) => options.broadcast = true,
            (b"OPTIN", _) => options.opt_in = true,
            (b"OPTOUT", _) => options.opt_out = true,
            (b"NOLOOP", _) => options.no_loop = true,
            _ => return Err(CmdError::Syntax),
        }
    }
    Ok(options)
}

fn turn_on(
    ctx: &mut ServerCtx,
    trackers: &mut Trackers,
    options: Options,
) -> CmdResult<TrackingMode> {
    let before = ctx.session()?.tracking;
    let Options { broadcast, opt_in, opt_out, .. } = options;
    let refuse = |text| Err(CmdError::Text(text));
    if !broadcast && !options.prefixes.is_empty() {
        return refuse("ERR PREFIX option requires BCAST mode to be enabled");
    } else if before.is_some_and(|mode| (mode == TrackingMode::Broadcast) != broadcast) {
        return refuse(
            "ERR You can't switch BCAST mode on/off before disabling tracking for this client, and \
             then re-enabling it with a different mode.",
        );
    } else if broadcast && (opt_in || opt_out) {
        return refuse("ERR OPTIN and OPTOUT are not compatible with BCAST");
    } else if opt_in && opt_out {
        return refuse("ERR You can't specify both OPTIN mode and OPTOUT mode");
    } else if opt_in && before == Some(TrackingMode::OptOut)
        || opt_out && before == Some(TrackingMode::OptIn)
    {
        return refuse(
            "ERR You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, and \
             then re-enabling it with a different mode.",
        );
    }

    let client = ctx.caller.recipient;
    let mut prefixes = trackers.get(client.id).map(|old| old.prefixes.clone()).unwrap_or_default();
    check_prefixes(&options.prefixes, &prefixes)?;
    prefixes.extend(options.prefixes.iter().map(|prefix| Box::from(*prefix)));
    if broadcast && prefixes.is_empty() {
        prefixes.push(Box::default());
    }
    prefixes.sort();
    let Options { redirect, no_loop, .. } = options;
    trackers.insert(Tracker { client, redirect, no_loop, prefixes, is_broken: false.into() });
    Ok(match (broadcast, opt_in, opt_out) {
        (true, ..) => TrackingMode::Broadcast,
        (_, true, _) => TrackingMode::OptIn,
        (.., true) => TrackingMode::OptOut,
        _ => TrackingMode::Reads,
    })
}

fn check_prefixes(new: &[&[u8]], old: &[Box<[u8]>]) -> CmdResult {
    if new.len() + old.len() > PREFIX_LIMIT {
        return Err(CmdError::formatted(format!(
            "ERR A client can track at most {PREFIX_LIMIT} prefixes"
        )));
    }
    for (index, prefix) in new.iter().enumerate() {
        let existing = old.iter().map(|other| (&**other, "an existing"));
        let mut others =
            existing.chain(new[index + 1..].iter().map(|other| (*other, "another provided")));
        if let Some((other, which)) =
            others.find(|(other, _)| other.starts_with(prefix) || prefix.starts_with(other))
        {
            return Err(CmdError::joined(&[
                b"ERR Prefix '",
                prefix,
                format!("' overlaps with {which} prefix '").as_bytes(),
                other,
                b"'. Prefixes for a single client must not overlap.",
            ]));
        }
    }
    Ok(())
}

/// `CLIENT CACHING <YES | NO>`
pub(super) fn caching(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let session = ctx.session()?;
    let refusal = match (session.tracking, &*keyword(args.at(2))) {
        (None, _) => {
            "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN \
             or OPTOUT mode enabled"
        }
        (Some(TrackingMode::OptIn), b"YES") | (Some(TrackingMode::OptOut), b"NO") => {
            session.set_tracking(session.tracking, true);
            return ctx.ok();
        }
        (_, b"YES") => {
            "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode."
        }
        (_, b"NO") => {
            "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode."
        }
        _ => return Err(CmdError::Syntax),
    };
    Err(CmdError::Text(refusal))
}

/// `CLIENT GETREDIR`
pub(super) fn getredir(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let listeners = ctx.listeners();
    ctx.reply.integer(redirect_id(listeners.trackers.get(ctx.caller.recipient.id)));
    Ok(Outcome::Done)
}

/// `CLIENT TRACKINGINFO`
pub(super) fn trackinginfo(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let listeners = ctx.listeners();
    let tracker = listeners.trackers.get(ctx.caller.recipient.id);
    let (mode, is_exception) = ctx.session().map(|one| (one.tracking, one.is_caching_exception))?;
    let flags = [
        (if mode.is_some() { "on" } else { "off" }, true),
        ("bcast", mode == Some(TrackingMode::Broadcast)),
        ("optin", mode == Some(TrackingMode::OptIn)),
        ("caching-yes", mode == Some(TrackingMode::OptIn) && is_exception),
        ("optout", mode == Some(TrackingMode::OptOut)),
        ("caching-no", mode == Some(TrackingMode::OptOut) && is_exception),
        ("noloop", tracker.is_some_and(|tracker| tracker.no_loop)),
        ("broken_redirect", tracker.is_some_and(|one| one.is_broken.load(Ordering::Relaxed))),
    ];
    let flags = flags.iter().filter(|(_, is_set)| *is_set);
    let prefixes = tracker.map_or(&[][..], |tracker| &tracker.prefixes);
    ctx.reply.map(3);
    ctx.reply.field("flags").set(flags.clone().count());
    flags.for_each(|(flag, _)| ctx.reply.bulk(flag));
    ctx.reply.field("redirect").integer(redirect_id(tracker));
    ctx.reply.field("prefixes").bulks(prefixes);
    Ok(Outcome::Done)
}
