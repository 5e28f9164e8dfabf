//! Which certificates, keys and ciphers are taken. The client is OpenSSL, which will show any.

use std::fs;
use std::io::Read;

use openssl::asn1::{Asn1Time, Asn1Type};
use openssl::bn::BigNum;
use openssl::dh::Dh;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey, Private};
use openssl::rsa::Rsa;
use openssl::ssl::{
    Ssl, SslContext, SslContextBuilder, SslMethod, SslOptions, SslStream, SslVersion,
};
use openssl::symm::Cipher;
use openssl::x509::extension::{BasicConstraints, KeyUsage};
use openssl::x509::{X509, X509Builder, X509Name};

use super::*;

#[derive(Clone)]
struct Holder {
    certificate: X509,
    key: PKey<Private>,
}

type Trait = fn(&mut X509Builder);

const AUTHORITY: Trait = |it| constrain(it, BasicConstraints::new().ca());
const LAST_AUTHORITY: Trait = |it| constrain(it, BasicConstraints::new().ca().pathlen(0));
const NO_AUTHORITY: Trait = |it| constrain(it, &BasicConstraints::new());
const SIGNS_NO_CERTIFICATES: Trait =
    |it| it.append_extension(KeyUsage::new().digital_signature().build().unwrap()).unwrap();
const EXPIRED: Trait = |it| it.set_not_after(&Asn1Time::from_unix(1_600_000_000).unwrap()).unwrap();
const PREMATURE: Trait = |it| it.set_not_before(&Asn1Time::days_from_now(1).unwrap()).unwrap();

fn constrain(builder: &mut X509Builder, constraints: &BasicConstraints) {
    builder.append_extension(constraints.build().unwrap()).unwrap();
}

fn curve(name: Nid) -> PKey<Private> {
    EcKey::generate(&EcGroup::from_curve_name(name).unwrap()).unwrap().try_into().unwrap()
}

fn rsa(bits: u32) -> PKey<Private> {
    Rsa::generate(bits).unwrap().try_into().unwrap()
}

impl Holder {
    /// Without traits, its certificate is of X.509 version 1.
    fn new(name: &str, issuer: Option<&Self>, traits: &[Trait]) -> Self {
        Self::with_key(curve(Nid::X9_62_PRIME256V1), (name, Asn1Type::UTF8STRING), issuer, traits)
    }

    fn with_key(
        key: PKey<Private>,
        (name, encoding): (&str, Asn1Type),
        issuer: Option<&Self>,
        traits: &[Trait],
    ) -> Self {
        let (mut builder, mut subject) = (X509::builder().unwrap(), X509Name::builder().unwrap());
        subject.append_entry_by_nid_with_type(Nid::COMMONNAME, name, encoding).unwrap();
        let subject = subject.build();
        let (issuer, signer) =
            issuer.map_or((&*subject, &key), |it| (it.certificate.subject_name(), &it.key));
        builder.set_version(if traits.is_empty() { 0 } else { 2 }).unwrap();
        builder.set_subject_name(&subject).and(builder.set_issuer_name(issuer)).unwrap();
        builder.set_not_before(&Asn1Time::from_unix(1_500_000_000).unwrap()).unwrap();
        builder.set_not_after(&Asn1Time::days_from_now(2).unwrap()).unwrap();
        builder.set_pubkey(&key).unwrap();
        traits.iter().for_each(|give| give(&mut builder));
        let is_edwards = signer.id() == Id::ED25519;
        let digest = if is_edwards { MessageDigest::null() } else { MessageDigest::sha256() };
        builder.sign(signer, digest).unwrap();
        Self { certificate: builder.build(), key }
    }

    fn of_key(key: PKey<Private>, issuer: Option<&Self>) -> Self {
        Self::with_key(key, ("holder", Asn1Type::UTF8STRING), issuer, &[])
    }
}

impl Secured {
    /// Writes a file for each directive, and sets them together.
    fn try_files(&self, files: &[(&str, Vec<u8>)]) -> Value {
        files
            .iter()
            .for_each(|(name, text)| fs::write(self.server.dir().join(name), text).unwrap());
        self.try_set(&Vec::from_iter(files.iter().flat_map(|(name, _)| [*name; 2])))
    }

    fn trust(&self, listed: &[&Holder]) {
        let text = listed.iter().flat_map(|it| it.certificate.to_pem().unwrap()).collect();
        assert_eq!(self.try_files(&[("tls-ca-cert-file", text)]), Value::ok());
    }

    fn try_to_be(&self, holder: &Holder, key: Option<Vec<u8>>) -> Value {
        let key = key.unwrap_or_else(|| holder.key.private_key_to_pem_pkcs8().unwrap());
        let certificate = holder.certificate.to_pem().unwrap();
        self.try_files(&[("tls-cert-file", certificate), ("tls-key-file", key)])
    }

    /// The connection, and the first piece of its reply, if there is one.
    fn ask(&self, ssl: Ssl, command: &str) -> Option<(SslStream<TcpStream>, String)> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number())).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let (mut stream, mut reply) = (ssl.connect(socket).ok()?, [0; 256]);
        stream.write_all(format!("{command}\r\n").as_bytes()).ok()?;
        let len = stream.read(&mut reply).ok().filter(|len| *len > 0)?;
        Some((stream, String::from_utf8_lossy(&reply[..len]).into()))
    }

    fn admit(&self, client: SslContextBuilder) -> Option<SslStream<TcpStream>> {
        let (stream, reply) = self.ask(Ssl::new(&client.build()).unwrap(), "PING")?;
        (reply == "+PONG\r\n").then_some(stream)
    }
}

/// A client that shows `chain`, its own certificate first, and takes any server.
fn showing(chain: &[&Holder], version: SslVersion) -> SslContextBuilder {
    let mut client = SslContext::builder(SslMethod::tls_client()).unwrap();
    client.set_security_level(0);
    client.set_max_proto_version(Some(version)).unwrap();
    if let [own, rest @ ..] = chain {
        client.set_certificate(&own.certificate).and(client.set_private_key(&own.key)).unwrap();
        rest.iter().for_each(|it| client.add_extra_chain_cert(it.certificate.clone()).unwrap());
    }
    client
}

/// Redis if that is asked for, and otherwise one slotwise: the back end has no part in a verdict.
fn start(flags: &[&str]) -> (Secured, Authority) {
    let authority = Authority::new("first");
    (Secured::start(setups()[0], &authority, flags), authority)
}

#[test]
fn a_chain_must_be_sound_from_end_to_end() {
    let (secured, _files) = start(&[]);
    let check = |listed: &[&Holder], shown: &[&Holder], gets_in: bool, case: &str| {
        secured.trust(listed);
        for version in [SslVersion::TLS1_2, SslVersion::TLS1_3] {
            assert_eq!(secured.admit(showing(shown, version)).is_some(), gets_in, "{case}");
        }
    };
    let client_of = |issuer: &Holder| Holder::new("client", Some(issuer), &[NO_AUTHORITY]);
    let root = Holder::new("root", None, &[AUTHORITY]);
    for (traits, may_issue, case) in [
        (&[AUTHORITY][..], true, "a sound issuer"),
        (&[NO_AUTHORITY], false, "an issuer that is no authority"),
        (&[AUTHORITY, SIGNS_NO_CERTIFICATES], false, "an issuer whose key is for other uses"),
        (&[AUTHORITY, EXPIRED], false, "an expired issuer"),
        (&[AUTHORITY, PREMATURE], false, "an issuer that is not valid yet"),
    ] {
        let [top, middle] = [None, Some(&root)].map(|above| Holder::new("issuer", above, traits));
        check(&[&top], &[&client_of(&top)], may_issue, case);
        check(&[&root], &[&client_of(&middle), &middle], may_issue, case);
        check(&[&root, &middle], &[&client_of(&middle)], may_issue, case);
        check(&[&middle], &[&client_of(&middle), &middle], false, "a list without a root");
    }

    let [guest, stale] = [NO_AUTHORITY, EXPIRED].map(|it| Holder::new("guest", None, &[it]));
    check(&[&guest], &[&guest], true, "a listed client");
    check(&[&stale], &[&stale], false, "a listed client that has expired");
    let last = Holder::new("last", None, &[LAST_AUTHORITY]);
    let surplus = Holder::new("surplus", Some(&last), &[AUTHORITY]);
    check(&[&last], &[&client_of(&surplus), &surplus], false, "a chain that is too long");
    check(&[&last], &[&surplus], true, "a client that is marked as an authority");

    let middle = Holder::new("middle", Some(&root), &[AUTHORITY]);
    check(&[&root], &[&Holder::new("old", Some(&middle), &[]), &middle], true, "version 1");
    check(&[&root], &[&client_of(&middle), &root, &middle], true, "a chain out of order");
    check(&[&root], &[&Holder::of_key(rsa(1024), Some(&root))], false, "a weak key");
    check(&[&root], &[&Holder::of_key(curve(Nid::SECP521R1), Some(&root))], true, "P-521");
}

#[test]
fn any_strong_key_is_taken_in_any_wrapping() {
    let (secured, _files) = start(&["--tls-auth-clients", "no", "--tls-key-file-pass", "word"]);
    let keys = [rsa(2048), curve(Nid::SECP521R1), PKey::generate_ed25519().unwrap()];
    let [rsa_holder, ec, edwards] = keys.map(|key| Holder::of_key(key, None));
    let (aes, des) = (Cipher::aes_256_cbc(), Cipher::des_ede3_cbc());
    for (holder, key) in [
        (&rsa_holder, rsa_holder.key.rsa().unwrap().private_key_to_pem_passphrase(aes, b"word")),
        (&ec, ec.key.ec_key().unwrap().private_key_to_pem_passphrase(des, b"word")),
        (&edwards, edwards.key.private_key_to_pem_pkcs8_passphrase(aes, b"word")),
    ] {
        assert_eq!(secured.try_to_be(holder, key.ok()), Value::ok());
        let stream = secured.admit(showing(&[], SslVersion::TLS1_3)).unwrap();
        assert_eq!(stream.ssl().peer_certificate().unwrap(), holder.certificate);
    }
    assert_ne!(secured.try_to_be(&Holder::of_key(rsa(1024), None), None), Value::ok());
}

#[test]
fn a_lone_certificate_is_sent_with_the_authorities_above_it() {
    let (secured, _files) = start(&["--tls-auth-clients", "no"]);
    let root = Holder::new("root", None, &[AUTHORITY]);
    let middle = Holder::new("middle", Some(&root), &[AUTHORITY]);
    let own = Holder::new("server", Some(&middle), &[]);
    secured.trust(&[&root, &middle]);
    assert_eq!(secured.try_to_be(&own, None), Value::ok());
    let stream = secured.admit(showing(&[], SslVersion::TLS1_3)).unwrap();
    let sent = stream.ssl().peer_cert_chain().unwrap();
    assert!(sent.iter().eq([own, middle, root].iter().map(|holder| &*holder.certificate)));
}

#[test]
fn older_ciphers_and_groups_work_and_dh_has_the_given_parameters() {
    // Which ciphers are on by default is up to the host's openssl.cnf.
    let (secured, _files) = start(&["--tls-auth-clients", "no", "--tls-ciphers", "ECDHE:DHE"]);
    assert_eq!(secured.try_to_be(&Holder::of_key(rsa(2048), None), None), Value::ok());
    let exchanged_bits = |cipher, group| {
        let mut client = showing(&[], SslVersion::TLS1_2);
        client.set_cipher_list(cipher).and(client.set_groups_list(group)).unwrap();
        secured.admit(client).expect(cipher).ssl().peer_tmp_key().unwrap().bits()
    };
    assert_eq!(exchanged_bits("ECDHE-RSA-AES128-SHA256", "P-384"), 384);
    assert_eq!(exchanged_bits("DHE-RSA-AES128-GCM-SHA256", "P-256"), 2048);
    let (prime, two) = (BigNum::get_rfc3526_prime_3072().unwrap(), BigNum::from_u32(2).unwrap());
    let parameters = Dh::from_pqg(prime, None, two).unwrap().params_to_pem().unwrap();
    assert_eq!(secured.try_files(&[("tls-dh-params-file", parameters)]), Value::ok());
    assert_eq!(exchanged_bits("DHE-RSA-AES128-GCM-SHA256", "P-256"), 3072);
    assert_ne!(secured.try_files(&[("tls-dh-params-file", "none".into())]), Value::ok());
}

#[test]
#[expect(unsafe_code, reason = "the crate has no safe way to resume a session")]
fn the_cache_keeps_so_many_sessions_of_clients_without_tickets() {
    let flags = ["--tls-session-cache-size", "3", "--tls-session-cache-timeout", "77"];
    let (secured, _files) = start(&[&flags[..], &["--tls-auth-clients", "no"]].concat());
    let mut client = showing(&[], SslVersion::TLS1_2);
    client.set_options(SslOptions::NO_TICKET);
    let client = client.build();
    let connect = |earlier: Option<&SslStream<TcpStream>>| {
        let mut ssl = Ssl::new(&client).unwrap();
        // SAFETY: the session is of the same context.
        earlier.inspect(|it| unsafe { ssl.set_session(it.ssl().session().unwrap()) }.unwrap());
        secured.ask(ssl, "PING").unwrap().0
    };
    let streams = [(); 6].map(|()| connect(None));
    assert_eq!([5, 0].map(|at| connect(Some(&streams[at])).ssl().session_reused()), [true, false]);

    let with_ticket = secured.admit(showing(&[], SslVersion::TLS1_2)).unwrap();
    let lifetime = with_ticket.ssl().session().unwrap().to_der().unwrap();
    // The field `tlsext_tick_lifetime_hint`, in DER.
    assert!(memchr::memmem::find(&lifetime, &[0xa9, 3, 2, 1, 77]).is_some());
}

#[test]
fn a_common_name_is_compared_whole_and_as_text() {
    let (authority, root) = (Authority::new("first"), Holder::new("root", None, &[AUTHORITY]));
    let flags = ["--tls-auth-clients-user", "CN", "--user", "ann", "on", ">word", "+@all"];
    let secured = Secured::start(URING, &authority, &flags);
    secured.trust(&[&root]);
    for (name, user) in [
        (("\0a\0n\0n", Asn1Type::BMPSTRING), "$3\r\nann\r\n"),
        (("ann\0.example", Asn1Type::UTF8STRING), "$7\r\ndefault\r\n"),
    ] {
        let holder = Holder::with_key(curve(Nid::X9_62_PRIME256V1), name, Some(&root), &[]);
        let ssl = Ssl::new(&showing(&[&holder], SslVersion::TLS1_3).build()).unwrap();
        assert_eq!(secured.ask(ssl, "ACL WHOAMI").unwrap().1, user);
    }
}
