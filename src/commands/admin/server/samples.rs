//! `DEBUG PROTOCOL`: a reply of each kind, with which client libraries test themselves.

use crate::commands::prelude::*;
use crate::protocol::resp::Protocol;

pub(super) fn reply(reply: &mut Replies, kind: &[u8]) -> CmdResult {
    let is_resp3 = reply.protocol() == Protocol::Resp3;
    match &*keyword(kind) {
        b"STRING" => reply.bulk("Hello World"),
        b"INTEGER" => reply.integer(12345),
        b"DOUBLE" => reply.double_text(b"3.141"),
        b"BIGNUM" => reply.big_number(b"1234567999999999999999999999999999999"),
        b"NULL" => reply.null(),
        b"TRUE" => reply.boolean(true),
        b"FALSE" => reply.boolean(false),
        b"VERBATIM" => reply.verbatim("This is a verbatim\nstring"),
        b"ARRAY" => {
            reply.array(3);
            (0..3).for_each(|number| reply.integer(number));
        }
        b"SET" => {
            reply.set(3);
            (0..3).for_each(|number| reply.integer(number));
        }
        b"MAP" => {
            reply.map(3);
            for number in 0..3 {
                reply.integer(number);
                reply.boolean(number == 1);
            }
        }
        b"ATTRIB" => {
            if is_resp3 {
                reply.attribute(1);
                reply.bulk("key-popularity");
                reply.array(2);
                reply.bulk("key:123");
                reply.integer(90);
            }
            reply.bulk("Some real reply following the attribute");
        }
        b"PUSH" if is_resp3 => {
            // Redis holds back a push until the reply of the command that caused it is out.
            reply.bulk("Some real reply following the push reply");
            reply.push(2);
            reply.bulk("server-cpu-usage");
            reply.integer(42);
        }
        b"PUSH" => return Err(CmdError::Text("ERR RESP2 is not supported by this command")),
        _ => {
            return Err(CmdError::Text(
                "ERR Wrong protocol type name. Please use one of the following: \
                 string|integer|double|bignum|null|array|set|map|attrib|push|verbatim|true|false",
            ));
        }
    }
    Ok(())
}
