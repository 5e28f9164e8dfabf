//! Certificates and keys as users have them, and replacing them in a running server.

use std::fs;
use std::path::Path;
use std::process::Command;

use openssl::x509::X509;
use tempfile::TempDir;

use super::*;
use crate::support::Peer;

const UNABLE: &str = "Unable to update TLS configuration. Check server logs.";

fn shown(secured: &Secured, authority: &Authority) -> CertificateDer<'static> {
    let mut client = secured.connect(&client(authority, None));
    client.run("PING");
    client.session().peer_certificates().unwrap()[0].clone()
}

#[track_caller]
fn assert_refused(secured: &Secured, changes: &[&str], cause: &str) {
    let reply = secured.try_set(changes);
    assert!(matches!(&reply, Value::Error(it) if it.ends_with(UNABLE.as_bytes())), "{changes:?}");
    let log = secured.server.log();
    let is_peer = matches!(secured.server.setup(), Setup::Peer(_));
    assert!(is_peer || log.lines().last().unwrap().contains(cause), "{changes:?}: {log}");
}

#[test]
fn a_renewed_certificate_is_read_from_the_same_path() {
    let authority = Authority::new("root");
    for setup in setups() {
        let secured = Secured::start(setup, &authority, &["--tls-auth-clients", "no"]);
        let (old, mut open) =
            (shown(&secured, &authority), secured.connect(&client(&authority, None)));
        open.run("PING");
        let renewed = authority.issue("server");
        assert_eq!(shown(&secured, &authority), old);
        secured.set(&["tls-cert-file", &renewed.certificate]);
        let new = CertificateDer::from_pem_file(&renewed.certificate).unwrap();
        assert_eq!((shown(&secured, &authority), open.run("PING").text()), (new, "PONG"));
    }
}

#[test]
fn a_bad_setting_changes_nothing_and_the_log_names_the_cause() {
    let (authority, dir) = (Authority::new("root"), TempDir::new().unwrap());
    let other = authority.issue("other");
    let file = |name: &str, bytes: &[u8]| {
        fs::write(dir.path().join(name), bytes).unwrap();
        dir.path().join(name).display().to_string()
    };
    let text = fs::read_to_string(&other.certificate).unwrap();
    let der = file("der", &CertificateDer::from_pem_file(&other.certificate).unwrap());
    let cut = file("cut", &text.as_bytes()[..300]);
    let damaged = file("damaged", text.replacen("MII", "M*I", 1).as_bytes());
    for setup in setups() {
        let secured = Secured::start(setup, &authority, &["--tls-auth-clients", "no"]);
        let settings = || secured.server.connect().run("CONFIG GET tls-cert-file");
        let before = (shown(&secured, &authority), settings());
        let cases: &[(&[&str], _)] = &[
            (&["tls-cert-file", "/no/such"], "tls-cert-file: cannot use /no/such: No such file"),
            (&["tls-cert-file", ""], "tls-cert-file: it is not set"),
            (&["tls-cert-file", "/dev/null"], "it is not a file"),
            (&["tls-cert-file", &other.certificate], "is not the key of the first certificate"),
            (&["tls-cert-file", &other.key], "it has no CERTIFICATE"),
            (&["tls-key-file", &other.certificate], "it has no whole PRIVATE KEY"),
            (&["tls-cert-file", &der], "convert DER"),
            (&["tls-cert-file", &cut], "its PEM is damaged"),
            (&["tls-ca-cert-file", &damaged], "its PEM is damaged"),
            (&["tls-ca-cert-file", "", "tls-replication", "yes"], "neither is tls-ca-cert-dir"),
            (&["tls-protocols", "SSLv3"], "SSLv3 is not a protocol"),
            (&["tls-ciphers", "NONSENSE"], "tls-ciphers: no cipher match"),
            (&["tls-ciphersuites", "NONSENSE"], "tls-ciphersuites: no cipher match"),
        ];
        cases.iter().for_each(|(changes, cause)| assert_refused(&secured, changes, cause));
        assert_eq!((shown(&secured, &authority), settings()), before);
    }
}

#[test]
fn a_start_without_a_certificate_says_so() {
    let mut server = Server::start(URING, &[]);
    let port = Port::reserve();
    server.relaunch(URING, &["--tls-port", &port.number().to_string()]);
    assert!(!server.wait_for_exit().success());
    assert!(
        server
            .log()
            .ends_with("tls-cert-file: it is not set; TLS needs a certificate and its key\n")
    );
}

#[test]
fn one_file_from_a_windows_editor_may_hold_a_key_and_a_chain() {
    let authority = Authority::new("root");
    let branch = Authority::under(Some(&authority), "branch");
    let Identity { certificate, key } = branch.issue("server");
    let [chain, key] = [&certificate, &key].map(|path| fs::read_to_string(path).unwrap());
    let expected = CertificateDer::from_pem_file(&certificate).unwrap();
    let text = format!("\u{feff}{key}\nBag Attributes\n\tname: server\n{}", chain.trim_end());
    fs::write(&certificate, text.replace('\n', " \r\n")).unwrap();
    let flags = [
        "--tls-auth-clients",
        "no",
        "--tls-cert-file",
        &certificate,
        "--tls-key-file",
        &certificate,
    ];
    assert_eq!(shown(&Secured::start(URING, &authority, &flags), &authority), expected);
}

#[test]
fn no_authority_is_lost_from_files_that_were_joined() {
    let (first, second) = (Authority::new("first"), Authority::new("second"));
    let secured = Secured::start(URING, &first, &[]);
    let config = client(&first, Some(&second.issue("client")));
    let [one, two] = [&first, &second].map(|it| fs::read_to_string(&it.own.certificate).unwrap());
    for (text, is_trusted) in [
        (format!("{one}\u{feff}{two}"), true),
        (format!("{}{two}", one.trim_end()), true),
        (format!("{one}{two}").replace('\n', "\r"), true),
        (format!("{one}{two}").replace('\n', "\n\n\t"), true),
        (one.clone() + &two.replace("CERTIFICATE", "TRUSTED CERTIFICATE"), true),
        (format!("{one}# {two}"), false),
    ] {
        fs::write(secured.server.dir().join("joined"), &text).unwrap();
        secured.set(&["tls-ca-cert-file", "joined"]);
        assert_eq!(secured.serves(&config), is_trusted, "{text}");
    }
    for name in ["tls-ciphers", "tls-ciphersuites", "tls-ca-cert-dir", "tls-cert-file"] {
        assert_refused(&secured, &[name, "a\0b"], name);
    }
}

#[test]
fn a_directory_of_authorities_counts_only_names_that_are_hashes() {
    let (authority, other, dir) =
        (Authority::new("root"), Authority::new("other"), TempDir::new().unwrap());
    let secured = Secured::start(URING, &authority, &[]);
    let (config, path) =
        (client(&authority, Some(&other.issue("client"))), dir.path().to_str().unwrap());
    assert_refused(&secured, &["tls-ca-cert-dir", "missing"], "No such file or directory");
    fs::copy(&other.own.certificate, dir.path().join("other.crt")).unwrap();
    secured.set(&["tls-ca-cert-dir", path]);
    assert!(!secured.serves(&config));
    let certificate = X509::from_pem(&fs::read(&other.own.certificate).unwrap()).unwrap();
    let hashed = format!("{:08x}.0", certificate.subject_name_hash());
    std::os::unix::fs::symlink("other.crt", dir.path().join(hashed)).unwrap();
    assert!(secured.serves(&config));
}

/// Runs a program that comes with Redis, and gives what it printed.
fn run(dir: &Path, line: &str) -> Result<String, String> {
    let mut words = line.split_whitespace();
    let program = Peer::Redis.program().with_file_name(words.next().unwrap());
    let output = Command::new(program).args(words).current_dir(dir).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(text) }
}

#[test]
#[ignore = "needs Redis"]
fn what_openssl_makes_works_with_redis_cli() {
    let dir = TempDir::new().unwrap();
    let path = |name: &str| dir.path().join(name).display().to_string();
    for line in [
        "req -x509 -newkey rsa:2048 -noenc -subj /CN=ca -keyout ca.key -out ca.crt",
        "req -x509 -newkey rsa:2048 -noenc -subj /CN=ca -keyout fake.key -out fake.crt",
        "genrsa -traditional -out rsa.key 2048",
        "ecparam -genkey -name secp384r1 -out ec.key",
        "genpkey -algorithm ed25519 -out ed.key",
        "req -x509 -CA ca.crt -CAkey ca.key -subj /CN=ec -key ec.key -out ec.crt -addext basicConstraints=CA:FALSE",
        "req -x509 -CA ca.crt -CAkey ca.key -subj /CN=ed -key ed.key -out ed.crt -addext basicConstraints=CA:FALSE",
        "req -x509v1 -config /dev/null -CA ca.crt -CAkey ca.key -subj /CN=v1 -key rsa.key -out v1.crt",
        "req -x509v1 -config /dev/null -CA fake.crt -CAkey fake.key -subj /CN=v1 -key rsa.key -out forged.crt",
        "req -x509v1 -config /dev/null -CA ca.crt -CAkey ca.key -subj /CN=v1 -key rsa.key -out old.crt \
         -not_before 200101000000Z -not_after 200102000000Z",
        "pkcs8 -topk8 -v2 aes-256-cbc -in rsa.key -passout pass:word -out aes.key",
        "pkcs8 -topk8 -v2 des3 -v2prf hmacWithSHA1 -in rsa.key -passout pass:word -out des.key",
        "rsa -traditional -aes128 -in rsa.key -passout pass:word -out traditional.key",
        "req -x509 -newkey rsa:1024 -noenc -subj /CN=weak -keyout weak.key -out weak.crt",
    ] {
        run(dir.path(), &format!("openssl {line}")).expect(line);
    }
    let description = run(dir.path(), "openssl x509 -text -in v1.crt").unwrap();
    assert!(description.contains("Version: 1"), "{description}");

    let first = Authority::new("root");
    let secured = Secured::start(URING, &first, &["--tls-key-file-pass", "word"]);
    let ping = |certificate, key| {
        let own = format!("--cacert ca.crt --cert {certificate}.crt --key {key}.key");
        let line = format!("redis-cli --tls -p {} {own} PING", secured.port.number());
        run(dir.path(), &line).is_ok_and(|reply| reply == "PONG\n")
    };
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        secured.set(&["tls-ca-cert-file", &path("ca.crt"), "tls-protocols", protocol]);
        let pairs = [("ca", "ca"), ("ec", "ec"), ("ed", "ed"), ("v1", "rsa")];
        for (certificate, key) in
            pairs.into_iter().chain(["aes", "des", "traditional"].map(|key| ("v1", key)))
        {
            let files = [format!("{certificate}.crt"), format!("{key}.key")].map(|it| path(&it));
            secured.set(&["tls-cert-file", &files[0], "tls-key-file", &files[1]]);
            for (shown, its_key) in pairs {
                assert!(ping(shown, its_key), "{protocol}, {key}.key, client {shown}");
            }
        }
        assert!(!ping("forged", "rsa") && !ping("old", "rsa") && !ping("fake", "fake"));
    }
    let own = "-CAfile ca.crt -cert ec.crt -key ec.key";
    let line = format!("openssl s_client -msg {own} -connect 127.0.0.1:{}", secured.port.number());
    let messages = run(dir.path(), &line).unwrap_or_else(|text| text);
    assert_eq!(messages.matches(", ClientHello").count(), 1, "another round trip: {messages}");

    assert_refused(&secured, &["tls-key-file-pass", "other"], "tls-key-file-pass is wrong");
    assert_refused(&secured, &["tls-key-file-pass", ""], "set tls-key-file-pass");
    let weak = ["tls-cert-file", &path("weak.crt"), "tls-key-file", &path("weak.key")];
    assert_refused(&secured, &weak, "key too small");
}
