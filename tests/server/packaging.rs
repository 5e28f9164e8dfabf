//! The scripts of the image and of the Debian package, as far as they run without root.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Server, Setup, finish};

fn tuning(name: &str) -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tuning").join(name))
}

fn write_script(path: &Path, line: &str) {
    // Through a child, since a file that another test's fork holds open for writing cannot be run.
    finish(Command::new("tee").arg(path), &format!("#!/bin/sh\n{line}\n"));
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn the_image_takes_the_commands_of_the_official_one() {
    let dir = TempDir::new().unwrap();
    for name in ["slotwise", "redis-server", "redis-sentinel", "redis-cli"] {
        write_script(&dir.path().join(name), &format!(r#"IFS='|'; echo "{name}|$*""#));
    }
    write_script(&dir.path().join("id"), "echo 999");
    for (given, run) in [
        ("redis-server|--appendonly|yes", "redis-server|--appendonly|yes"),
        ("--save||--port 1", "redis-server|--save||--port 1"),
        ("my redis.conf", "redis-server|my redis.conf"),
        ("/run/secrets/settings", "slotwise|/run/secrets/settings"),
        ("redis-sentinel|a.conf", "redis-sentinel|a.conf"),
        ("redis-cli|ping", "redis-cli|ping"),
        ("doctor|--shards|1", "slotwise|doctor|--shards|1"),
        ("check|dump.rdb", "slotwise|check|dump.rdb"),
        ("sh|-c|echo shell", "shell"),
    ] {
        let mut command = tuning("image/docker-entrypoint.sh");
        command.args(given.split('|')).env("PATH", format!("{}:/bin", dir.path().display()));
        assert_eq!(finish(&mut command, ""), (0, format!("{run}\n"), String::new()), "{given}");
    }
}

#[test]
#[ignore = "needs unshare"]
fn the_health_check_sees_a_load_without_the_password() {
    let mut server = Server::start(Setup::shards(1), &[]);
    server.connect().pipeline(&[&["SET", "a", "b"][..], &["SAVE"]]);
    server.kill();
    for name in ["redis-server", "redis-cli"] {
        symlink(env!("CARGO_BIN_EXE_slotwise"), server.dir().join(name)).unwrap();
    }
    // Among its own processes, which end with the shell, it finds no other test's server.
    let script = r#"PATH=$PWD:$PATH
        redis-server --port 0 --unixsocket "$PWD/$1" --shards 1 --requirepass word \
            --key-load-delay "$1" > /dev/null &
        until redis-cli -s "$1" ping > /dev/null 2>&1; do sleep 0.05; done
        until [ "$1" != 0 ] || "$0" > /dev/null; do sleep 0.05; done
        "$0""#;
    for (delay, code, start) in [("2000000000", 1, "LOADING"), ("0", 0, "NOAUTH")] {
        let mut command = Command::new("timeout");
        command.args([
            "-sKILL",
            "60",
            "unshare",
            "-rp",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-c",
        ]);
        command.arg(script).arg(tuning("image/healthcheck").get_program()).arg(delay);
        let actual = finish(command.current_dir(server.dir()).env_remove("REDISCLI_AUTH"), "");
        assert!(actual.0 == code && actual.1.starts_with(start), "{delay}: {actual:?}");
    }
}

#[test]
#[ignore = "needs dpkg-deb"]
fn the_package_has_the_names_the_units_and_a_configuration_that_loads() {
    let dir = TempDir::new().unwrap();
    // Compressing the program itself would take a minute.
    let stand_in = dir.path().join("stand-in");
    write_script(&stand_in, &format!(r#"exec '{}' "$@""#, env!("CARGO_BIN_EXE_slotwise")));
    let built = finish(tuning("build-deb").arg(dir.path()).env("SLOTWISE", stand_in), "");
    assert_eq!(built.0, 0, "{built:?}");
    let root = dir.path().join("root");
    assert_eq!(finish(Command::new("dpkg-deb").args(["-R", built.1.trim()]).arg(&root), "").0, 0);

    let read = |path| fs::read_to_string(root.join(path)).unwrap();
    let version = concat!("\nVersion: ", env!("CARGO_PKG_VERSION"), "\n");
    for (path, text) in [
        ("DEBIAN/control", version),
        ("DEBIAN/control", "\nProvides: redis-server (= 5:8."),
        ("lib/systemd/system/redis-server.service", "/usr/bin/redis-server /etc/redis/redis.conf"),
        ("lib/systemd/system/redis-server@.service", " /etc/redis/redis-%i.conf "),
    ] {
        assert!(read(path).contains(text), "{path} lacks {text}");
    }
    // With its examples switched on too, and with nowhere to listen, which ends it after loading.
    let examples =
        read("usr/share/slotwise/redis.conf").replace("\n# ", "\n## ").replace("\n#", "\n");
    let mut server = Command::new(root.join("usr/bin/redis-server"));
    server.args(["-", "--dir /", "--logfile ''", "--cpus ''", "--shards 1", "--port 0"]);
    let (_, _, complaint) = finish(server.current_dir(&dir), &examples);
    assert!(complaint.contains("there is nowhere to listen"), "{complaint}");
}
