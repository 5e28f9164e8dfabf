//! A connection as `CLIENT LIST` and `ACL LOG` show it.

use super::state::ServerState;
use crate::base::MonoMillis;
use crate::base::sync::{Ordering, lock};
use crate::engine::basis::Basis;
use crate::engine::keyspace::{Tracker, Trackers, Waiter};
use crate::engine::session::{Awaited, ClientInfo, Output, Role};

const USUAL_LEN: usize = 512;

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
    let user = match session.caller.is_trusted {
        true => "(superuser)".into(),
        false => String::from_utf8_lossy(&basis.users.get(session.caller.user).name),
    };
    // Any other command's words are in the input.
    let argument_bytes: usize = waiter.map_or(0, |it| it.command.args().map(<[u8]>::len).sum());
    let mut line = Line(String::with_capacity(USUAL_LEN));
    line.number("id=", info.recipient.id);
    line.text(" addr=", &info.peer.address);
    line.text(" laddr=", &info.peer.local_address);
    line.number(" fd=", info.peer.descriptor);
    line.text(" name=", session.name.as_deref().unwrap_or_default());
    line.number(" age=", (now - info.connected_at).whole_seconds());
    line.number(" idle=", (now - MonoMillis(info.active_at.get())).whole_seconds());
    line.text(" flags=", if flags.is_empty() { "N" } else { &flags });
    line.number(" db=", session.caller.db);
    line.number(" sub=", channels);
    line.number(" psub=", patterns);
    line.number(" ssub=", shard_channels);
    line.number(" multi=", transaction.map_or(-1, |it| it.command_count() as i64));
    line.number(" watch=", watch.map_or(0, |watch| watch.key_count()));
    line.number(" qbuf=", input);
    line.number(" qbuf-free=", info.input_room.get());
    line.number(" argv-mem=", argument_bytes);
    line.number(" multi-mem=", transaction.map_or(0, |it| it.memory_usage()));
    line.number(" rbs=", capacity);
    line.number(" rbp=", info.output_peaks[0].get().max(info.output_peaks[1].get()));
    line.number(" obl=", buffered);
    line.number(" oll=", chunks);
    line.number(" omem=", output);
    line.number(" omem-shared=", shared);
    line.number(" omem-unshared=", info.output_len.get().saturating_sub(shared as u64));
    line.number(" tot-mem=", info.memory_usage(&session) as u64 + info.lag.get());
    line.text(" events=", if output > 0 { "rw" } else { "r" });
    line.text(" cmd=", last_row.map_or("NULL", |row| &row.full_name));
    line.text(" user=", &user);
    line.number(" redir=", redirect_id(tracker));
    line.number(" resp=", session.caller.protocol.number());
    line.text(" lib-name=", session.library_name.as_deref().unwrap_or_default());
    line.text(" lib-ver=", session.library_version.as_deref().unwrap_or_default());
    line.number(" io-thread=", info.recipient.core.index());
    line.number(" tot-net-in=", info.bytes_in.get());
    line.number(" tot-net-out=", info.bytes_out.get());
    line.number(" tot-cmds=", info.commands.get());
    line.number(" read-events=", info.reads.get());
    line.number(" avg-pipeline-len-sum=", info.commands.get());
    line.number(" avg-pipeline-len-cnt=", info.pipelines.get());
    line.0 + "\n"
}

/// `format!` takes several times as long for so many fields.
struct Line(String);

impl Line {
    #[inline]
    fn text(&mut self, lead: &str, value: &str) {
        self.0.push_str(lead);
        self.0.push_str(value);
    }

    #[inline]
    fn number(&mut self, lead: &str, value: impl itoa::Integer) {
        self.text(lead, itoa::Buffer::new().format(value));
    }
}

/// The id that a tracker redirects to: 0 if it does not, and -1 if tracking is off.
pub fn redirect_id(tracker: Option<&Tracker>) -> i64 {
    tracker.map_or(-1, |tracker| tracker.redirect.as_ref().map_or(0, |to| to.target.id as i64))
}
