//! Subscribing to events, and taking the hellos that other sentinels publish.

use super::{Call, Done, Row, text, too_complex};
use crate::base::glob::Glob;
use crate::protocol::spec::Arity::{AtLeast, Exactly};
use crate::protocol::spec::Flag::{self, *};
use crate::sentinel::gossip::{HELLO_CHANNEL, Hello};

/// For one connection. A sentinel has some fifty kinds of event.
const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_CHANNEL_LEN: usize = 1024;

const JOINS: &[Flag] = &[DenyOom, PubSub, NoScript, Loading, Stale];
const LEAVES: &[Flag] = &[PubSub, NoScript, Loading, Stale];

#[rustfmt::skip]
pub(super) const COMMANDS: &[Row] = &[
    Row::new("subscribe", AtLeast(2), JOINS, subscribe).doc("channel ...", "Listens for events by name."),
    Row::new("psubscribe", AtLeast(2), JOINS, psubscribe).doc("pattern ...", "Listens for events by pattern."),
    Row::new("unsubscribe", AtLeast(1), LEAVES, unsubscribe).doc("[channel ...]", "Stops listening by name."),
    Row::new("punsubscribe", AtLeast(1), LEAVES, punsubscribe).doc("[pattern ...]", "Stops listening by pattern."),
    Row::new("publish", Exactly(3), &[PubSub, Loading, Stale, Fast], publish)
        .doc("channel message", "Delivers another sentinel's hello."),
];

fn check_room(call: &Call, names: &[&[u8]]) -> Done {
    if call.client.subscriptions() + names.len() > MAX_SUBSCRIPTIONS
        || names.iter().any(|name| name.len() > MAX_CHANNEL_LEN)
    {
        return Err(format!(
            "ERR a connection to a sentinel may have {MAX_SUBSCRIPTIONS} subscriptions, of up to \
             {MAX_CHANNEL_LEN} bytes each"
        ));
    }
    Ok(())
}

fn confirm(call: &mut Call, name: Option<&[u8]>) {
    call.reply.push(3);
    call.reply.bulk(call.client.last_command);
    call.reply.bulk_or_null(name);
    call.reply.count(call.client.subscriptions());
}

fn subscribe(call: &mut Call, channels: &[&[u8]]) -> Done {
    check_room(call, channels)?;
    for channel in channels {
        call.client.channels.insert(channel.to_vec());
        confirm(call, Some(channel));
    }
    Ok(())
}

fn psubscribe(call: &mut Call, patterns: &[&[u8]]) -> Done {
    check_room(call, patterns)?;
    let globs: Result<Vec<_>, _> = patterns.iter().map(|pattern| Glob::new(pattern)).collect();
    for (pattern, glob) in patterns.iter().zip(globs.map_err(too_complex)?) {
        call.client.patterns.insert(pattern.to_vec(), glob);
        confirm(call, Some(pattern));
    }
    Ok(())
}

fn unsubscribe(call: &mut Call, channels: &[&[u8]]) -> Done {
    let all = call.client.channels.iter().cloned().collect();
    leave(call, channels, all, |call, channel| _ = call.client.channels.remove(channel))
}

fn punsubscribe(call: &mut Call, patterns: &[&[u8]]) -> Done {
    let all = call.client.patterns.keys().cloned().collect();
    leave(call, patterns, all, |call, pattern| _ = call.client.patterns.remove(pattern))
}

fn leave(
    call: &mut Call,
    given: &[&[u8]],
    all: Vec<Vec<u8>>,
    remove: fn(&mut Call, &[u8]),
) -> Done {
    let names =
        if given.is_empty() { all.iter().map(Vec::as_slice).collect() } else { given.to_vec() };
    if names.is_empty() {
        confirm(call, None);
    }
    for name in names {
        remove(call, name);
        confirm(call, Some(name));
    }
    Ok(())
}

fn publish(call: &mut Call, args: &[&[u8]]) -> Done {
    if args[0] != HELLO_CHANNEL.as_bytes() {
        return Err("ERR Only HELLO messages are accepted by Sentinel instances.".into());
    }
    if let Some(hello) = Hello::parse(&text(args[1])) {
        call.sentinel.on_hello(hello);
    }
    call.reply.count(1);
    Ok(())
}
