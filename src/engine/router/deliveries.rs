//! What reaches a router's connections from the commit stage: pushes, and replies that come late.

use bytes::Bytes;

use super::buffers::Pool;
use super::connection::{Connection, Phase};
use super::{Router, occupant};
use crate::engine::commit::{Delivery, SHARED_PUSH_LEN};
use crate::engine::context::WaiterTask;
use crate::engine::keyspace::{Invalidation, Notice, Recipient};
use crate::protocol::resp::{Piece, Protocol};

/// Buffers that have held more than this about evictions are not kept, or they would cause more.
const KEPT_FOR_PUSHES: usize = 64 << 10;

impl Router {
    pub(super) fn on_delivery(&mut self, delivery: Delivery) {
        match delivery {
            Delivery::Notice(recipient, notice) => self.on_notice(recipient, notice),
            // They are fed in every turn.
            Delivery::Stream(_) => {}
            // Holds are looked at in every turn.
            Delivery::HandedOver(_) => {}
            Delivery::Confirm(_, handover) => self.holds.unconfirmed.push(handover),
            Delivery::Hold(writer, handover) => self.hold_writer(writer, &handover),
            Delivery::Exemption(_, exemption) => self.exemptions[0].push(exemption),
            Delivery::Push(audience, part, push) => {
                audience.members()[part].iter().for_each(|member| self.on_push(*member, &push));
            }
            Delivery::Invalidation(audience, part, keys) => {
                let keys = Invalidation { keys: Some(keys), is_redirected: false, writer: None };
                audience.members()[part].iter().for_each(|it| self.on_invalidation(*it, &keys));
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
                self.pool = Pool::with_limit(self.most_spare_bytes);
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
        let is_array = push[0] == b'>' && connection.wire_protocol == Protocol::Resp2;
        self.send_unasked(recipient, if is_array { b"*" } else { &push[..1] }, push, 1);
    }

    /// In RESP2, only a subscriber to which a tracker redirects can be told anything.
    fn on_invalidation(&mut self, recipient: Recipient, invalidation: &Invalidation) {
        let Some(connection) = addressee(&mut self.connections, recipient) else { return };
        let (opening, null): (&[u8], &'static [u8]) = match connection.wire_protocol {
            Protocol::Resp3 => (b">2\r\n$10\r\ninvalidate\r\n", b"_\r\n"),
            Protocol::Resp2 if invalidation.is_redirected && connection.session.is_subscribed() => {
                (b"*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n", b"$-1\r\n")
            }
            Protocol::Resp2 => return,
        };
        let all = Bytes::from_static(null);
        self.send_unasked(recipient, opening, invalidation.keys.as_ref().unwrap_or(&all), 0);
    }

    /// Sends `opening`, and then `body` from `start` on.
    fn send_unasked(&mut self, recipient: Recipient, opening: &[u8], body: &Bytes, start: usize) {
        let token = recipient.token as usize;
        let connection = occupant(&mut self.connections, token);
        if connection.dropped || connection.is_finishing() {
            return;
        }
        let outbox = connection.outbox_for_pushes();
        outbox.push(Piece::Copied(opening), &mut self.pool);
        if body.len() < SHARED_PUSH_LEN {
            outbox.push(Piece::Copied(&body[start..]), &mut self.pool);
        } else {
            outbox.push(Piece::Shared(&body.slice(start..)), &mut self.pool);
        }
        self.check_output(token, false);
        self.flag(token);
    }

    fn on_notice(&mut self, recipient: Recipient, notice: Notice) {
        let token = recipient.token as usize;
        let Some(connection) = addressee(&mut self.connections, recipient) else { return };
        match notice {
            Notice::Close => self.on_broken(token),
            Notice::CloseAfterReply => self.on_input_ended(token),
            Notice::Invalidate(invalidation) => self.on_invalidation(recipient, &invalidation),
            Notice::RedirectBroken(_) if connection.wire_protocol == Protocol::Resp2 => {}
            Notice::RedirectBroken(id) => {
                let push = format!(">2\r\n$21\r\ntracking-redir-broken\r\n:{id}\r\n");
                self.on_push(recipient, &push.into());
            }
            Notice::Unsubscribed(push) => {
                connection.must_recount = true;
                if connection.phase != Phase::InFlight {
                    connection.recount_subscriptions(&self.server.listeners);
                }
                self.on_push(recipient, &push);
            }
            Notice::Concluded => self.review_awaiting(),
            Notice::Interrupt { with_error } => self.interrupt_awaiting(token, with_error),
            Notice::Wake => self.tasks.ask(connection, WaiterTask::Retry),
            Notice::Served(_) | Notice::Reply(..) if connection.dropped => {}
            Notice::Reply(reply, protocol) => {
                (connection.awaited_replies, connection.wire_protocol) =
                    (connection.awaited_replies - 1, protocol);
                connection.outbox.push(Piece::Copied(&reply), &mut self.pool);
                let gathers = connection.gathers_replies();
                if connection.session.awaited.is_some() {
                    self.review_awaiting();
                }
                self.check_output(token, false);
                if !gathers {
                    self.flag(token);
                }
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

/// The connection, unless it has closed or left.
pub(super) fn addressee(
    connections: &mut [Option<Connection>],
    recipient: Recipient,
) -> Option<&mut Connection> {
    let connection = connections.get_mut(recipient.token as usize)?.as_mut();
    connection.filter(|connection| connection.session.caller.recipient.id == recipient.id)
}
