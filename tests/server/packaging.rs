//! The scripts of the image and of the Debian package, as far as they run without root.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::finish;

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
