//! TLS. Each server keeps its plain port too, through which the tests look at it.

mod clients;
mod files;
mod nodes;
mod verdicts;

use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};

use crate::support::{
    Authority, Backend, Client, Identity, PATIENCE, Port, Scanner, Server, Setup, Value,
};

const URING: Setup = Setup::Slotwise { shards: 2, backend: Backend::Auto };
const EPOLL: Setup = Setup::Slotwise { shards: 2, backend: Backend::Epoll };

/// One for each back end, or real Redis. See `Setup::all`.
fn setups() -> Vec<Setup> {
    let is_wanted = |setup: &Setup| matches!(setup, Setup::Peer(_) | &URING | &EPOLL);
    Setup::all().into_iter().filter(is_wanted).collect()
}

struct Secured {
    server: Server,
    port: Port,
}

impl Secured {
    fn start(setup: Setup, authority: &Authority, more: &[&str]) -> Self {
        let port = Port::reserve();
        let mut flags = authority.flags("server");
        flags.extend(["--tls-port".into(), port.number().to_string()]);
        let flags = Vec::from_iter(flags.iter().map(String::as_str).chain(more.iter().copied()));
        Self { server: Server::start(setup, &flags), port }
    }

    fn connect(&self, config: &Arc<ClientConfig>) -> Secure {
        Secure::connect(self.port.number(), config)
    }

    fn serves(&self, config: &Arc<ClientConfig>) -> bool {
        self.connect(config).try_call(&["PING"]).is_ok_and(|reply| reply.text() == "PONG")
    }

    #[track_caller]
    fn set(&self, changes: &[&str]) {
        assert_eq!(self.try_set(changes), Value::ok(), "{changes:?}");
    }

    fn try_set(&self, changes: &[&str]) -> Value {
        self.server.connect().call(&[&["CONFIG", "SET"], changes].concat())
    }
}

/// A client that trusts `authority`, and shows `identity`.
pub fn client(authority: &Authority, identity: Option<&Identity>) -> Arc<ClientConfig> {
    client_of(rustls::ALL_VERSIONS, authority, identity)
}

fn client_of(
    versions: &[&'static SupportedProtocolVersion],
    authority: &Authority,
    identity: Option<&Identity>,
) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&authority.own.certificate).unwrap()).unwrap();
    #[expect(deprecated, reason = "the other provider is a far larger build")]
    let provider = rustls::crypto::ring::default_provider().into();
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(versions)
        .unwrap()
        .with_root_certificates(roots);
    let Some(Identity { certificate, key }) = identity else {
        return builder.with_no_client_auth().into();
    };
    let chain = CertificateDer::pem_file_iter(certificate).unwrap().map(Result::unwrap).collect();
    builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(key).unwrap()).unwrap().into()
}

/// A connection. The handshake happens with its first command.
pub struct Secure(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Secure {
    pub fn connect(port: u16, config: &Arc<ClientConfig>) -> Self {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).and_then(|()| socket.set_nodelay(true)).unwrap();
        let session = ClientConnection::new(Arc::clone(config), "localhost".try_into().unwrap());
        Self(BufReader::new(StreamOwned::new(session.unwrap(), socket)))
    }

    fn session(&mut self) -> &mut ClientConnection {
        &mut self.0.get_mut().conn
    }

    fn send_raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes).and_then(|()| self.0.get_mut().flush())
    }

    fn read(&mut self) -> io::Result<Value> {
        Value::read(&mut self.0)
    }

    fn try_call(&mut self, command: &[impl AsRef<[u8]>]) -> io::Result<Value> {
        self.send_raw(&Client::frame(command)).and_then(|()| self.read())
    }

    #[track_caller]
    pub fn run(&mut self, line: &str) -> Value {
        self.try_call(&Scanner::new(line).arguments()).expect("the server replies")
    }
}

/// Bytes in which a lost, repeated or swapped piece shows.
fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}
