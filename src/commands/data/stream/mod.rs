//! Stream commands: arguments and replies. How a stream is stored is up to `types::stream`.

mod add;
mod claim;
mod delivery;
mod group;
mod ids;
mod info;
mod read;
mod remove;
mod trimming;

use crate::commands::prelude::*;
use crate::engine::keyspace::Place;
use crate::storage::types::Value;
use crate::storage::types::stream::{Contents, GroupMut, Log, Message, References, Stream};

pub const FAMILY: &Family = &[
    add::COMMANDS,
    claim::COMMANDS,
    group::COMMANDS,
    info::COMMANDS,
    read::COMMANDS,
    remove::COMMANDS,
];

#[inline]
fn reply_message(reply: &mut Replies, message: Message) {
    reply.array(2);
    reply_id_and_fields(reply, message);
}

#[inline]
fn reply_id_and_fields(reply: &mut Replies, message: Message) {
    reply.bulk(message.id.text());
    reply.array(2 * message.field_count);
    message.fields().flatten().for_each(|word| reply.bulk(word));
}

fn existing_or_new<'a>(
    mut place: Place<'a>,
    key: &[u8],
    config: &Config,
) -> CmdResult<&'a mut Contents> {
    if !place.exists() {
        let stream = Stream::view_mut(place.put(Stream::empty(key)));
        stream.set_retention(config.value_limits().retention);
    }
    Ok(place.into_value::<Stream>()?.expect("the key exists or has just been put"))
}

fn find_group<'a>(stream: Option<&'a mut Stream>, name: &[u8]) -> Option<(&'a Log, GroupMut<'a>)> {
    stream?.group_mut(name)
}

fn no_key_or_group(key: &[u8], group: &[u8], ending: &str) -> CmdError {
    let (lead, middle) = (b"NOGROUP No such key '", b"' or consumer group '");
    CmdError::joined(&[lead, key, middle, group, b"'", ending.as_bytes()])
}

fn no_group(key: &[u8], group: &[u8]) -> CmdError {
    CmdError::joined(&[b"NOGROUP No such consumer group '", group, b"' for key name '", key, b"'"])
}

fn bad_subcommand(args: Args, command: &str) -> CmdError {
    let lead = b"ERR unknown subcommand or wrong number of arguments for '";
    CmdError::joined(&[lead, args.at(1), b"'. Try ", command.as_bytes(), b" HELP."])
}

fn references_named(keyword: &[u8]) -> Option<References> {
    match keyword {
        b"KEEPREF" => Some(References::Keep),
        b"DELREF" => Some(References::Delete),
        b"ACKED" => Some(References::Respect),
        _ => None,
    }
}
