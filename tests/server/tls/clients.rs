//! Clients of the TLS port.

use std::io::{ErrorKind, Read};

use rcgen::ExtendedKeyUsagePurpose;
use rustls::version::{TLS12, TLS13};
use rustls::{CipherSuite, HandshakeKind};

use super::*;
use crate::spreading;
use crate::support::poll;

#[test]
fn pipelines_large_values_and_pushes_arrive_whole() {
    let authority = Authority::new("root");
    let identity = authority.issue("client");
    for (setup, version) in setups().into_iter().flat_map(|it| [(it, &TLS12), (it, &TLS13)]) {
        let secured = Secured::start(setup, &authority, &[]);
        let config = client_of(&[version], &authority, Some(&identity));
        let (mut client, mut plain) = (secured.connect(&config), secured.server.connect());
        client.send_raw(&b"INCR n\r\n".repeat(5000)).unwrap();
        (1..=5000).for_each(|n| assert_eq!(client.read().unwrap(), Value::Integer(n)));

        for value in [16_384 - 10, 16_384, 300_000, 9_000_000].map(noise) {
            assert_eq!(client.try_call(&[&b"SET"[..], b"big", &value]).unwrap(), Value::ok());
            assert!(plain.run("GET big").bytes() == value);
            client.send_raw(b"GET big\r\nPING\r\nGET big\r\n").unwrap();
            for expected in [&value[..], b"PONG", &value] {
                assert!(client.read().unwrap().bytes() == expected);
            }
        }

        // Only TLS 1.3 can change its keys.
        assert_eq!(client.session().refresh_traffic_keys().is_ok(), version == &TLS13);
        client.run("SUBSCRIBE news");
        assert_eq!(plain.run("PUBLISH news flash"), Value::Integer(1));
        assert_eq!(client.read().unwrap().items()[2].text(), "flash");
        assert_eq!(client.run("QUIT"), Value::ok());
        assert_eq!(client.0.read(&mut [0]).expect("the server says that it closes"), 0);
    }
}

#[test]
fn a_client_that_has_said_goodbye_is_still_answered() {
    let authority = Authority::new("root");
    for setup in [URING, EPOLL] {
        let secured = Secured::start(setup, &authority, &["--tls-auth-clients", "no"]);
        let mut client = secured.connect(&client(&authority, None));
        client.send_raw(&b"INCR n\r\n".repeat(1000)).unwrap();
        client.session().send_close_notify();
        client.send_raw(b"").unwrap();
        (1..=1000).for_each(|n| assert_eq!(client.read().unwrap(), Value::Integer(n)));
        assert_eq!(client.0.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn only_a_valid_certificate_of_the_authority_gets_in() {
    let authority = Authority::new("root");
    // It has the same name, but another key.
    let (impostor, branch) = (Authority::new("root"), Authority::under(Some(&authority), "branch"));
    let expired =
        authority.issue_with("expired", |it| it.not_after = rcgen::date_time_ymd(2020, 1, 1));
    let for_servers = authority.issue_with("for-servers", |it| {
        it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    });
    // Whether each gets in under `yes`, `optional` and `no`.
    let cases = [
        (Some(authority.issue("client")), [true, true, true]),
        (Some(branch.issue("client")), [true, true, true]),
        (None, [false, true, true]),
        (Some(impostor.issue("client")), [false, false, true]),
        (Some(impostor.own.clone()), [false, false, true]),
        (Some(expired), [false, false, true]),
        (Some(for_servers), [false, false, true]),
    ];
    for setup in setups() {
        let secured = Secured::start(setup, &authority, &[]);
        for (index, mode) in ["yes", "optional", "no"].into_iter().enumerate() {
            secured.set(&["tls-auth-clients", mode]);
            for (identity, gets_in) in &cases {
                for version in [&TLS12, &TLS13] {
                    let config = client_of(&[version], &authority, identity.as_ref());
                    assert_eq!(secured.serves(&config), gets_in[index], "{mode} {identity:?}");
                }
            }
        }
    }
}

#[test]
fn a_refused_client_is_told_why() {
    let authority = Authority::new("root");
    for setup in [URING, EPOLL] {
        let secured = Secured::start(setup, &authority, &["--loglevel", "verbose"]);
        let refusal = secured.connect(&client(&authority, None)).read().unwrap_err();
        assert!(refusal.to_string().contains("CertificateRequired"), "{refusal}");
        assert!(secured.server.log().contains("TLS: peer did not return a certificate"));

        let mut only = secured.server.connect();
        only.run("CONFIG SET maxclients 1");
        let config = client(&authority, Some(&authority.issue("client")));
        // More than a core turns away at one time.
        for _ in 0..40 {
            let mut extra = secured.connect(&config);
            assert_eq!(
                extra.read().unwrap(),
                Value::Error(b"ERR max number of clients reached".into())
            );
            assert_eq!(extra.0.read(&mut [0]).unwrap(), 0);
        }
    }
}

#[test]
fn plain_text_is_not_served_and_a_stalled_handshake_is_closed() {
    let authority = Authority::new("root");
    let servers =
        [URING, EPOLL].map(|it| Secured::start(it, &authority, &["--tls-auth-clients", "no"]));
    let mut waiting = Vec::new();
    for secured in &servers {
        let connect = |bytes: &[u8]| {
            let mut client = Client::try_connect(secured.port.number()).unwrap();
            client.send_raw(bytes);
            client
        };
        let mut served = secured.connect(&client(&authority, None));
        assert_eq!(served.run("PING").text(), "PONG");
        waiting.push((served, [&b"SET a 1\r\n"[..], b"", &[22, 3, 1, 1, 0, 1]].map(connect)));
    }
    for (mut served, strangers) in waiting {
        for stranger in strangers {
            let ended = stranger.socket().read_to_end(&mut Vec::new());
            assert_ne!(ended.map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
        }
        assert_eq!(served.run("DBSIZE"), Value::Integer(0));
        assert_eq!(served.run("CLIENT LIST").text().lines().count(), 1);
    }
}

#[test]
fn many_handshakes_at_once_are_all_answered() {
    let authority = Authority::new("root");
    for setup in setups() {
        let secured = Secured::start(setup, &authority, &["--tls-auth-clients", "no"]);
        let config = client(&authority, None);
        let mut clients = Vec::from_iter((0..100).map(|_| secured.connect(&config)));
        for StreamOwned { conn, sock } in clients.iter_mut().map(|client| client.0.get_mut()) {
            conn.write_tls(sock).unwrap();
        }
        // Half leave before their answer.
        clients.truncate(50);
        (1..).zip(&mut clients).for_each(|(n, it)| assert_eq!(it.run("INCR n"), Value::Integer(n)));
        secured.server.connect().await_info("connected_clients", "51");
    }
}

#[test]
fn a_reader_that_stalls_meets_its_output_limit() {
    let authority = Authority::new("root");
    for setup in setups() {
        let secured = Secured::start(setup, &authority, &["--tls-auth-clients", "no"]);
        secured.set(&["client-output-buffer-limit", "pubsub 2mb 0 0"]);
        let mut subscriber = secured.connect(&client(&authority, None));
        subscriber.run("SUBSCRIBE news");
        let (mut publisher, message) = (secured.server.connect(), noise(1 << 20));
        poll(|| {
            (publisher.call(&[&b"PUBLISH"[..], b"news", &message]).integer() == 0).then_some(())
        })
        .expect("the subscriber is closed");
    }
}

#[test]
fn protocols_and_ciphers_are_as_set() {
    let authority = Authority::new("root");
    for setup in setups() {
        let secured = Secured::start(setup, &authority, &["--tls-auth-clients", "no"]);
        let suites = || {
            [&TLS12, &TLS13].map(|version| {
                let mut client = secured.connect(&client_of(&[version], &authority, None));
                client.try_call(&["PING"]).ok()?;
                Some(client.session().negotiated_cipher_suite()?.suite())
            })
        };
        secured.set(&["tls-ciphers", "AES128+AESGCM:AES256+AESGCM:!RSA"]);
        secured.set(&["tls-ciphersuites", "TLS_CHACHA20_POLY1305_SHA256"]);
        let chacha = Some(CipherSuite::TLS13_CHACHA20_POLY1305_SHA256);
        assert_eq!(suites(), [Some(CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384), chacha]);
        secured.set(&["tls-prefer-server-ciphers", "yes", "tls-protocols", "TLSv1.2"]);
        assert_eq!(suites(), [Some(CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256), None]);
        secured.set(&["tls-protocols", "tlsv1.3"]);
        assert_eq!(suites(), [None, chacha]);
    }
}

#[test]
fn a_session_resumes_until_the_settings_change() {
    let authority = Authority::new("root");
    for version in [&TLS12, &TLS13] {
        let secured = Secured::start(URING, &authority, &[]);
        let config = client_of(&[version], &authority, Some(&authority.issue("client")));
        let resumes = || {
            let mut client = secured.connect(&config);
            client.run("PING");
            client.session().handshake_kind() == Some(HandshakeKind::Resumed)
        };
        assert_eq!([resumes(), resumes(), resumes()], [false, true, true]);
        secured.set(&["tls-ca-cert-file", &authority.own.certificate]);
        assert_eq!([resumes(), resumes()], [false, true]);
        secured.set(&["tls-session-caching", "no"]);
        assert_eq!([resumes(), resumes()], [false, false]);
    }
}

#[test]
fn the_port_moves_and_can_be_the_only_one() {
    let authority = Authority::new("root");
    for setup in setups() {
        let mut secured = Secured::start(setup, &authority, &["--tls-auth-clients", "no"]);
        let config = client(&authority, None);
        let mut open = secured.connect(&config);
        open.run("PING");
        let taken = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let refusal =
            secured.try_set(&["tls-port", &taken.local_addr().unwrap().port().to_string()]);
        assert!(format!("{refusal:?}").contains("Unable to listen on this port"));
        assert!(secured.serves(&config));

        let old = std::mem::replace(&mut secured.port, Port::reserve());
        let new = secured.port.number();
        assert_eq!(open.run(&format!("CONFIG SET port 0 tls-port {new}")), Value::ok());
        assert!(secured.serves(&config) && Client::try_connect(old.number()).is_err());
        assert!(open.run("INFO server").text().contains(&format!("tcp_port:{new}\r\n")));
    }
}

#[test]
fn a_certificate_logs_in_the_user_that_it_names() {
    let authority = Authority::new("root");
    let config = client(&authority, Some(&authority.issue("ann")));
    for setup in setups() {
        let secured = Secured::start(setup, &authority, &["--tls-auth-clients-user", "CN"]);
        let (mut admin, user) =
            (secured.server.connect(), || secured.connect(&config).run("ACL WHOAMI"));
        assert_eq!(user().text(), "default");
        admin.run("ACL SETUSER ann off >secret +acl +get ~a*");
        assert_eq!(user().text(), "default");
        let log = admin.run("ACL LOG");
        let entry = log.items()[0].items();
        assert_eq!((entry[1].integer(), entry[3].text(), entry[9].text()), (2, "tls-cert", "ann"));
        assert_eq!(admin.figure("acl_access_denied_tls_cert"), 2);

        admin.run("ACL SETUSER ann on");
        admin.run("CONFIG SET requirepass word");
        let mut ann = secured.connect(&config);
        assert_eq!((ann.run("GET a"), user().text()), (Value::NullBulk, "ann"));
        assert!(format!("{:?}", ann.run("GET b")).contains("NOPERM"));
        admin.run("CONFIG SET tls-auth-clients-user off");
        assert!(format!("{:?}", user()).contains("NOAUTH"));
        admin.run("ACL DELUSER ann");
        ann.try_call(&["GET", "a"]).unwrap_err();
    }
}

#[test]
fn busy_connections_move_between_cores_with_their_sessions() {
    let authority = Authority::new("root");
    for backend in [Backend::Auto, Backend::Epoll] {
        let setup = Setup::Slotwise { shards: spreading::CORES, backend };
        let secured = Secured::start(setup, &authority, &["--tls-auth-clients", "no"]);
        let config = client(&authority, None);
        let connect = || secured.connect(&config).0.into_inner();
        spreading::assert_busy_connections_spread(&secured.server, connect);
    }
}
