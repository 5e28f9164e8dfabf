//! Connections between machines. As over TCP, bytes are late or held up, but never out of order.

use std::collections::BTreeMap;

use crate::base::{Millis, MonoMillis};

/// Sentinels come first, and then nodes.
pub type Machine = usize;

/// One end of a connection. The dialling end is even, and its peer is the next number.
pub type Socket = usize;

pub enum Packet {
    Dial,
    Accepted,
    Data(Vec<u8>),
    Closed,
}

#[derive(Default)]
pub struct Network {
    pub most_delay: u64,
    /// The machine of each socket, and when the last packet for it is due.
    sockets: Vec<(Machine, MonoMillis)>,
    in_flight: BTreeMap<(MonoMillis, u64), (Socket, Packet)>,
    sent: u64,
    cut_until: BTreeMap<(Machine, Machine), MonoMillis>,
    stalled_until: BTreeMap<Machine, MonoMillis>,
}

impl Network {
    pub fn pair(&mut self, from: Machine, to: Machine) -> Socket {
        self.sockets.extend([from, to].map(|machine| (machine, MonoMillis(0))));
        self.sockets.len() - 2
    }

    pub fn machine(&self, socket: Socket) -> Machine {
        self.sockets[socket].0
    }

    pub fn cut(&mut self, one: Machine, other: Machine, until: MonoMillis) {
        for pair in [(one, other), (other, one)] {
            self.cut_until.insert(pair, until.max(self.joined_at(pair.0, pair.1)));
        }
    }

    pub fn joined_at(&self, from: Machine, to: Machine) -> MonoMillis {
        self.cut_until.get(&(from, to)).copied().unwrap_or_default()
    }

    pub fn stall(&mut self, machine: Machine, until: MonoMillis) {
        self.stalled_until.insert(machine, until.max(self.runs_at(machine)));
    }

    pub fn runs_at(&self, machine: Machine) -> MonoMillis {
        self.stalled_until.get(&machine).copied().unwrap_or_default()
    }

    pub fn send(&mut self, from: Socket, packet: Packet, now: MonoMillis, rng: &mut fastrand::Rng) {
        let leaves = now.max(self.joined_at(self.machine(from), self.machine(from ^ 1)));
        let due = &mut self.sockets[from ^ 1].1;
        *due = (leaves + Millis(rng.u64(1..=self.most_delay))).max(*due);
        self.sent += 1;
        self.in_flight.insert((*due, self.sent), (from ^ 1, packet));
    }

    pub fn next_due(&self) -> Option<MonoMillis> {
        self.in_flight.first_key_value().map(|((due, _), _)| *due)
    }

    /// A packet that has arrived, and the socket that it is for.
    pub fn receive(&mut self, now: MonoMillis) -> Option<(Socket, Packet)> {
        loop {
            let first = self.in_flight.first_entry().filter(|entry| entry.key().0 <= now)?;
            let ((_, order), (socket, packet)) = first.remove_entry();
            match self.runs_at(self.machine(socket)) {
                later if later > now => {
                    let due = &mut self.sockets[socket].1;
                    *due = later.max(*due);
                    self.in_flight.insert((later, order), (socket, packet));
                }
                _ => return Some((socket, packet)),
            }
        }
    }
}
