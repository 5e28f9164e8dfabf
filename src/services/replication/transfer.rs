//! Sending one snapshot to the replicas that need a full sync.

use std::io::{self, Read};
use std::time::Duration;

use bytes::Bytes;

use crate::base::Millis;
use crate::control::Config;
use crate::engine::context::Job;
use crate::engine::journal::{self, Phase, Replica};
use crate::services::persistence::{Contents, Image, Purpose, has_succeeded};
use crate::storage::heap::{ExemptBytes, Exemption};

/// The job waits while any replica has this many bytes queued.
const QUEUE_LEN: usize = 2 << 20;
const READ_LEN: usize = 256 * 1024;

impl Job<'_> {
    /// Starts a transfer if replicas have waited long enough for others to join them.
    pub fn start_transfer_if_due(self, config: &Config) {
        let (clients, purpose, has_keys) = {
            let history = &self.server.journal.tail().history;
            let waiting = history.replicas.iter().filter(|one| one.phase == Phase::AwaitsCut);
            let Some(first) = waiting.clone().next() else { return };
            let has_keys = !first.introduction.wants_only_functions;
            let group = waiting.filter(|one| one.introduction.wants_only_functions != has_keys);
            let is_direct = !has_keys
                || config.repl_diskless_sync
                    && group.clone().all(|one| one.introduction.takes_end_mark);
            let clients = Vec::from_iter(group.map(|one| one.client));
            let delay = Millis::from_seconds(config.repl_diskless_sync_delay.into());
            let is_group_full =
                (1..=clients.len()).contains(&config.repl_diskless_sync_max_replicas);
            if is_direct && !is_group_full && self.host.mono_millis() - first.arrived_at < delay {
                return;
            }
            (clients, if is_direct { Purpose::Transfer } else { Purpose::TransferByFile }, has_keys)
        };
        if self.try_claim(purpose) {
            self.start("transfer", async move |job| {
                let outcome = match purpose {
                    Purpose::Transfer => job.send_directly(&clients, has_keys).await,
                    _ => job.send_by_file(&clients).await,
                };
                match outcome {
                    Ok(()) => log::info!("A snapshot has been sent to {} replicas", clients.len()),
                    Err(error) => {
                        log::warn!("Cannot send a snapshot to replicas: {error}");
                        job.drop_replicas(|replica| clients.contains(&replica.client));
                    }
                }
            });
        }
    }

    async fn send_directly(self, clients: &[u64], has_keys: bool) -> io::Result<()> {
        let chosen = clients.to_vec();
        let cut = self.ask(move |ctx| {
            let position = ctx.mark(move |journal| {
                journal.tail().history.begin_full_sync(&chosen, Phase::Receiving)
            });
            (ctx.cut(false), position, journal::random_id(&mut ctx.db.rng()))
        });
        let (contents, position, end_mark) = cut.get().await;
        let contents = Contents { position: position.get().await, ..contents };
        let sink = &mut |bytes: &[u8]| self.send(clients, bytes);
        let sent = async {
            sink(format!("$EOF:{end_mark}\r\n").as_bytes())?;
            let rest = match has_keys {
                true => self.pour(&contents, sink).await?.ending(),
                false => Image::without_keys(&contents)?,
            };
            sink(&[rest, end_mark.into()].concat())
        };
        let outcome = sent.await.map(|()| self.finish_transfer(clients, Phase::AwaitsAck));
        self.release(None).await;
        outcome
    }

    async fn send_by_file(self, clients: &[u64]) -> io::Result<()> {
        let chosen = clients.to_vec();
        let cut = self.ask(move |ctx| {
            ctx.cut_for_file(move |history| history.begin_full_sync(&chosen, Phase::AwaitsFile))
        });
        let saved = self.save(cut.get().await).await;
        // Opened under the claim, since the next snapshot will take its name.
        let opened = saved.as_ref().ok().map(|path| self.open_saved(path));
        self.release(has_succeeded(&saved)).await;
        let (mut file, len) =
            opened.unwrap_or_else(|| Err(saved.err().unwrap_or(io::ErrorKind::Other.into())))?;
        self.each_of(clients, |replica| replica.phase = Phase::Receiving);
        self.send(clients, format!("${len}\r\n").as_bytes())?;
        let (_exemption, mut buffer) = (Exemption::of(READ_LEN), vec![0; READ_LEN]);
        while let len @ 1.. = file.read(&mut buffer)? {
            self.send(clients, &buffer[..len])?;
        }
        self.finish_transfer(clients, Phase::Online);
        Ok(())
    }

    /// Queues bytes for each of `clients` that is still there, once all of those have room.
    fn send(self, clients: &[u64], bytes: &[u8]) -> io::Result<()> {
        let is_slow = |one: &Replica| clients.contains(&one.client) && one.queue_len() >= QUEUE_LEN;
        while self.server.journal.tail().history.replicas.iter().any(is_slow) {
            // What writes displace meanwhile piles up in the feed, on a slow replica's account.
            let limit = self.basis().config.client_output_buffer_limit.replica.hard;
            let persistence = &self.server.persistence;
            if persistence.purpose() == Some(Purpose::Transfer) {
                self.check_cancelled()?;
                if limit > 0 && persistence.feed.displaced() >= limit {
                    log::warn!("Dropping replicas that have passed client-output-buffer-limit");
                    self.drop_replicas(is_slow);
                }
            }
            self.host.pause(Duration::from_micros(500));
        }
        let mut queued = ExemptBytes::default();
        queued.room_for(bytes.len()).extend_from_slice(bytes);
        let bytes = Bytes::from_owner(queued);
        match self.each_of(clients, |replica| replica.send(bytes.clone())) {
            0 => Err(io::Error::other("they have all gone")),
            _ => Ok(()),
        }
    }

    fn finish_transfer(self, clients: &[u64], phase: Phase) {
        self.each_of(clients, |replica| {
            let Replica { introduction, .. } = &replica;
            replica.phase = if introduction.wants_only_snapshot { Phase::Finished } else { phase };
            replica.acknowledged_at = self.host.mono_millis();
        });
    }

    /// Changes those of `clients` that are still there, and says how many that is.
    fn each_of(self, clients: &[u64], change: impl FnMut(&mut Replica)) -> usize {
        let (count, cores) = {
            let history = &mut self.server.journal.tail().history;
            let chosen = history.replicas.iter_mut().filter(|one| clients.contains(&one.client));
            (chosen.map(change).count(), history.cores())
        };
        self.wake_cores(cores);
        count
    }

    /// Their routers close the connections.
    fn drop_replicas(self, is_meant: impl Fn(&Replica) -> bool) {
        self.server.journal.tail().history.replicas.retain(|replica| !is_meant(replica));
        self.wake_all_cores();
    }

    fn open_saved(self, path: &std::path::Path) -> io::Result<(Box<dyn Read>, u64)> {
        let opened = self.host.disk().open(path);
        if self.basis().config.deletes_sync_files() {
            _ = self.host.disk().remove(path);
        }
        opened
    }
}
