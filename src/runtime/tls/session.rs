//! One connection's TLS, without I/O. It has no buffers of its own while it is idle.

use std::io;

use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncryptError, UnbufferedStatus, WriteTraffic,
};
use rustls::{CommonState, Error};

use super::certificate::Certificate;

/// The most of an unfinished handshake message or record that a peer can make a session hold.
const HELD_LIMIT: usize = 32 * 1024;
const RECORD_LEN: usize = 16 * 1024;
/// What a record adds at most: a header, a nonce and a tag.
const RECORD_OVERHEAD: usize = 29;

pub struct Session {
    side: Side,
    /// Received, but not a whole message yet.
    held: Vec<u8>,
    has_ended: bool,
    has_failed: bool,
    /// For the peer.
    pub outgoing: Vec<u8>,
}

enum Side {
    Server(UnbufferedServerConnection),
    Client(UnbufferedClientConnection),
}

/// What to write once all input has been dealt with.
#[derive(Clone, Copy)]
enum Errand<'a> {
    Nothing,
    Seal(&'a [u8]),
    Close,
}

enum Progress {
    Going,
    PeerClosed,
    Done,
}

impl From<UnbufferedServerConnection> for Session {
    fn from(connection: UnbufferedServerConnection) -> Self {
        Self::new(Side::Server(connection))
    }
}

impl From<UnbufferedClientConnection> for Session {
    fn from(connection: UnbufferedClientConnection) -> Self {
        let mut session = Self::new(Side::Client(connection));
        // This only writes out the hello. A failure would show in the next call.
        _ = session.run(Errand::Nothing, &mut |_| {});
        session
    }
}

impl Session {
    fn new(side: Side) -> Self {
        Self { side, held: Vec::new(), has_ended: false, has_failed: false, outgoing: Vec::new() }
    }

    fn state(&self) -> &CommonState {
        match &self.side {
            Side::Server(connection) => connection,
            Side::Client(connection) => connection,
        }
    }

    #[inline]
    pub fn is_handshaking(&self) -> bool {
        self.state().is_handshaking()
    }

    /// The peer has said that it will send no more.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The common name in the peer's certificate, once the handshake has proved it.
    pub fn peer_name(&self) -> Option<&[u8]> {
        let chain = self.state().peer_certificates().filter(|_| !self.is_handshaking())?;
        Certificate::parse(chain.first()?).ok()?.common_name().ok()?
    }

    /// Keeps `bytes` for the next [`Self::receive`].
    pub fn hold(&mut self, bytes: &[u8]) -> io::Result<()> {
        check_held(self.held.len() + bytes.len())?;
        self.held.extend_from_slice(bytes);
        Ok(())
    }

    /// Gives `deliver` the contents of each whole record. They are decrypted in `scratch`, which
    /// connections can share. After a failure, `outgoing` may have an alert.
    pub fn receive(
        &mut self,
        bytes: &[u8],
        scratch: &mut Vec<u8>,
        mut deliver: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        if self.has_ended {
            Ok(())
        } else if self.held.is_empty() {
            scratch.clear();
            scratch.extend_from_slice(bytes);
            let used = self.advance(scratch, Errand::Nothing, &mut deliver)?;
            self.hold(&scratch[used..])
        } else {
            self.held.extend_from_slice(bytes);
            self.run(Errand::Nothing, &mut deliver)?;
            self.held.shrink_to(if self.held.is_empty() { 0 } else { HELD_LIMIT });
            check_held(self.held.len())
        }
    }

    /// Adds `plain` to `outgoing`, in as few records as can hold it. The handshake must be over.
    pub fn seal(&mut self, plain: &[u8]) -> io::Result<()> {
        self.run(Errand::Seal(plain), &mut |_| {})
    }

    /// Adds to `outgoing` the notice that nothing more will come.
    pub fn close(&mut self) {
        if !self.is_handshaking() {
            _ = self.run(Errand::Close, &mut |_| {});
        }
    }

    fn run(&mut self, errand: Errand, deliver: &mut impl FnMut(&[u8])) -> io::Result<()> {
        let mut held = std::mem::take(&mut self.held);
        let used = self.advance(&mut held, errand, deliver)?;
        held.drain(..used);
        self.held = held;
        Ok(())
    }

    /// Says how much of `input` is no longer needed.
    fn advance(
        &mut self,
        input: &mut [u8],
        errand: Errand,
        deliver: &mut impl FnMut(&[u8]),
    ) -> io::Result<usize> {
        if self.has_failed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let (mut used, mut failure) = (0, None);
        // A failure leaves an alert to be written out.
        while failure.is_none() || self.state().wants_write() && !self.has_failed {
            let (rest, outgoing) = (&mut input[used..], &mut self.outgoing);
            let (discarded, progress) = match &mut self.side {
                Side::Server(side) => {
                    step(side.process_tls_records(rest), errand, outgoing, deliver)
                }
                Side::Client(side) => {
                    step(side.process_tls_records(rest), errand, outgoing, deliver)
                }
            };
            used += discarded;
            match progress {
                Ok(Progress::Going) => {}
                Ok(Progress::PeerClosed) => self.has_ended = true,
                Ok(Progress::Done) if failure.is_none() => {
                    return Ok(if self.has_ended { input.len() } else { used });
                }
                Err(error) if failure.is_none() => failure = Some(error),
                _ => self.has_failed = true,
            }
        }
        self.has_failed = true;
        Err(io::Error::other(format!("TLS: {}", failure.expect("only a failure ends the loop"))))
    }
}

fn check_held(len: usize) -> io::Result<()> {
    if len > HELD_LIMIT {
        return Err(io::Error::other(format!("TLS: a message is over {HELD_LIMIT} bytes")));
    }
    Ok(())
}

/// Also gives how much input is no longer needed.
#[inline]
fn step<Data>(
    status: UnbufferedStatus<Data>,
    errand: Errand,
    outgoing: &mut Vec<u8>,
    deliver: &mut impl FnMut(&[u8]),
) -> (usize, Result<Progress, Error>) {
    let mut discarded = status.discard;
    let progress = status.state.and_then(|state| {
        match (state, errand) {
            (ConnectionState::ReadTraffic(mut traffic), _) => {
                while let Some(record) = traffic.next_record().transpose()? {
                    discarded += record.discard;
                    deliver(record.payload);
                }
            }
            (ConnectionState::EncodeTlsData(mut message), _) => {
                append(outgoing, 0, |space| match message.encode(space) {
                    Err(EncodeError::InsufficientSize(size)) => {
                        Err(EncryptError::InsufficientSize(size))
                    }
                    written => Ok(written.unwrap_or(0)),
                })?;
            }
            (ConnectionState::TransmitTlsData(messages), _) => messages.done(),
            (ConnectionState::PeerClosed, _) => return Ok(Progress::PeerClosed),
            (ConnectionState::WriteTraffic(traffic), _) => {
                return write(traffic, errand, outgoing).map(|()| Progress::Done);
            }
            (_, Errand::Seal(_)) => return Err(Error::HandshakeNotComplete),
            _ => return Ok(Progress::Done),
        }
        Ok(Progress::Going)
    });
    (discarded, progress)
}

#[inline]
fn write<Data>(
    mut traffic: WriteTraffic<Data>,
    errand: Errand,
    outgoing: &mut Vec<u8>,
) -> Result<(), Error> {
    match errand {
        Errand::Nothing => Ok(()),
        Errand::Seal(plain) => {
            let len = plain.len() + plain.len().div_ceil(RECORD_LEN) * RECORD_OVERHEAD;
            append(outgoing, len, |space| traffic.encrypt(plain, space))
        }
        Errand::Close => append(outgoing, 0, |space| traffic.queue_close_notify(space)),
    }
}

/// Has `fill` write at the end of `outgoing`, first with `len` bytes of space.
#[inline]
fn append(
    outgoing: &mut Vec<u8>,
    mut len: usize,
    mut fill: impl FnMut(&mut [u8]) -> Result<usize, EncryptError>,
) -> Result<(), Error> {
    let start = outgoing.len();
    loop {
        outgoing.resize(start + len, 0);
        let written = fill(&mut outgoing[start..]);
        outgoing.truncate(start + *written.as_ref().unwrap_or(&0));
        match written {
            Ok(_) => return Ok(()),
            Err(EncryptError::InsufficientSize(size)) => len = size.required_size,
            Err(EncryptError::EncryptExhausted) => return Err(Error::EncryptError),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::Arc;

    use super::super::Context;
    use super::*;
    use crate::control::config::TlsSettings;

    /// Two ends that know each other by one self-signed certificate.
    fn context(protocols: &str, fragment_len: Option<usize>) -> Context {
        let made = rcgen::generate_simple_self_signed([]).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
        let path = Some(file.path().to_owned());
        let mut context = Context::load(&TlsSettings {
            cert_file: path.clone(),
            key_file: path.clone(),
            ca_cert_file: path,
            protocols: protocols.into(),
            ..TlsSettings::default()
        })
        .unwrap();
        Arc::make_mut(&mut context.server).max_fragment_size = fragment_len;
        Arc::make_mut(&mut context.client).max_fragment_size = fragment_len;
        context
    }

    /// Moves what `from` has to say, in pieces of random sizes, and gives what `to` read.
    fn pass(from: &mut Session, to: &mut Session, rng: &mut fastrand::Rng) -> io::Result<Vec<u8>> {
        let (sent, mut read) = (std::mem::take(&mut from.outgoing), Vec::new());
        let most = 1 << rng.u32(..17);
        for piece in sent.chunks(rng.usize(1..=most)) {
            to.receive(piece, &mut Vec::new(), |plain| read.extend_from_slice(plain))?;
        }
        Ok(read)
    }

    fn contexts() -> Vec<Context> {
        let of = |protocols| [None, Some(32), Some(200)].map(|len| context(protocols, len));
        ["TLSv1.2", "TLSv1.3"].into_iter().flat_map(of).collect()
    }

    #[test]
    fn bytes_arrive_whole_however_they_are_cut() {
        let mut rng = fastrand::Rng::with_seed(1);
        for context in contexts().iter().cycle().take(60) {
            let (mut client, mut server) =
                (context.connect("").unwrap(), context.accept().unwrap());
            while client.is_handshaking() || server.is_handshaking() {
                pass(&mut client, &mut server, &mut rng).unwrap();
                pass(&mut server, &mut client, &mut rng).unwrap();
            }
            assert_eq!(server.peer_name(), Some(&b"rcgen self signed cert"[..]));
            let plain: Vec<u8> = (0..rng.usize(1..40_000)).map(|at| at as u8).collect();
            client.seal(&plain).unwrap();
            client.close();
            assert!(pass(&mut client, &mut server, &mut rng).unwrap() == plain);
            assert!(server.has_ended() && server.held.capacity() == 0);
            server.seal(b"still answered").unwrap();
            assert_eq!(pass(&mut server, &mut client, &mut rng).unwrap(), b"still answered");
        }
    }

    #[test]
    fn a_damaged_byte_never_changes_what_is_read() {
        let (mut rng, mut failures) = (fastrand::Rng::with_seed(2), 0);
        for context in contexts().iter().cycle().take(600) {
            let mut ends = [context.connect("").unwrap(), context.accept().unwrap()];
            let damaged = rng.usize(..6);
            for flight in 0..8 {
                let [from, to] = &mut ends;
                if !from.is_handshaking() {
                    _ = from.seal(b"PING");
                }
                if flight == damaged && !from.outgoing.is_empty() {
                    let at = rng.usize(..from.outgoing.len());
                    from.outgoing[at] ^= 1 << rng.u8(..8);
                }
                match pass(from, to, &mut rng) {
                    Ok(read) => assert!(read.chunks(4).all(|word| word == b"PING")),
                    Err(_) => failures += 1,
                }
                ends.reverse();
            }
        }
        assert!(failures > 500, "{failures}");
    }

    #[test]
    fn an_endless_handshake_message_is_refused() {
        let mut server = context("", None).accept().unwrap();
        let mut feed = |bytes: &[u8]| server.receive(bytes, &mut Vec::new(), |_| {});
        // A record with the header of a hello of 60,000 bytes, then records of one byte each.
        feed(&[22, 3, 1, 0, 4, 1, 0, 0xea, 0x60]).unwrap();
        let refusal = (0..HELD_LIMIT).find_map(|_| feed(&[22, 3, 1, 0, 1, 0].repeat(50)).err());
        assert_eq!(refusal.unwrap().to_string(), "TLS: a message is over 32768 bytes");
    }
}
