//! `--scan`, which lists keys in place of sending one command.

use std::thread;

use super::render::{self, Format};
use super::reply::Reply;
use super::{Client, broken, show};
use crate::cli::Failure;

impl Client {
    #[expect(clippy::disallowed_methods, reason = "-i waits in real time")]
    pub(super) fn list_keys(&mut self) -> Result<(), Failure> {
        let mut cursor = b"0".to_vec();
        loop {
            let mut command = vec![b"SCAN".to_vec(), cursor];
            command.extend_from_slice(&self.options.scan_arguments);
            let reply = self.link.send(&command).and_then(|()| self.link.receive());
            let parts = match reply.map_err(broken)? {
                Reply::Error(text) => {
                    return Err(format!("SCAN error: {}", String::from_utf8_lossy(&text)).into());
                }
                Reply::Many(_, parts) => parts,
                _ => Vec::new(),
            };
            let Ok([Reply::Bulk(next), Reply::Many(_, keys)]) = <[_; 2]>::try_from(parts) else {
                return Err("SCAN error: the reply is not a cursor and a list".into());
            };
            let line = |key| match self.options.format {
                Format::Typed => [render::typed(key, 0), "\n".into()].concat(),
                _ => [render::raw(key, b""), "\n".into()].concat(),
            };
            show(&Vec::from_iter(keys.iter().flat_map(line)))?;
            if next == b"0" {
                return Ok(());
            }
            cursor = next;
            thread::sleep(self.options.interval);
        }
    }
}
