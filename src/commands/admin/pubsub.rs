//! Publishing and subscribing.

use crate::base::glob::Glob;
use crate::commands::prelude::*;
use crate::engine::journal::Reach;
use crate::engine::keyspace::{Listeners, Topic};
use crate::services::cluster::BusCell;

pub const JOINING: &[Flag] = &[DenyOom, PubSub, NoScript, Loading, Stale];
pub const LEAVING: &[Flag] = &[PubSub, NoScript, Loading, Stale];
const LOOKING: &[Flag] = &[PubSub, Loading, Stale];
const SHARD_CHANNELS: &[KeySpec] = &[KeySpec::from(1, &[NotKey])];

const fn membership(command: Command) -> Command {
    command.changes_listeners().traits(Traits::FOR_SUBSCRIBERS)
}

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    membership(Command::server("subscribe", AtLeast(2), JOINING, |ctx, args| subscribe(ctx, args, Topic::Channel)))
        .traits(Traits::SUBSCRIBES)
        .doc("2.0.0", "channel [channel ...]", "Listens to channels."),
    membership(Command::server("psubscribe", AtLeast(2), JOINING, |ctx, args| subscribe(ctx, args, Topic::Pattern)))
        .traits(Traits::SUBSCRIBES.union(Traits::BY_PATTERN))
        .doc("2.0.0", "pattern [pattern ...]", "Listens to the channels that match patterns."),
    membership(Command::server("ssubscribe", AtLeast(2), JOINING, |ctx, args| subscribe(ctx, args, Topic::ShardChannel)))
        .keys(SHARD_CHANNELS).traits(Traits::SUBSCRIBES)
        .doc("7.0.0", "shardchannel [shardchannel ...]", "Listens to shard channels."),
    membership(Command::server("unsubscribe", AtLeast(1), LEAVING, |ctx, args| unsubscribe(ctx, args, Topic::Channel)))
        .doc("2.0.0", "[channel [channel ...]]", "Stops listening to some channels, or to all."),
    membership(Command::server("punsubscribe", AtLeast(1), LEAVING, |ctx, args| unsubscribe(ctx, args, Topic::Pattern)))
        .doc("2.0.0", "[pattern [pattern ...]]", "Stops listening to some patterns, or to all."),
    membership(Command::server("sunsubscribe", AtLeast(1), LEAVING, |ctx, args| unsubscribe(ctx, args, Topic::ShardChannel)))
        .keys(SHARD_CHANNELS)
        .doc("7.0.0", "[shardchannel [shardchannel ...]]", "Stops listening to some shard channels, or to all."),
    Command::server("publish", Exactly(3), &[PubSub, Loading, Stale, Fast], |ctx, args| publish(ctx, args, Topic::Channel))
        .route(Route::AnyShard).traits(Traits::MAY_REPLICATE.union(Traits::PUBLISHES))
        .doc("2.0.0", "channel message", "Sends a message to a channel's subscribers."),
    Command::server("spublish", Exactly(3), &[PubSub, Loading, Stale, Fast], |ctx, args| publish(ctx, args, Topic::ShardChannel))
        .keys(&[KeySpec::at(1, &[NotKey])]).route(Route::AnyShard).traits(Traits::MAY_REPLICATE.union(Traits::PUBLISHES))
        .doc("7.0.0", "shardchannel message", "Sends a message to a shard channel's subscribers."),
    Command::container("pubsub", &[
        Command::server("channels", AtLeast(2), LOOKING, |ctx, args| channels(ctx, args, Topic::Channel))
            .route(Route::AnyShard)
            .doc("2.8.0", "[pattern]", "Lists the channels that have subscribers."),
        Command::server("shardchannels", AtLeast(2), LOOKING, |ctx, args| channels(ctx, args, Topic::ShardChannel))
            .route(Route::AnyShard)
            .doc("7.0.0", "[pattern]", "Lists the shard channels that have subscribers."),
        Command::server("numsub", AtLeast(2), LOOKING, |ctx, args| numsub(ctx, args, Topic::Channel))
            .route(Route::AnyShard)
            .doc("2.8.0", "[channel [channel ...]]", "Counts the subscribers of channels."),
        Command::server("shardnumsub", AtLeast(2), LOOKING, |ctx, args| numsub(ctx, args, Topic::ShardChannel))
            .route(Route::AnyShard)
            .doc("7.0.0", "[shardchannel [shardchannel ...]]", "Counts the subscribers of shard channels."),
        Command::server("numpat", Exactly(2), LOOKING, numpat)
            .route(Route::AnyShard)
            .doc("2.8.0", "", "Counts the patterns that have subscribers."),
        Command::help("6.2.0"),
    ]).doc("2.8.0", "", "Looks at subscriptions."),
];

fn subscribe(ctx: &mut ServerCtx, args: Args, topic: Topic) -> CmdResult<Outcome> {
    if topic == Topic::ShardChannel && ctx.is_nested {
        return Err(CmdError::Text("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client"));
    }
    let kind = ["subscribe", "psubscribe", "ssubscribe"][topic as usize];
    ctx.change_listeners(|ctx, Listeners { subscriptions, .. }| {
        subscriptions.subscribe(
            (ctx.caller.recipient, topic),
            args.slice(1..),
            |name, counts| confirm(ctx.reply, (kind, topic), Some(name), counts),
        )?;
        ctx.session()?.recount(subscriptions);
        Ok(Outcome::Done)
    })
}

fn unsubscribe(ctx: &mut ServerCtx, args: Args, topic: Topic) -> CmdResult<Outcome> {
    let kind = ["unsubscribe", "punsubscribe", "sunsubscribe"][topic as usize];
    ctx.change_listeners(|ctx, Listeners { subscriptions, .. }| {
        let client = ctx.caller.recipient;
        let before = subscriptions.counts_of(client);
        let each = |name: &[u8], counts| confirm(ctx.reply, (kind, topic), Some(name), counts);
        if args.len() > 1 {
            subscriptions.unsubscribe((client, topic), args.slice(1..), each);
        } else if before[topic as usize] > 0 {
            subscriptions.unsubscribe_all((client, topic), each);
        } else {
            confirm(ctx.reply, (kind, topic), None, before);
        }
        ctx.session()?.recount(subscriptions);
        Ok(Outcome::Done)
    })
}

fn confirm(
    reply: &mut Replies,
    (kind, topic): (&str, Topic),
    name: Option<&[u8]>,
    [channels, patterns, shard_channels]: [usize; 3],
) {
    reply.push(3);
    reply.bulk(kind);
    reply.bulk_or_null(name);
    let count = if topic == Topic::ShardChannel { shard_channels } else { channels + patterns };
    reply.count(count);
}

fn publish(ctx: &mut ServerCtx, args: Args, topic: Topic) -> CmdResult<Outcome> {
    let [channel, message] = args.fixed();
    let receivers = ctx.publish(topic, channel, message);
    ctx.reply.count(receivers);
    let bus = if ctx.config.cluster_enabled { ctx.service::<BusCell>().get() } else { None };
    let effects = &mut *ctx.db.effects;
    if let Some(bus) = bus {
        bus.publish(topic, channel, message);
    } else if ctx.basis.mode.keeps_backlog && effects.reach.contains(Reach::REPLICAS) {
        // Replicas have subscribers too. A file has none.
        let reach = std::mem::replace(&mut effects.reach, Reach::REPLICAS);
        let name = if topic == Topic::ShardChannel { "spublish" } else { "publish" };
        effects.record_command(ctx.caller.db as usize, name, args.slice(1..));
        effects.reach = reach;
    }
    Ok(Outcome::Done)
}

fn channels(ctx: &mut ServerCtx, args: Args, topic: Topic) -> CmdResult<Outcome> {
    if args.len() > 3 {
        return Err(CmdError::subcommand_syntax(args));
    }
    let subscriptions = &ctx.listeners().subscriptions;
    let glob = args.get(2).map(Glob::new).transpose()?;
    let is_wanted = |name: &&[u8]| glob.as_ref().is_none_or(|glob| glob.matches(name));
    let names: Vec<_> = subscriptions.names(topic).filter(is_wanted).collect();
    ctx.reply.bulks(names);
    Ok(Outcome::Done)
}

fn numsub(ctx: &mut ServerCtx, args: Args, topic: Topic) -> CmdResult<Outcome> {
    let subscriptions = &ctx.listeners().subscriptions;
    ctx.reply.array(2 * (args.len() - 2));
    for name in args.slice(2..) {
        ctx.reply.bulk(name);
        ctx.reply.count(subscriptions.audience(topic, name).map_or(0, |all| all.members().len()));
    }
    Ok(Outcome::Done)
}

fn numpat(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let count = ctx.listeners().subscriptions.names(Topic::Pattern).len();
    ctx.reply.count(count);
    Ok(Outcome::Done)
}
