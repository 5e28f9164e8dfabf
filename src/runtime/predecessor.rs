//! A server that runs in the working directory, and so must stop before the rehearsed one starts.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::control::Config;

/// How the names of Redis's programs, Valkey's and this one start.
const NAMES: [&str; 3] = ["slotwise", "redis-", "valkey-"];

/// The default is no process, which holds nothing.
#[derive(Default)]
pub(super) struct Predecessor {
    pub id: u32,
    /// The TCP ports that it listens on.
    pub ports: Vec<u16>,
    /// Its open files, and the paths of its Unix sockets.
    paths: BTreeSet<PathBuf>,
}

impl Predecessor {
    /// The one that has the main port or the Unix socket, if this user may look into its process.
    pub(super) fn find(config: &Config) -> Option<Self> {
        let ids = fs::read_dir("/proc").ok()?.flatten();
        let ids = ids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        ids.filter_map(Self::of).find(|server| {
            server.ports.contains(&config.main_port())
                || config.unixsocket.as_ref().is_some_and(|path| server.holds(path))
        })
    }

    fn of(id: u32) -> Option<Self> {
        let process = PathBuf::from(format!("/proc/{id}"));
        let name = fs::read_to_string(process.join("comm")).ok()?;
        let is_server = NAMES.iter().any(|start| name.starts_with(start));
        if !is_server || fs::read_link(process.join("cwd")).ok()? != fs::canonicalize(".").ok()? {
            return None;
        }
        let descriptors = fs::read_dir(process.join("fd")).ok()?.flatten();
        let mut paths =
            BTreeSet::from_iter(descriptors.filter_map(|it| fs::read_link(it.path()).ok()));
        let has_socket = |inode: &str| paths.contains(Path::new(&format!("socket:[{inode}]")));
        let table =
            |name| fs::read_to_string(Path::new("/proc/net").join(name)).unwrap_or_default();
        // The columns are in proc_net(5). State 0A is listening.
        let port = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
            [_, local, _, "0A", _, _, _, _, _, inode, ..] if has_socket(inode) => {
                u16::from_str_radix(local.split_once(':')?.1, 16).ok()
            }
            _ => None,
        };
        let path = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
            [_, _, _, _, _, _, inode, path] if has_socket(inode) => fs::canonicalize(path).ok(),
            _ => None,
        };
        let ports = (table("tcp") + &table("tcp6")).lines().filter_map(port).collect();
        let sockets = Vec::from_iter(table("unix").lines().filter_map(path));
        paths.extend(sockets);
        Some(Self { id, ports, paths })
    }

    pub(super) fn holds(&self, path: &Path) -> bool {
        fs::canonicalize(path).is_ok_and(|path| self.paths.contains(&path))
    }
}
