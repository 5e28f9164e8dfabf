//! The bytes on the cluster bus. Numbers are big-endian.
//!
//! ```text
//!    0  "RCmb", length u32, version u16, port u16, type u16, gossip count u16
//!   16  current epoch u64, sender's epoch u64, replication offset u64, sender's ID
//!   80  slots (2048), primary's ID, IP address (46)
//! 2214  extension count u16, unused (30), other port u16, bus port u16, flags u16, state, marks (3)
//! 2256  the body
//! ```

use bitflags::bitflags;
use bytes::{Buf, BufMut};

use super::{Message, NodeHost, NodeId};
use crate::base::SlotSet;

pub const HEADER_LEN: usize = 2256;
const SIGNATURE: &[u8; 4] = b"RCmb";
const VERSION: u16 = 1;
const IP_LEN: usize = 46;
/// The longest host name or node name.
const NAME_LIMIT: usize = 255;

/// In the order of their numbers, as `CLUSTER INFO` names them.
pub const KINDS: [&str; 11] = [
    "ping",
    "pong",
    "meet",
    "fail",
    "publish",
    "auth-req",
    "auth-ack",
    "update",
    "mfstart",
    "module",
    "publishshard",
];

bitflags! {
    /// What is said of a node.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct Flags: u16 {
        const PRIMARY = 1;
        const REPLICA = 1 << 1;
        const SUSPECTED = 1 << 2;
        const FAILED = 1 << 3;
        const MYSELF = 1 << 4;
        const NO_ADDRESS = 1 << 6;
        const NO_FAILOVER = 1 << 9;
    }

    /// What is said of a packet.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct Marks: u8 {
        /// The sender holds writes back for a manual failover, so its offset is final.
        const PAUSED = 1;
        /// The vote is for an operator's failover, so the primary need not have failed.
        const FORCED = 1 << 1;
        const TAKES_EXTENSIONS = 1 << 2;
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Packet {
    pub sender: NodeId,
    pub current_epoch: u64,
    /// These two are its primary's, if the sender is a replica.
    pub epoch: u64,
    pub slots: SlotSet,
    pub offset: u64,
    pub primary: Option<NodeId>,
    pub contact: Contact,
    pub is_up: bool,
    pub marks: Marks,
    pub body: Body,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Contact {
    pub ip: Option<NodeHost>,
    /// For plain clients and for TLS. The second comes first in a cluster that uses TLS.
    pub ports: [u16; 2],
    pub bus_port: u16,
    pub flags: Flags,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Body {
    Heartbeat(Beat, Vec<Gossip>, Vec<Extension>),
    Failed(NodeId),
    Publish(Message),
    VoteRequest,
    Vote,
    /// A newer claim than the receiver has made.
    Update {
        epoch: u64,
        owner: NodeId,
        slots: SlotSet,
    },
    FailoverRequest,
    /// A type that slotwise has no use for.
    Other(u16),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Beat {
    Ping,
    Pong,
    Meet,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gossip {
    pub id: NodeId,
    /// In Unix seconds, or zero.
    pub pinged_at: u32,
    pub answered_at: u32,
    pub contact: Contact,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Extension {
    Hostname(String),
    Name(String),
    Forgotten { id: NodeId, seconds: u64 },
    Shard(NodeId),
}

/// The length of the packet that starts with these bytes, unless none can.
pub(super) fn declared_len(start: &[u8; 8]) -> Option<usize> {
    let len = start.strip_prefix(SIGNATURE)?.get_u32() as usize;
    (len >= HEADER_LEN).then_some(len)
}

/// The sender that a packet names, once that much of it has arrived.
pub(super) fn declared_sender(start: &[u8]) -> Option<NodeId> {
    NodeId::parse(start.get(40..40 + NodeId::LEN)?)
}

/// Whether a name can stand in the file and in replies as it is.
fn is_plain_name(name: &[u8]) -> bool {
    name.len() <= NAME_LIMIT
        && name.iter().all(|byte| byte.is_ascii_graphic() && !b",=\"'\\".contains(byte))
}

impl Body {
    /// Its number on the wire.
    pub fn kind(&self) -> u16 {
        match self {
            Self::Heartbeat(beat, ..) => *beat as u16,
            Self::Failed(_) => 3,
            Self::Publish(message) if message.is_sharded => 10,
            Self::Publish(_) => 4,
            Self::VoteRequest => 5,
            Self::Vote => 6,
            Self::Update { .. } => 7,
            Self::FailoverRequest => 8,
            Self::Other(kind) => *kind,
        }
    }
}

impl Packet {
    /// `bytes` is exactly one packet. `None` if it is malformed.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut input = Input(bytes);
        declared_len(input.array()?).filter(|len| *len == bytes.len())?;
        let [version, port, kind, gossip_count] = input.shorts()?;
        let [current_epoch, epoch, offset] = [input.long()?, input.long()?, input.long()?];
        let (sender, slots) = (input.id()?, SlotSet::from_bytes(input.array()?));
        let primary = match input.array::<{ NodeId::LEN }>()? {
            [0, ..] => None,
            id => Some(NodeId::parse(id)?),
        };
        let (ip, [extension_count], _) = (input.ip()?, input.shorts()?, input.array::<30>()?);
        let ([other_port, bus_port, flags], &[state, marks, _, _]) =
            (input.shorts()?, input.array()?);
        let (flags, marks) = (Flags::from_bits_truncate(flags), Marks::from_bits_truncate(marks));
        let body = match kind {
            _ if version != VERSION => return None,
            0..=2 => {
                let gossip = (0..gossip_count).map(|_| input.gossip()).collect::<Option<_>>()?;
                let mut extensions = Vec::new();
                for _ in (0..extension_count).filter(|_| marks.contains(Marks::TAKES_EXTENSIONS)) {
                    extensions.extend(input.extension()?);
                }
                let beat = [Beat::Ping, Beat::Pong, Beat::Meet][usize::from(kind)];
                Body::Heartbeat(beat, gossip, extensions)
            }
            3 => Body::Failed(input.id()?),
            4 | 10 => {
                let lens = [input.word()?, input.word()?];
                let [channel, text] = lens.map(|len| input.take(len as usize).map(Vec::from));
                Body::Publish(Message { is_sharded: kind == 10, channel: channel?, text: text? })
            }
            5 => Body::VoteRequest,
            6 => Body::Vote,
            7 => Body::Update {
                epoch: input.long()?,
                owner: input.id()?,
                slots: SlotSet::from_bytes(input.array()?),
            },
            8 => Body::FailoverRequest,
            _ => input.take(input.0.len()).map(|_| Body::Other(kind))?,
        };
        let contact = Contact { ip, ports: [port, other_port], bus_port, flags };
        let is_up = state == 0;
        input.0.is_empty().then_some(Self {
            sender,
            current_epoch,
            epoch,
            slots,
            offset,
            primary,
            contact,
            is_up,
            marks,
            body,
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let (gossip, extensions) = match &self.body {
            Body::Heartbeat(_, gossip, extensions) => (&gossip[..], &extensions[..]),
            _ => Default::default(),
        };
        let Contact { ip, ports, bus_port, flags } = self.contact;
        let mut out = Vec::with_capacity(HEADER_LEN + 104 * gossip.len() + 128);
        out.put_slice(SIGNATURE);
        out.put_u32(0);
        put_shorts(&mut out, &[VERSION, ports[0], self.body.kind(), gossip.len() as u16]);
        [self.current_epoch, self.epoch, self.offset].into_iter().for_each(|it| out.put_u64(it));
        out.put_slice(self.sender.as_ref());
        self.slots.write(&mut out);
        put_padded(&mut out, self.primary.as_ref().map_or(&[], AsRef::as_ref), NodeId::LEN);
        put_ip(&mut out, ip);
        out.put_u16(extensions.len() as u16);
        out.put_bytes(0, 30);
        put_shorts(&mut out, &[ports[1], bus_port, flags.bits()]);
        out.put_slice(&[u8::from(!self.is_up), self.marks.bits(), 0, 0]);
        gossip.iter().for_each(|gossip| gossip.write(&mut out));
        extensions.iter().for_each(|extension| extension.write(&mut out));
        match &self.body {
            Body::Failed(id) => out.put_slice(id.as_ref()),
            Body::Publish(Message { channel, text, .. }) => {
                [channel, text].into_iter().for_each(|it| out.put_u32(it.len() as u32));
                [channel, text].into_iter().for_each(|it| out.put_slice(it));
            }
            Body::Update { epoch, owner, slots } => {
                out.put_u64(*epoch);
                out.put_slice(owner.as_ref());
                slots.write(&mut out);
            }
            _ => {}
        }
        let len = (out.len() as u32).to_be_bytes();
        out[4..8].copy_from_slice(&len);
        out
    }
}

impl Gossip {
    fn write(&self, out: &mut Vec<u8>) {
        let Contact { ip, ports, bus_port, flags } = self.contact;
        out.put_slice(self.id.as_ref());
        [self.pinged_at, self.answered_at].into_iter().for_each(|it| out.put_u32(it));
        put_ip(out, ip);
        put_shorts(out, &[ports[0], bus_port, flags.bits(), ports[1], 0]);
    }
}

impl Extension {
    fn write(&self, out: &mut Vec<u8>) {
        let (kind, data) = match self {
            Self::Hostname(name) => (0, [name.as_bytes(), b"\0"].concat()),
            Self::Name(name) => (1, [name.as_bytes(), b"\0"].concat()),
            Self::Forgotten { id, seconds } => (2, [id.as_ref(), &seconds.to_be_bytes()].concat()),
            Self::Shard(id) => (3, id.as_ref().into()),
        };
        let len = data.len().next_multiple_of(8);
        out.put_u32(8 + len as u32);
        put_shorts(out, &[kind, 0]);
        put_padded(out, &data, len);
    }
}

fn put_shorts(out: &mut Vec<u8>, shorts: &[u16]) {
    shorts.iter().for_each(|short| out.put_u16(*short));
}

fn put_padded(out: &mut Vec<u8>, bytes: &[u8], len: usize) {
    out.put_slice(bytes);
    out.put_bytes(0, len - bytes.len());
}

fn put_ip(out: &mut Vec<u8>, ip: Option<NodeHost>) {
    put_padded(out, ip.map(|ip| ip.to_string()).unwrap_or_default().as_bytes(), IP_LEN);
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn array<const N: usize>(&mut self) -> Option<&'a [u8; N]> {
        self.take(N)?.first_chunk()
    }

    fn shorts<const N: usize>(&mut self) -> Option<[u16; N]> {
        self.take(2 * N).map(|mut bytes| std::array::from_fn(|_| bytes.get_u16()))
    }

    fn word(&mut self) -> Option<u32> {
        self.0.try_get_u32().ok()
    }

    fn long(&mut self) -> Option<u64> {
        self.0.try_get_u64().ok()
    }

    fn id(&mut self) -> Option<NodeId> {
        NodeId::parse(self.take(NodeId::LEN)?)
    }

    /// Anything but an address or a host name is taken as none.
    fn ip(&mut self) -> Option<Option<NodeHost>> {
        self.take(IP_LEN).map(|field| NodeHost::parse(str::from_utf8(before_zero(field)).ok()?))
    }

    fn gossip(&mut self) -> Option<Gossip> {
        let (id, pinged_at, answered_at, ip) = (self.id()?, self.word()?, self.word()?, self.ip()?);
        let [port, bus_port, flags, other_port, _] = self.shorts()?;
        let flags = Flags::from_bits_truncate(flags);
        let contact = Contact { ip, ports: [port, other_port], bus_port, flags };
        Some(Gossip { id, pinged_at, answered_at, contact })
    }

    /// The inner `None` is for one that is well formed and of no use.
    fn extension(&mut self) -> Option<Option<Extension>> {
        let (len, [kind, _]) = (self.word()? as usize, self.shorts()?);
        let mut data = Input(self.take(len.checked_sub(8).filter(|len| len.is_multiple_of(8))?)?);
        let name = Some(before_zero(data.0)).filter(|name| is_plain_name(name));
        let name = || name.map(|name| String::from_utf8_lossy(name).into_owned());
        Some(match kind {
            0 => name().map(Extension::Hostname),
            1 => name().map(Extension::Name),
            2 => Some(Extension::Forgotten { id: data.id()?, seconds: data.long()? }),
            3 => data.id().map(Extension::Shard),
            _ => None,
        })
    }
}

fn before_zero(field: &[u8]) -> &[u8] {
    &field[..memchr::memchr(0, field).unwrap_or(field.len())]
}
