//! Subscribing to events, and taking the hellos that other sentinels publish.

use super::{Call, Commands, Done, text};
use crate::base::glob::Glob;
use crate::commands::admin::pubsub::{JOINING, LEAVING};
use crate::commands::prelude::*;
use crate::sentinel::clients::{ByName, Client};
use crate::sentinel::gossip::{HELLO_CHANNEL, Hello};

/// For one connection. A sentinel has some fifty kinds of event.
const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_CHANNEL_LEN: usize = 1024;

const SUBSCRIBES: Traits = Traits::SUBSCRIBES.union(Traits::FOR_SUBSCRIBERS);

#[rustfmt::skip]
pub(super) const COMMANDS: Commands = &[
    Command::sentinel("subscribe", AtLeast(2), JOINING, subscribe).traits(SUBSCRIBES).usage("channel ...", "Listens for events by name."),
    Command::sentinel("psubscribe", AtLeast(2), JOINING, psubscribe).traits(SUBSCRIBES.union(Traits::BY_PATTERN)).usage("pattern ...", "Listens for events by pattern."),
    Command::sentinel("unsubscribe", AtLeast(1), LEAVING, unsubscribe).traits(Traits::FOR_SUBSCRIBERS).usage("[channel ...]", "Stops listening by name."),
    Command::sentinel("punsubscribe", AtLeast(1), LEAVING, punsubscribe).traits(Traits::FOR_SUBSCRIBERS).usage("[pattern ...]", "Stops listening by pattern."),
    Command::sentinel("publish", Exactly(3), &[PubSub, Loading, Stale, Fast], publish).traits(Traits::PUBLISHES)
        .usage("channel message", "Delivers another sentinel's hello."),
];

fn check_room(call: &Call, names: &[&[u8]]) -> Done {
    if call.client.subscriptions() + names.len() > MAX_SUBSCRIPTIONS
        || names.iter().any(|name| name.len() > MAX_CHANNEL_LEN)
    {
        return Err(refusal!(
            "ERR a connection to a sentinel may have {MAX_SUBSCRIPTIONS} subscriptions, of up to \
             {MAX_CHANNEL_LEN} bytes each"
        ));
    }
    Ok(())
}

fn confirm(call: &mut Call, name: Option<&[u8]>) {
    call.reply.push(3);
    call.reply.bulk(call.client.last_command());
    call.reply.bulk_or_null(name);
    call.reply.count(call.client.subscriptions());
}

fn subscribe(call: &mut Call, channels: &[&[u8]]) -> Done {
    check_room(call, channels)?;
    for channel in channels {
        call.client.channels.insert(channel.to_vec(), ());
        confirm(call, Some(channel));
    }
    Ok(())
}

fn psubscribe(call: &mut Call, patterns: &[&[u8]]) -> Done {
    check_room(call, patterns)?;
    let globs: Result<Vec<_>, _> = patterns.iter().map(|pattern| Glob::new(pattern)).collect();
    for (pattern, glob) in patterns.iter().zip(globs?) {
        call.client.patterns.insert(pattern.to_vec(), glob);
        confirm(call, Some(pattern));
    }
    Ok(())
}

fn unsubscribe(call: &mut Call, channels: &[&[u8]]) -> Done {
    leave(call, channels, |client| &mut client.channels)
}

fn punsubscribe(call: &mut Call, patterns: &[&[u8]]) -> Done {
    leave(call, patterns, |client| &mut client.patterns)
}

/// Leaves the names that are given, or else all.
fn leave<T>(call: &mut Call, given: &[&[u8]], of: fn(&mut Client) -> &mut ByName<T>) -> Done {
    let names: Vec<_> = match given {
        [] => of(call.client).keys().cloned().collect(),
        _ => given.iter().map(|name| name.to_vec()).collect(),
    };
    if names.is_empty() {
        confirm(call, None);
    }
    for name in names {
        of(call.client).remove(&name);
        confirm(call, Some(&name));
    }
    Ok(())
}

fn publish(call: &mut Call, args: &[&[u8]]) -> Done {
    if args[0] != HELLO_CHANNEL.as_bytes() {
        return Err(CmdError::Text("ERR Only HELLO messages are accepted by Sentinel instances."));
    }
    if let Some(hello) = Hello::parse(&text(args[1])) {
        call.sentinel.on_hello(hello);
    }
    call.reply.count(1);
    Ok(())
}
