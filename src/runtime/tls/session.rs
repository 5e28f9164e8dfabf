//! One connection's TLS, without I/O. It has no buffers while it is idle.
#![expect(unsafe_code, reason = "it spares each record a copy, and a buffer its zeros")]

use std::io::{self, Read, Write};
use std::mem::{self, MaybeUninit};

use openssl::nid::Nid;
use openssl::ssl::{self, ErrorCode, Ssl, SslStream};

use super::error::explain;

/// The most that a peer can send while its hello waits for a turn.
const HELD_LIMIT: usize = 32 * 1024;
/// A peer that provokes alerts is closed once this many bytes are waiting for it.
const UNREAD_LIMIT: usize = 256 * 1024;
const RECORD_LEN: usize = 16 * 1024;
/// What a record adds with the usual ciphers: a header, a nonce and a tag.
const RECORD_OVERHEAD: usize = 29;

pub struct Session {
    stream: SslStream<Pipe>,
    /// Received, but not yet given to OpenSSL.
    held: Vec<u8>,
    is_handshaking: bool,
    has_ended: bool,
    has_failed: bool,
    /// For the peer.
    pub outgoing: Vec<u8>,
}

/// What OpenSSL takes for the socket. Both ends are lent to it for one call of the session.
#[derive(Default)]
struct Pipe {
    /// Invariant: it is empty, except inside [`Session::lend`].
    incoming: &'static [u8],
    outgoing: Vec<u8>,
}

impl Read for Pipe {
    #[inline]
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.incoming.is_empty() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.incoming.read(into)
    }
}

impl Write for Pipe {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outgoing.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Session {
    pub(super) fn new(ssl: Ssl) -> io::Result<Self> {
        Ok(Self {
            stream: SslStream::new(ssl, Pipe::default())?,
            held: Vec::new(),
            is_handshaking: true,
            has_ended: false,
            has_failed: false,
            outgoing: Vec::new(),
        })
    }

    #[inline]
    pub fn is_handshaking(&self) -> bool {
        self.is_handshaking
    }

    /// The peer has said that it will send no more.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The first common name in the peer's certificate, once the handshake has proved it.
    pub fn peer_name(&self) -> Option<Vec<u8>> {
        let certificate = self.stream.ssl().peer_certificate().filter(|_| !self.is_handshaking)?;
        let name = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next()?;
        name.data().to_string().ok().map(String::into_bytes)
    }

    /// Keeps `bytes` for the next [`Self::receive`].
    pub fn hold(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.held.len() + bytes.len() > HELD_LIMIT {
            return Err(io::Error::other(format!("TLS: a hello is over {HELD_LIMIT} bytes")));
        }
        self.held.extend_from_slice(bytes);
        Ok(())
    }

    /// Gives `deliver` the contents of each whole record. After a failure, `outgoing` may have an
    /// alert.
    pub fn receive(&mut self, bytes: &[u8], mut deliver: impl FnMut(&[u8])) -> io::Result<()> {
        let (was_open, unsent) = (!self.is_handshaking, self.outgoing.len());
        for input in [&mem::take(&mut self.held), bytes] {
            if !self.has_ended && (self.is_handshaking || !input.is_empty()) {
                self.lend(input, |session| match session.decrypt(&mut deliver) {
                    Err(error) if error.code() == ErrorCode::WANT_READ => Ok(()),
                    outcome => outcome,
                })?;
            }
        }
        if was_open && self.outgoing.len() > unsent.max(UNREAD_LIMIT) {
            return Err(io::Error::other("TLS: the peer does not read the alerts that it causes"));
        }
        Ok(())
    }

    #[inline]
    fn decrypt(&mut self, deliver: &mut impl FnMut(&[u8])) -> Result<(), ssl::Error> {
        if self.is_handshaking {
            self.stream.do_handshake().inspect(|()| super::forget_errors())?;
            self.is_handshaking = false;
        }
        // OpenSSL does not read ahead, and any record fits here, so it keeps nothing back.
        let mut plain = [MaybeUninit::uninit(); RECORD_LEN];
        while !self.has_ended && !self.stream.get_ref().incoming.is_empty() {
            match self.stream.ssl_read_uninit(&mut plain) {
                // SAFETY: OpenSSL has written that many bytes.
                Ok(len) => deliver(unsafe { plain[..len].assume_init_ref() }),
                Err(error) if error.code() == ErrorCode::ZERO_RETURN => self.has_ended = true,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Adds `plain` to `outgoing`, in as few records as can hold it. The handshake must be over.
    pub fn encrypt(&mut self, plain: &[u8]) -> io::Result<()> {
        self.outgoing.reserve(plain.len() + plain.len().div_ceil(RECORD_LEN) * RECORD_OVERHEAD);
        // Without OpenSSL's mode for partial writes, a success is for all of it.
        self.lend(&[], |session| session.stream.ssl_write(plain).map(drop))
    }

    /// Adds to `outgoing` the notice that nothing more will come.
    pub fn close(&mut self) {
        if !self.is_handshaking {
            _ = self.lend(&[], |session| session.stream.shutdown().map(drop));
        }
    }

    /// Runs `act` with the pipe connected to `input` and to `outgoing`. A failure is final.
    #[inline]
    fn lend(
        &mut self,
        input: &[u8],
        act: impl FnOnce(&mut Self) -> Result<(), ssl::Error>,
    ) -> io::Result<()> {
        if mem::replace(&mut self.has_failed, true) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        // SAFETY: the pipe gives it up below. If `act` panics, `has_failed` stays set, and then
        // nothing reads the pipe again.
        let incoming = unsafe { &*std::ptr::from_ref(input) };
        *self.stream.get_mut() = Pipe { incoming, outgoing: mem::take(&mut self.outgoing) };
        let outcome = act(self);
        self.outgoing = mem::take(self.stream.get_mut()).outgoing;
        self.has_failed = outcome.is_err();
        outcome.map_err(|error| explain(&error, self.stream.ssl()))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::super::Context;
    use super::*;
    use crate::control::config::TlsSettings;
    use crate::runtime::tls::Peers;

    /// Two ends that know each other by one self-signed certificate.
    fn context(protocols: &str) -> Context {
        let made = rcgen::generate_simple_self_signed([]).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
        let path = Some(file.path().to_owned());
        Context::load(&TlsSettings {
            cert_file: path.clone(),
            key_file: path.clone(),
            ca_cert_file: path,
            protocols: protocols.into(),
            ..TlsSettings::default()
        })
        .unwrap()
    }

    /// Moves what `from` has to say, in pieces of random sizes, and gives what `to` read.
    fn pass(from: &mut Session, to: &mut Session, rng: &mut fastrand::Rng) -> io::Result<Vec<u8>> {
        let (sent, mut read) = (mem::take(&mut from.outgoing), Vec::new());
        let most = 1 << rng.u32(..17);
        for piece in sent.chunks(rng.usize(1..=most)) {
            to.receive(piece, |plain| read.extend_from_slice(plain))?;
        }
        Ok(read)
    }

    /// A client and a server, after their handshake.
    fn connected(context: &Context, rng: &mut fastrand::Rng) -> (Session, Session) {
        let (mut client, mut server) =
            (context.connect("").unwrap(), context.accept(Peers::Clients).unwrap());
        while client.is_handshaking() || server.is_handshaking() {
            pass(&mut client, &mut server, rng).unwrap();
            pass(&mut server, &mut client, rng).unwrap();
        }
        (client, server)
    }

    #[test]
    fn bytes_arrive_whole_however_they_are_cut() {
        let mut rng = fastrand::Rng::with_seed(1);
        for context in ["TLSv1.2", "TLSv1.3"].map(context).iter().cycle().take(60) {
            let (mut client, mut server) = connected(context, &mut rng);
            assert_eq!(server.peer_name().unwrap(), b"rcgen self signed cert");
            let plain: Vec<u8> = (0..rng.usize(1..40_000)).map(|at| at as u8).collect();
            client.encrypt(&plain).unwrap();
            client.close();
            assert!(pass(&mut client, &mut server, &mut rng).unwrap() == plain);
            assert!(server.has_ended());
            server.encrypt(b"still answered").unwrap();
            assert_eq!(pass(&mut server, &mut client, &mut rng).unwrap(), b"still answered");
        }
    }

    #[test]
    fn a_damaged_byte_never_changes_what_is_read() {
        let (mut rng, mut failures) = (fastrand::Rng::with_seed(2), 0);
        for context in ["TLSv1.2", "TLSv1.3"].map(context).iter().cycle().take(600) {
            let mut ends = [context.connect("").unwrap(), context.accept(Peers::Clients).unwrap()];
            let damaged = rng.usize(..6);
            for flight in 0..8 {
                let [from, to] = &mut ends;
                if !from.is_handshaking() {
                    _ = from.encrypt(b"PING");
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
        let mut server = context("").accept(Peers::Clients).unwrap();
        // A record with the header of a hello of a megabyte.
        let refusal = server.receive(&[22, 3, 1, 0, 4, 1, 0x10, 0, 0], |_| {}).unwrap_err();
        assert_eq!(refusal.to_string(), "TLS: excessive message size");
    }

    /// TLS 1.2 cannot change its keys, and some libraries hang up at this count instead.
    #[test]
    fn a_connection_outlasts_two_to_the_24_records() {
        const DATA: u8 = 23;
        let (_, mut server) = connected(&context("TLSv1.2"), &mut fastrand::Rng::with_seed(3));
        for _ in 0..(1 << 24) + 2 {
            server.outgoing.clear();
            server.encrypt(b"+").unwrap();
            assert!(server.outgoing[0] == DATA && server.outgoing.len() <= 1 + RECORD_OVERHEAD);
        }
    }
}
