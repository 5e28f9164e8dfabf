//! A connection as `CLIENT LIST` and `ACL LOG` show it.

use super::state::ServerState;
use crate::base::MonoMillis;
use crate::base::sync::{Ordering, lock};
use crate::engine::basis::Basis;
use crate::engine::keyspace::{Tracker, Trackers, Waiter};
use crate::engine::session::{Awaited, ClientInfo, Output, Role};

pub fn describe(
    info: &ClientInfo,
    now: MonoMillis,
    waiter: Option<&Waiter>,
    (server, trackers): (&ServerState, &Trackers),
    basis: &Basis,
) -> String {
    let tracker = trackers.get(info.recipient.id);
    let session = lock(&info.session);
    let [channels, patterns, shard_channels] = session.subscriptions;
    let transaction = session.transaction.as_ref();
    let watch = session.watching.as_ref().map(|watching| &watching.watch);
    let flags = [
        ("O", session.is_monitor),
        ("S", session.role == Role::Replica),
        ("M", matches!(session.role, Role::Primary(_))),
        ("P", session.is_subscribed()),
        ("x", transaction.is_some()),
        ("b", waiter.is_some() || session.awaited.as_ref().is_some_and(Awaited::is_blocking)),
        ("t", tracker.is_some()),
        ("R", tracker.is_some_and(|tracker| tracker.is_broken.load(Ordering::Relaxed))),
        ("B", tracker.is_some_and(|tracker| !tracker.prefixes.is_empty())),
        ("d", watch.is_some_and(|watch| watch.is_broken())),
        ("r", session.caller.reads_replica),
        ("U", info.peer.over_unix_socket),
        ("e", session.no_evict),
        ("T", session.caller.no_touch),
    ];
    let flags: String = flags.iter().filter(|(_, set)| *set).map(|(flag, _)| *flag).collect();
    let last_row = (info.last_row.get() as usize).checked_sub(1);
    let last_row =
        waiter.map(|waiter| waiter.row).or(last_row).map(|number| server.commands.row(number));
    let (input, output) = (info.input_len.get(), info.output_len.get() + info.lag.get());
    let Output { buffered, capacity, chunks, shared } =
        if output > 0 { *lock(&info.output) } else { Output::default() };
    let chunks = chunks.max(usize::from(output > buffered as u64));
    format!(
        "id={id} addr={address} laddr={local_address} fd={descriptor} name={name} age={age} \
         idle={idle} flags={flags} db={db} sub={channels} psub={patterns} \
         ssub={shard_channels} multi={queued} watch={watched} qbuf={input} \
         qbuf-free={input_room} argv-mem={argument_bytes} multi-mem={queue_bytes} \
         rbs={capacity} rbp={peak} obl={buffered} oll={chunks} omem={output} omem-shared={shared} \
         omem-unshared={copied} tot-mem={memory} events={events} cmd={command} \
         user={user} redir={redirect} resp={protocol} lib-name={library} lib-ver={version} \
         io-thread={core} tot-net-in={bytes_in} tot-net-out={bytes_out} tot-cmds={commands} \
         read-events={reads} avg-pipeline-len-sum={commands} avg-pipeline-len-cnt={pipelines}\n",
        id = info.recipient.id,
        address = info.peer.address,
        local_address = info.peer.local_address,
        descriptor = info.peer.descriptor,
        name = session.name.as_deref().unwrap_or_default(),
        age = (now - info.connected_at).whole_seconds(),
        idle = (now - MonoMillis(info.active_at.get())).whole_seconds(),
        flags = if flags.is_empty() { "N" } else { &flags },
        db = session.caller.db,
        queued = transaction.map_or(-1, |transaction| transaction.command_count() as i64),
        queue_bytes = transaction.map_or(0, |transaction| transaction.memory_usage()),
        watched = watch.map_or(0, |watch| watch.key_count()),
        user = match session.caller.is_trusted {
            true => "(superuser)".into(),
            false => String::from_utf8_lossy(&basis.users.get(session.caller.user).name),
        },
        redirect = redirect_id(tracker),
        input_room = info.input_room.get(),
        // Any other command's words are in the input.
        argument_bytes = waiter.map_or(0, |waiter| waiter.command.args().map(<[u8]>::len).sum()),
        peak = info.output_peaks[0].get().max(info.output_peaks[1].get()),
        copied = info.output_len.get().saturating_sub(shared as u64),
        memory = info.memory_usage(&session) as u64 + info.lag.get(),
        reads = info.reads.get(),
        pipelines = info.pipelines.get(),
        events = if output > 0 { "rw" } else { "r" },
        command = last_row.map_or("NULL", |row| &row.full_name),
        protocol = session.caller.protocol.number(),
        library = session.library_name.as_deref().unwrap_or_default(),
        version = session.library_version.as_deref().unwrap_or_default(),
        core = info.recipient.core.index(),
        bytes_in = info.bytes_in.get(),
        bytes_out = info.bytes_out.get(),
        commands = info.commands.get(),
    )
}

/// The id that a tracker redirects to: 0 if it does not, and -1 if tracking is off.
pub fn redirect_id(tracker: Option<&Tracker>) -> i64 {
    tracker.map_or(-1, |tracker| tracker.redirect.as_ref().map_or(0, |to| to.target.id as i64))
}
