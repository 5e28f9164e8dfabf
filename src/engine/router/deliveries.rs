//! What reaches a router's connections from the commit stage: pushes, and replies that come late.

use bytes::Bytes;

use super::Router;
use super::buffers::Pool;
use super::connection::{Connection, Phase};
use crate::engine::commit::{Delivery, SHARED_PUSH_LEN};
use crate::engine::context::WaiterTask;
use crate::engine::keyspace::{Notice, Recipient};
use crate::protocol::resp::{Piece, Protocol, Replies};

/// Buffers that have held more than this about evictions are not kept, or they would cause more.
const KEPT_FOR_PUSHES: usize = 64 << 10;

impl Router {
    pub fn on_delivery(&mut self, delivery: Delivery) {
        match delivery {
            Delivery::Notice(recipient, notice) => self.on_notice(recipient, notice),
            // They are fed in every turn.
            Delivery::Stream(_) => {}
            Delivery::Exemption(_, exemption) => self.exemptions[0].push(exemption),
            Delivery::Push(audience, part, push) => {
                audience.members()[part].iter().for_each(|member| self.on_push(*member, &push));
            }
        }
    }

    /// Once a turn. What the sockets have not taken after two counts against `maxmemory`, as any
    /// slow client's output does.
    #[inline]
    pub fn age_exemptions(&mut self) {
        if self.has_exemptions() {
            let [newer, older] = &mut self.exemptions;
            if older.iter().map(|exemption| exemption.bytes()).sum::<usize>() > KEPT_FOR_PUSHES {
                self.pool = Pool::default();
            }
            *older = std::mem::take(newer);
        }
    }

    #[inline]
    pub(super) fn has_exemptions(&self) -> bool {
        self.exemptions.iter().any(|exemptions| !exemptions.is_empty())
    }

    fn on_push(&mut self, recipient: Recipient, push: &Bytes) {
        let Some(connection) = addressee(&mut self.connections, recipient) else { return };
        if connection.dropped || connection.is_finishing() {
            return;
        }
        let is_array = push[0] == b'>' && connection.wire_protocol == Protocol::Resp2;
        let marker = if is_array { b"*" } else { &push[..1] };
        connection.outbox.push(Piece::Copied(marker), &mut self.pool);
        if push.len() < SHARED_PUSH_LEN {
            connection.outbox.push(Piece::Copied(&push[1..]), &mut self.pool);
        } else {
            connection.outbox.push(Piece::Shared(&push.slice(1..)), &mut self.pool);
        }
        self.check_output(recipient.token as usize, false);
        self.flag(recipient.token as usize);
    }

    fn on_notice(&mut self, recipient: Recipient, notice: Notice) {
        let token = recipient.token as usize;
        let Some(connection) = addressee(&mut self.connections, recipient) else { return };
        match notice {
            Notice::Close => self.on_broken(token),
            Notice::CloseAfterReply => self.on_input_ended(token),
            Notice::Invalidate(_) | Notice::RedirectBroken(_) => {
                let is_subscribed = connection.session.is_subscribed();
                let push = tracking_push(notice, connection.wire_protocol, is_subscribed);
                push.inspect(|push| self.on_push(recipient, push));
            }
            Notice::Unsubscribed(push) => {
                connection.must_recount = true;
                if connection.phase != Phase::InFlight {
                    connection.recount_subscriptions(&self.server.listeners);
                }
                self.on_push(recipient, &push);
            }
            Notice::Interrupt { with_error } => self.interrupt_awaiting(token, with_error),
            Notice::Wake => self.tasks.ask(connection, WaiterTask::Retry),
            Notice::Served(_) | Notice::Reply(..) if connection.dropped => {}
            Notice::Reply(reply, protocol) => {
                (connection.awaited_replies, connection.wire_protocol) =
                    (connection.awaited_replies - 1, protocol);
                connection.outbox.push(Piece::Copied(&reply), &mut self.pool);
                if connection.session.awaited.is_some() {
                    self.review_awaiting();
                }
                self.check_output(token, false);
                self.flag(token);
            }
            Notice::Served(reply) => {
                self.tasks.unblock(connection);
                if self.basis.keeps_journal() {
                    connection.session.written = self.server.journal.lock().offsets();
                }
                connection.info.active_at.set(self.now.0);
                if !connection.last_reply_muted {
                    connection.outbox.push(Piece::Copied(&reply), &mut self.pool);
                }
                if connection.phase == Phase::Idle && connection.unread() > 0 {
                    connection.phase = Phase::Ready;
                    self.ready.push_back(token);
                }
                self.check_output(token, false);
                self.flag(token);
            }
        }
    }
}

/// In RESP2, only a subscriber to which a tracker redirects can be told anything.
fn tracking_push(notice: Notice, protocol: Protocol, is_subscribed: bool) -> Option<Bytes> {
    let mut push = Replies::default();
    push.switch_to(protocol);
    let (heading, keys): (&[&str], _) = match (notice, protocol) {
        (Notice::RedirectBroken(id), Protocol::Resp3) => {
            push.push(2);
            push.bulk("tracking-redir-broken");
            push.count(id as usize);
            return Some(push.into_bytes());
        }
        (Notice::Invalidate(all), Protocol::Resp3) => (&["invalidate"], all.keys),
        (Notice::Invalidate(all), _) if all.is_redirected && is_subscribed => {
            (&["message", "__redis__:invalidate"], all.keys)
        }
        _ => return None,
    };
    push.push(heading.len() + 1);
    heading.iter().for_each(|word| push.bulk(word));
    match keys {
        None => push.null(),
        Some(keys) => {
            push.array(keys.len());
            keys.iter().for_each(|key| push.bulk(key));
        }
    }
    Some(push.into_bytes())
}

/// The connection, unless it has closed.
pub(super) fn addressee(
    connections: &mut [Option<Connection>],
    recipient: Recipient,
) -> Option<&mut Connection> {
    let connection = connections.get_mut(recipient.token as usize)?.as_mut();
    connection.filter(|connection| connection.session.caller.recipient.id == recipient.id)
}
