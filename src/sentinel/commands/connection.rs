//! Greeting, logging in and leaving.

use super::{Call, Commands, Done, ECHO_LIMIT};
use crate::commands::admin::connection::ALWAYS_ALLOWED;
use crate::commands::admin::connection::shared::{self, Credentials, Hello};
use crate::commands::prelude::*;
use crate::engine::incidents::{Incident, Origin};

#[rustfmt::skip]
pub(super) const COMMANDS: Commands = &[
    Command::sentinel("auth", AtLeast(2), ALWAYS_ALLOWED, auth).usage("[username] password", "Logs in."),
    Command::sentinel("hello", AtLeast(1), ALWAYS_ALLOWED, hello)
        .usage("[protover [AUTH username password] [SETNAME name]]", "Chooses the protocol, and describes the sentinel."),
    Command::sentinel("ping", AtLeast(1), &[Fast], ping).traits(Traits::FOR_SUBSCRIBERS).usage("[message]", "Answers PONG, or with the message."),
    Command::sentinel("quit", AtLeast(1), ALWAYS_ALLOWED, quit).traits(Traits::FOR_SUBSCRIBERS).usage("", "Closes the connection."),
];

fn ping(call: &mut Call, _: &[&[u8]]) -> Done {
    let is_subscriber = call.is_in_subscriber_mode();
    shared::ping(&mut call.reply, call.request, is_subscriber)
}

fn quit(call: &mut Call, _: &[&[u8]]) -> Done {
    call.client.is_closing = true;
    call.ok()
}

fn auth(call: &mut Call, _: &[&[u8]]) -> Done {
    log_in(call, shared::parse_auth(call.request, &call.sentinel.users)?)?;
    call.ok()
}

fn log_in(call: &mut Call, (name, password): Credentials) -> Done {
    let Some(user) = call.sentinel.users.log_in(name, password) else {
        call.log(Incident::of_login(call.request.at(0), name, Origin::TopLevel));
        return Err(shared::WRONG_PASSWORD);
    };
    call.client.user = Some(user);
    Ok(())
}

fn hello(call: &mut Call, _: &[&[u8]]) -> Done {
    let hello = Hello::parse(call.request, call.client.protocol, ECHO_LIMIT)?;
    hello.credentials.map_or(Ok(()), |credentials| log_in(call, credentials))?;
    call.client.user.ok_or(shared::HELLO_NEEDS_LOGIN)?;
    call.client.protocol = hello.protocol;
    if let Some(name) = hello.name {
        call.client.name = name;
    }
    shared::greet(&mut call.reply, hello.protocol, call.client.id.0, &[["mode", "sentinel"]], &[]);
    Ok(())
}
