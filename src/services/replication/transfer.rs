//! Sending one snapshot to the replicas that need a full sync.

use std::io::{self, Read};
use std::time::Duration;

use bytes::Bytes;

use crate::engine::journal::{self, Introduction, Phase, Replica};
use crate::engine::prelude::*;
use crate::services::persistence;
use crate::services::persistence::{Contents, Image, Persistence, Purpose, has_succeeded};
use crate::services::scheduler::Scheduler;
use crate::storage::heap::{ExemptBytes, Exemption};

/// The job waits while any replica has this many bytes queued.
const QUEUE_LEN: usize = 2 << 20;
const READ_LEN: usize = 256 * 1024;

/// Starts a transfer if replicas have waited long enough for others to join them.
pub(super) fn start_transfer_if_due(job: Job, config: &Config) {
    let (clients, purpose, has_keys) = {
        let history = &job.server.journal.lock().history;
        let waiting = history.replicas.iter().filter(|one| one.phase == Phase::AwaitsCut);
        let Some(first) = waiting.clone().next() else { return };
        let has_keys = !first.introduction.wants_only_functions;
        let group = waiting.filter(|one| one.introduction.wants_only_functions != has_keys);
        let is_direct = !has_keys
            || config.repl_diskless_sync
                && group.clone().all(|one| one.introduction.takes_end_mark);
        let clients = Vec::from_iter(group.map(|one| one.client));
        let delay = Millis::from_seconds(config.repl_diskless_sync_delay.into());
        let is_group_full = (1..=clients.len()).contains(&config.repl_diskless_sync_max_replicas);
        if is_direct && !is_group_full && job.host.mono_millis() - first.arrived_at < delay {
            return;
        }
        (clients, if is_direct { Purpose::Transfer } else { Purpose::TransferByFile }, has_keys)
    };
    if persistence::try_claim_snapshot(job, purpose) {
        job.start("transfer", async move |job| {
            let outcome = match purpose {
                Purpose::Transfer => send_directly(job, &clients, has_keys).await,
                _ => send_by_file(job, &clients).await,
            };
            match outcome {
                Ok(()) => log::info!("A snapshot has been sent to {} replicas", clients.len()),
                Err(error) => {
                    log::warn!("Cannot send a snapshot to replicas: {error}");
                    drop_replicas(job, |replica| clients.contains(&replica.client));
                }
            }
        });
    }
}

async fn send_directly(job: Job<'_>, clients: &[u64], has_keys: bool) -> io::Result<()> {
    let chosen = clients.to_vec();
    let cut = job.ask(move |ctx| {
        let position = ctx
            .mark(move |journal| journal.lock().history.begin_full_sync(&chosen, Phase::Receiving));
        (persistence::cut_snapshot(ctx, false), position, journal::random_id(&mut ctx.db.rng()))
    });
    let (contents, position, end_mark) = cut.await;
    let contents = Contents { position: position.await, ..contents };
    let sink = &mut |bytes: &[u8]| send_to_replicas(job, clients, bytes);
    let sent = async {
        sink(format!("$EOF:{end_mark}\r\n").as_bytes())?;
        let rest = match has_keys {
            true => persistence::stream_snapshot(job, &contents, sink).await?.ending(),
            false => Image::without_keys(&contents)?,
        };
        sink(&[rest, end_mark.into()].concat())
    };
    let outcome = sent.await.map(|()| finish_transfer(job, clients, Phase::AwaitsAck));
    persistence::release_snapshot(job, None).await;
    outcome
}

async fn send_by_file(job: Job<'_>, clients: &[u64]) -> io::Result<()> {
    let chosen = clients.to_vec();
    let cut = job.ask(move |ctx| {
        persistence::cut_for_file(ctx, move |history| {
            history.begin_full_sync(&chosen, Phase::AwaitsFile)
        })
    });
    let saved = persistence::save_snapshot(job, cut.await).await;
    // Opened under the claim, since the next snapshot will take its name.
    let opened = saved.as_ref().ok().map(|path| open_saved(job, path));
    persistence::release_snapshot(job, has_succeeded(&saved)).await;
    let (mut file, len) =
        opened.unwrap_or_else(|| Err(saved.err().unwrap_or(io::ErrorKind::Other.into())))?;
    each_of(job, clients, |replica| replica.phase = Phase::Receiving);
    send_to_replicas(job, clients, format!("${len}\r\n").as_bytes())?;
    let (_exemption, mut buffer) = (Exemption::of(READ_LEN), vec![0; READ_LEN]);
    while let len @ 1.. = file.read(&mut buffer)? {
        send_to_replicas(job, clients, &buffer[..len])?;
    }
    finish_transfer(job, clients, Phase::Online);
    Ok(())
}

/// Queues bytes for each of `clients` that is still there, once all of those have room.
fn send_to_replicas(job: Job, clients: &[u64], bytes: &[u8]) -> io::Result<()> {
    let is_slow = |one: &Replica| clients.contains(&one.client) && one.queue_len() >= QUEUE_LEN;
    while job.server.journal.lock().history.replicas.iter().any(is_slow) {
        // What writes displace meanwhile piles up in the feed, on a slow replica's account.
        let limit = job.basis().config.client_output_buffer_limit.replica.hard;
        let persistence = job.service::<Persistence>();
        if persistence.purpose() == Some(Purpose::Transfer) {
            persistence::check_cancelled(job)?;
            if limit > 0 && persistence.feed.displaced() >= limit {
                log::warn!("Dropping replicas that have passed client-output-buffer-limit");
                drop_replicas(job, is_slow);
            }
        }
        job.host.pause(Duration::from_micros(500));
    }
    let mut queued = ExemptBytes::default();
    queued.room_for(bytes.len()).extend_from_slice(bytes);
    let bytes = Bytes::from_owner(queued);
    match each_of(job, clients, |replica| replica.send(bytes.clone())) {
        0 => Err(io::Error::other("they have all gone")),
        _ => Ok(()),
    }
}

fn finish_transfer(job: Job, clients: &[u64], phase: Phase) {
    each_of(job, clients, |replica| {
        let Replica { introduction, .. } = &replica;
        replica.phase = if introduction.wants_only_snapshot { Phase::Finished } else { phase };
        replica.acknowledged_at = job.host.mono_millis();
    });
}

/// Changes those of `clients` that are still there, and says how many that is.
fn each_of(job: Job, clients: &[u64], change: impl FnMut(&mut Replica)) -> usize {
    let (count, cores) = {
        let history = &mut job.server.journal.lock().history;
        let chosen = history.replicas.iter_mut().filter(|one| clients.contains(&one.client));
        (chosen.map(change).count(), history.cores())
    };
    job.wake_cores(cores);
    count
}

/// Their routers close the connections.
fn drop_replicas(job: Job, is_meant: impl Fn(&Replica) -> bool) {
    job.server.journal.lock().history.replicas.retain(|replica| !is_meant(replica));
    job.wake_all_cores();
}

fn open_saved(job: Job, path: &std::path::Path) -> io::Result<(Box<dyn Read>, u64)> {
    let opened = job.host.disk().open(path);
    if job.basis().config.deletes_sync_files() {
        _ = job.host.disk().remove(path);
    }
    opened
}

/// Makes the caller a replica. `claim` is the ID and the offset of the history that it has.
pub fn accept_replica(
    ctx: &mut AllShards,
    introduction: Introduction,
    claim: Option<(Vec<u8>, u64)>,
) {
    let recipient = ctx.caller.recipient;
    let new_id = (!ctx.basis.mode.keeps_backlog).then(|| journal::random_id(&mut ctx.db.rng()));
    if new_id.is_some() {
        ctx.change_mode(|mode| mode.keeps_backlog = true);
    }
    let replica = Replica::new(recipient.id, recipient.core, introduction, ctx.host.mono_millis());
    let scheduler = ctx.service::<Scheduler>().clone();
    ctx.mark(move |journal| {
        let (history, name) = (&mut journal.lock().history, replica.introduction.endpoint.clone());
        new_id.into_iter().for_each(|id| history.forget(id));
        history.keep();
        match history.admit(replica, claim.as_ref().map(|(id, offset)| (&id[..], *offset))) {
            Phase::Online => log::info!("Partial resynchronization request from {name} accepted"),
            _ => log::info!("Replica {name} needs a full resynchronization"),
        }
        scheduler.nudge();
    });
}
