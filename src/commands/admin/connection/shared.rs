//! What a server and a sentinel parse and answer alike. `args` is the whole command.

use std::sync::Arc;

use crate::commands::prelude::*;
use crate::control::acl::{DEFAULT_NAME, Users};
use crate::engine::session::ReplyMode;
use crate::protocol::BuiltInModule;
use crate::protocol::REDIS_VERSION;
use crate::protocol::resp::Protocol;

pub const WRONG_PASSWORD: CmdError =
    CmdError::Text("WRONGPASS invalid username-password pair or user is disabled.");
pub const HELLO_NEEDS_LOGIN: CmdError = CmdError::Text(
    "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO \
     <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP \
     protocol version at the same time",
);

/// A user's name and password.
pub type Credentials<'a> = (&'a [u8], &'a [u8]);
/// A word that cannot break up a line of `CLIENT LIST`. An empty one is none.
pub type Label = Option<Arc<str>>;

/// `PING [message]`
pub fn ping(reply: &mut Replies, args: Args, is_subscriber: bool) -> CmdResult {
    match args.get(1) {
        _ if args.len() > 2 => return Err(CmdError::Arity),
        message if is_subscriber => reply.bulks([&b"pong"[..], message.unwrap_or_default()]),
        Some(message) => reply.bulk(message),
        None => reply.status("PONG"),
    }
    Ok(())
}

/// `AUTH [username] password`
pub fn parse_auth<'a>(args: Args<'a>, users: &Users) -> CmdResult<Credentials<'a>> {
    match args.len() {
        2 if users.default_user().needs_no_password => Err(CmdError::Text(
            "ERR AUTH <password> called without any password configured for the default user. \
             Are you sure your configuration is correct?",
        )),
        2 => Ok((DEFAULT_NAME, args.at(1))),
        3 => Ok((args.at(1), args.at(2))),
        _ => Err(CmdError::Syntax),
    }
}

/// `HELLO [protover [AUTH username password] [SETNAME clientname]]`
pub struct Hello<'a> {
    pub protocol: Protocol,
    pub credentials: Option<Credentials<'a>>,
    pub name: Option<Label>,
}

impl<'a> Hello<'a> {
    /// An error repeats at most `echo_limit` bytes of an unknown option.
    pub fn parse(args: Args<'a>, current: Protocol, echo_limit: usize) -> CmdResult<Self> {
        let protocol = match args.get(1).map(integer::parse) {
            None => current,
            Some(Some(2)) => Protocol::Resp2,
            Some(Some(3)) => Protocol::Resp3,
            Some(Some(_)) => return Err(CmdError::Text("NOPROTO unsupported protocol version")),
            Some(None) => {
                return Err(CmdError::Text(
                    "ERR Protocol version is not an integer or out of range",
                ));
            }
        };
        let (mut credentials, mut name) = (None, None);
        let mut options = args.slice(2..);
        while let Some(option) = options.next() {
            let shown = &option[..option.len().min(echo_limit)];
            match (&*keyword(option), options.len()) {
                (b"AUTH", 2..) => credentials = options.next().zip(options.next()),
                (b"SETNAME", 1..) => name = options.next().map(parse_name).transpose()?,
                _ => Err(CmdError::joined(&[b"ERR Syntax error in HELLO option '", shown, b"'"]))?,
            }
        }
        Ok(Self { protocol, credentials, name })
    }
}

/// The reply to `HELLO`. `fields` are the names and values that come after the connection's id.
pub fn greet(
    reply: &mut Replies,
    protocol: Protocol,
    id: u64,
    fields: &[[&str; 2]],
    modules: &[BuiltInModule],
) {
    reply.switch_to(protocol);
    reply.map(5 + fields.len());
    reply.field("server").bulk("redis");
    reply.field("version").bulk(REDIS_VERSION);
    reply.field("proto").count(protocol.number());
    reply.field("id").count(id as usize);
    fields.iter().for_each(|[name, value]| reply.field(name).bulk(value));
    BuiltInModule::write_list(modules, reply.field("modules"));
}

pub fn parse_name(word: &[u8]) -> CmdResult<Label> {
    parse_label(word, b"Client names")
}

/// `CLIENT SETINFO`. `labels` are the library's name and version.
pub fn set_info(labels: [&mut Label; 2], attribute: &[u8], value: &[u8]) -> CmdResult {
    let label = match (&*keyword(attribute), labels) {
        (b"LIB-NAME", [label, _]) | (b"LIB-VER", [_, label]) => label,
        _ => return Err(CmdError::joined(&[b"ERR Unrecognized option '", attribute, b"'"])),
    };
    *label = parse_label(value, attribute)?;
    Ok(())
}

fn parse_label(word: &[u8], what: &[u8]) -> CmdResult<Label> {
    const RULE: &[u8] = b" cannot contain spaces, newlines or special characters.";
    match str::from_utf8(word) {
        Ok("") => Ok(None),
        Ok(label) if word.iter().all(u8::is_ascii_graphic) => Ok(Some(label.into())),
        _ => Err(CmdError::joined(&[b"ERR ", what, RULE])),
    }
}

/// The mode after `CLIENT REPLY`.
pub fn parse_reply_mode(word: &[u8], current: ReplyMode) -> CmdResult<ReplyMode> {
    match &*keyword(word) {
        b"ON" => Ok(ReplyMode::On),
        b"SKIP" if current != ReplyMode::Off => Ok(ReplyMode::Skip),
        b"OFF" | b"SKIP" => Ok(ReplyMode::Off),
        _ => Err(CmdError::Syntax),
    }
}

pub fn parse_switch(word: &[u8]) -> CmdResult<bool> {
    match &*keyword(word) {
        b"ON" => Ok(true),
        b"OFF" => Ok(false),
        _ => Err(CmdError::Syntax),
    }
}

/// The `ID` that `CLIENT KILL` filters by.
pub fn parse_id(word: &[u8]) -> Result<u64, CmdError> {
    Ok(parse_at_least(word, 1, "ERR client-id should be greater than 0")? as u64)
}

/// The `TYPE` that `CLIENT LIST` and `CLIENT KILL` filter by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Normal,
    PubSub,
    Primary,
    Replica,
}

pub fn parse_class(name: &[u8]) -> CmdResult<Class> {
    match &*keyword(name) {
        b"NORMAL" => Ok(Class::Normal),
        b"PUBSUB" => Ok(Class::PubSub),
        b"MASTER" => Ok(Class::Primary),
        b"SLAVE" | b"REPLICA" => Ok(Class::Replica),
        _ => Err(CmdError::joined(&[b"ERR Unknown client type '", name, b"'"])),
    }
}
