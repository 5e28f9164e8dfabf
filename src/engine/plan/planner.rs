//! Parses one connection's requests and puts each in its class.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::round::{TAIL_RANK, WayBack};
use super::{Client, Input, Relayed, Round, Run, Source, Tail, Task};
use crate::base::fault::{Fault, injected};
use crate::base::{ShardId, ShardMap, ShardSet};
use crate::control::Control;
use crate::engine::admission::Admission;
use crate::engine::basis::PauseScope;
use crate::engine::context::{Conditions, Demand, ExclusiveTask, Names, ServerState, WaiterTask};
use crate::engine::host::Host;
use crate::engine::keyspace::{Rank, Waiter};
use crate::engine::links::Link;
use crate::engine::needs::Needs;
use crate::engine::prelude::*;
use crate::engine::session::{ReplyMode, Session};
use crate::engine::upkeep::Upkeep;
use crate::protocol::resp::{LONG_WORD, Limits, Parsed, Parser};
use crate::protocol::spec::{Flag, Traits};

/// A round stops growing at this many commands and parts. It is enough to make the costs of a
/// round vanish, and few enough that its buffers stay in the cache.
const ROUND_SIZE: usize = 512;
/// One connection's share stops growing at this many commands, or bytes of requests.
const CLIENT_COMMANDS: usize = 256;
/// Both, while a snapshot is taken. A write may then copy a thousand members of a collection first.
const COMMANDS_IN_SNAPSHOT: usize = 64;
/// The primary is one connection that carries the writes of many.
const PRIMARY_COMMANDS: usize = 4096;
const CLIENT_BYTES: usize = 256 * 1024;
/// Whatever `client-query-buffer-limit` says, so that offsets into a request fit in 32 bits.
pub const REQUEST_LIMIT: usize = 3 << 30;
/// Before it has logged in, a connection may have this much of a request, and as much of unsent
/// replies. It is enough for the longest password that the parser lets through.
pub const STRANGER_LIMIT: usize = 20 * 1024;
/// The fast path runs while nothing else is lacking. It leaves what these rule out to the slow one.
const FAST_PATH_HANDLES: Needs =
    Needs::PERMISSION.union(Needs::SLOT).union(Needs::WRITING).union(Needs::DISK);

/// Why a connection's share of the round ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Ending {
    /// No whole request is left.
    #[default]
    Exhausted,
    /// More may be left, for a later round.
    Capped,
    /// Its next command could not share this round with its last. Their replies are best sent together.
    Continued,
    /// Its next command must have a round to itself.
    Deferred,
    /// It has put nothing in this round, and must leave it with [`Planner::remove_last_client`].
    Aside,
    /// Its next command must wait for the end of `CLIENT PAUSE`.
    Postponed,
    /// Its next command is a `KEYS`, and must wait for one of those under way to end.
    Queued,
    /// Its next request is over the query buffer limit.
    Oversized,
    /// It spoke HTTP, which may be a browser being used to attack this server.
    Hostile,
    /// It is the primary, and has sent something that cannot be applied.
    Halted,
}

/// What a core's overdue rounds wait for, once there are so many that no more should join them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backlog {
    pub shards: ShardSet,
    pub awaits_commit: bool,
}

impl Backlog {
    /// Behind a commit point that stands still, nothing is planned that has effects.
    #[inline]
    pub fn applied_to(backlog: Option<Self>, mut conditions: Conditions) -> Conditions {
        if backlog.is_some_and(|backlog| backlog.awaits_commit) {
            conditions.pause.get_or_insert(PauseScope::Writes);
        }
        conditions
    }
}

/// What a core knows as it begins to plan a round.
#[derive(Debug, Clone, Copy)]
pub struct Outlook {
    /// Whether any key is linked.
    pub has_links: bool,
    pub backlog: Option<Backlog>,
    /// Its recent steps have taken far longer than meeting does.
    pub are_steps_long: bool,
    pub has_room_for_listing: bool,
}

pub struct Planner<'a> {
    pub(super) round: &'a mut Round,
    pub(super) server: &'a ServerState,
    pub(super) host: &'a dyn Host,
    pub(super) map: ShardMap,
    pub(super) outlook: Outlook,
    lacking_for_all: Needs,
    full_size: usize,
    /// It has a command that must be alone.
    closed: bool,
    /// It has a script that keeps other connections out.
    is_reserved: bool,
    /// The token of the connection whose command may go on as a listing.
    pub lister: Option<usize>,
}

/// The connection that is being planned.
pub(super) struct Share<'a> {
    /// In [`Round::clients`], which are out of the round meanwhile.
    pub(super) index: usize,
    pub(super) client: &'a mut Client,
    pub(super) session: &'a mut Session,
    /// That of its last command that could block.
    pub(super) link: &'a mut Option<Box<Link>>,
    /// The shards of its tail, if it has begun one, and where in `joint` that starts.
    pub(super) tail: Option<(ShardSet, usize)>,
    /// To the start of its tail.
    pub(super) way_back: Option<WayBack>,
    /// How many of the tail's last commands need no meeting.
    pub(super) tail_singles: u8,
    /// Those of its last command that is on trial.
    pub(super) trial_shards: Option<ShardSet>,
    /// Its latest replies, not yet in the round's list.
    pub(super) run: Run,
    pub(super) muted: bool,
    /// Replies go through the commit stage, so that they stay in order with pushes.
    pub(super) is_ordered: bool,
    pub(super) command_cap: usize,
    /// See [`Relayed::settled`].
    settled: Option<usize>,
}

impl<'a> Planner<'a> {
    /// `round` is empty.
    pub fn new(
        round: &'a mut Round,
        server: &'a ServerState,
        host: &'a dyn Host,
        outlook: Outlook,
    ) -> Self {
        let map = round.basis.config.shard_map(round.steps.shard_count());
        round.conditions =
            Backlog::applied_to(outlook.backlog, Conditions::now(&round.basis, server, host));
        let lacking_for_all = Admission::lacking_for_all(&round.basis, round.conditions);
        Self {
            round,
            server,
            host,
            map,
            outlook,
            lacking_for_all,
            full_size: if server.feed.is_in_use() { COMMANDS_IN_SNAPSHOT } else { ROUND_SIZE },
            closed: false,
            is_reserved: false,
            lister: None,
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.closed || self.is_reserved || self.round.size >= self.full_size
    }

    pub fn conditions(&self) -> Conditions {
        self.round.conditions
    }

    pub fn add_upkeep(&mut self, upkeep: Upkeep, shard: ShardId) {
        self.round.shards.insert(shard);
        self.round.upkeep.push((upkeep, shard));
    }

    /// Whether a shard should be given nothing that can wait.
    pub fn is_backed_up(&self) -> impl Fn(ShardId) -> bool + use<> {
        let shards = self.outlook.backlog.map(|backlog| backlog.shards).unwrap_or_default();
        move |shard| shards.contains(shard)
    }

    /// The round must have no command yet, and takes none after.
    pub fn add_exclusive(&mut self, task: ExclusiveTask, call_offs: u8) {
        match task {
            ExclusiveTask::Meeting(task) => self.add_tail(Tail {
                shards: self.map.all(),
                task: Task::Exclusive(Some(task).into(), call_offs),
            }),
            ExclusiveTask::Survey(subjects, task) => self.add_survey(subjects, task),
            ExclusiveTask::EachShard(task) => self.add_shard_task(task),
        }
        self.closed = true;
    }

    /// Whether it has a command that must be alone.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn add_waiter_task(&mut self, waiter: Arc<Waiter>, task: WaiterTask) {
        let rank = Rank { command: TAIL_RANK + self.next_rank().command, part: 0 };
        self.add_tail(Tail { shards: waiter.shards, task: Task::Waiter(waiter, task, rank) });
    }

    /// Takes a connection's input into the round. `room` is what its output limit leaves. While it
    /// `awaits_replies` from the commit stage, further replies must follow them through it.
    pub fn add_client(
        &mut self,
        token: usize,
        input: Input,
        (session, link): (&mut Session, &mut Option<Box<Link>>),
        room: Option<usize>,
        awaits_replies: bool,
    ) -> Ending {
        let first_run = self.round.runs.len();
        let (end, runs, room) = (input.start, first_run..first_run, room.map(AtomicUsize::new));
        let mut clients = std::mem::take(&mut self.round.clients);
        let index = clients.len();
        let client = clients.push_mut(Client::default());
        (client.token, client.input, client.end, client.runs, client.room) =
            (token, input, end, runs, room);
        self.round.callers.push((session.caller, index));
        let run = Run { source: Source::Local, count: 0, muted: false };
        // Behind a busy script the commit point stands still, and so would ordered replies.
        let is_ordered = (awaits_replies || session.gets_pushes())
            && !self.round.conditions.is_busy
            && !injected(Fault::PushOvertakesReply);
        let command_cap = match session.caller.is_trusted {
            true => PRIMARY_COMMANDS,
            false => CLIENT_COMMANDS.min(self.full_size),
        };
        let mut share = Share {
            index,
            client,
            session,
            link,
            tail: None,
            way_back: None,
            tail_singles: 0,
            trial_shards: None,
            run,
            muted: false,
            is_ordered,
            command_cap,
            settled: None,
        };
        let ending = self.add_requests(&mut share);
        self.start_run(&mut share, Source::Local, 0);
        if let Some((shards, start)) = share.tail {
            share.client.tail_shard = shards.first();
            let task = Task::Commands(start..self.round.joint.len(), self.way_back_of(&mut share));
            self.add_tail(Tail { shards, task });
        }
        let relays = share.session.caller.is_trusted && share.client.end > share.client.input.start;
        if relays {
            share.note_if_settled();
            let db = share.session.caller.db;
            self.round.relay = Some(Relayed { client: index, settled: share.settled, db });
        }
        if relays
            || share.client.ordered > 0
            || share.client.commands > 0
                && self.round.conditions.is_monitored
                && !self.round.conditions.is_busy
        {
            self.round.awaits_commit = true;
            if self.round.shards.is_empty() {
                self.round.shards.insert(share.session.caller.recipient.core);
            }
        }
        let Client { input, end, commands, .. } = &mut *share.client;
        if *commands == 1 && *end - input.start >= LONG_WORD {
            input.exemption.set(input.exemption.bytes().min(input.bytes.len() - *end));
            input.shared = Some(Arc::new(std::mem::take(&mut input.bytes)));
        }
        share.client.runs.end = self.round.runs.len();
        self.round.clients = clients;
        self.round.size += 1;
        ending
    }

    /// How many bytes the last connection has put in the round, and whether its next command could be
    /// planned without knowing how they end.
    pub fn last_share(&self) -> (usize, bool) {
        let client = self.round.clients.last().expect("a connection has just been added");
        let may_wait = client.last_row.is_some_and(|row| row.flags.has(Flag::Blocking));
        (
            client.end - client.input.start,
            !(self.closed || may_wait || client.returned_session.is_some()),
        )
    }

    /// Gives back the input of a connection that has put nothing in the round.
    pub fn remove_last_client(&mut self) -> Input {
        self.round.callers.pop();
        self.round.size -= 1;
        self.round.clients.pop().expect("a connection has just been added").input
    }

    fn add_requests(&mut self, share: &mut Share) -> Ending {
        let Control { config, users, .. } = &*self.round.basis.control;
        let is_primary = share.session.caller.is_trusted;
        // It logged in just as its user was deleted.
        if !users.contains(share.session.caller.user) {
            share.session_mut().closing = true;
        }
        let (word_len, request_limit, conditions) = match is_primary {
            // Its commands are never refused, so they wait.
            true if self.round.conditions.is_busy => return Ending::Postponed,
            true => (REQUEST_LIMIT, REQUEST_LIMIT, self.round.conditions.for_primary(config)),
            false => {
                let request_limit = config.client_query_buffer_limit.min(REQUEST_LIMIT);
                (config.proto_max_bulk_len, request_limit, self.round.conditions)
            }
        };
        let for_all = match is_primary {
            true => Admission::lacking_for_all(&self.round.basis, conditions),
            false => self.lacking_for_all,
        };
        let byte_cap = share.client.end + CLIENT_BYTES;
        // A write is not refused for memory that an earlier one of its pipeline is about to free.
        let mut may_have_freed = false;
        loop {
            let lacking = Admission::lacking(&self.round.basis, for_all, share.session);
            let mut parsed = None;
            let is_usual = FAST_PATH_HANDLES.contains(lacking)
                && share.trial_shards.is_none()
                && self.outlook.backlog.is_none()
                && share.is_ordinary();
            if is_usual && share.tail.is_none() {
                parsed = match !lacking.is_empty() || self.outlook.has_links {
                    false => self.add_plain_requests::<false>(share, byte_cap, lacking),
                    true => self.add_plain_requests::<true>(share, byte_cap, lacking),
                }
            }
            if share.session.closing || share.client.end == share.client.input.bytes.len() {
                break;
            } else if share.client.commands >= share.command_cap || share.client.end > byte_cap {
                return Ending::Capped;
            }
            let authenticated = !lacking.contains(Needs::LOGIN);
            let request_limit = if authenticated { request_limit } else { STRANGER_LIMIT };
            let Input { bytes, parser, .. } = &mut share.client.input;
            let queued = share.session.transaction.as_ref().map_or(0, |queue| queue.memory_usage());
            let (start, limits) = (share.client.end, Limits { word_len, authenticated });
            let parse = || parser.parse(bytes, start, limits, &mut self.round.words);
            let (frame, end) = match parsed.map_or_else(parse, Ok) {
                Ok(Parsed::Request { frame, end }) if end - start + queued <= request_limit => {
                    (frame, end)
                }
                Ok(Parsed::Incomplete) if bytes.len() - start + queued <= request_limit => break,
                _ if share.trial_shards.is_some() => {
                    *parser = Parser::default();
                    return Ending::Continued;
                }
                Ok(_) => return Ending::Oversized,
                Err(error) if is_primary => return self.halt(b"stream", &error.text()),
                Err(error) => {
                    share.muted = share.session.reply_mode != ReplyMode::On;
                    share.session_mut().closing = true;
                    self.refuse(share, None, &CmdError::Built(error.text().into()));
                    break;
                }
            };
            if is_usual
                && self.outlook.has_links
                && !is_primary
                && let Some(row) = self.add_linked_request(share, (frame, end), lacking)
            {
                if row.must_be_last(self.round.words.args(frame, &share.client.input.bytes)) {
                    return Ending::Continued;
                }
                continue;
            }
            let args = self.round.words.args(frame, &share.client.input.bytes);
            if args.is_empty() {
                share.client.end = end;
                continue;
            }
            let row = if is_primary {
                self.server.resolve_recorded(args)
            } else {
                self.server.names.resolve(args)
            };
            match row {
                Ok(row) if share.may_list(row) && !self.has_room_for_listing() => {
                    return Ending::Queued;
                }
                Ok(row) if share.is_alone(row) && self.round.size > 0 => return Ending::Deferred,
                Ok(row) if share.must_defer_visit(row) => return Ending::Capped,
                // It must know where the writes before it ended in the journal.
                Ok(row) if row.waits_for_copies() && share.client.commands > 0 => {
                    return Ending::Capped;
                }
                Err(_) if share.trial_shards.is_some() => return Ending::Continued,
                Err(_) if !is_primary && is_http(args.at(0)) => return Ending::Hostile,
                _ => {}
            }
            let known = row.as_ref().ok().copied();
            let (server, basis, caller) = (self.server, &*self.round.basis, &share.session.caller);
            let transaction = share.session.transaction.as_ref();
            let admission = Admission { server, basis, conditions, caller, transaction, lacking };
            let admitted = row.and_then(|row| admission.check(row, args).map(|()| row));
            if admitted.as_ref().is_ok_and(|row| admission.postpones(row, args)) {
                return Ending::Postponed;
            }
            if matches!(admitted, Err(CmdError::OutOfMemory)) && may_have_freed {
                return Ending::Capped;
            }
            if let (true, Err(error)) = (is_primary, &admitted) {
                return self.halt(args.at(0), &error.text(known.map_or("", |row| &row.full_name)));
            }
            let demand = match admitted {
                Ok(row) if !share.queues(row) => self
                    .demand_of_split(share, row, args)
                    .unwrap_or_else(|| self.demand_with_waiters(share, row, args)),
                _ if share.trial_shards.is_some() => return Ending::Continued,
                _ => Demand::sure(ShardSet::default()),
            };
            let mut is_split = false;
            if let Ok(row) = admitted
                && !share.queues(row)
            {
                if demand.may_never_end && share.index > 0 {
                    return Ending::Deferred;
                } else if self.joins_backlog(share, demand.shards) {
                    return Ending::Postponed;
                }
                is_split = demand.shards.has_several() && self.can_split(share, row, demand);
                if self.must_follow_trial(share, row, demand)
                    || !demand.shards.is_empty()
                        && self.crowds_party(share, demand.shards, is_split)
                    || self.awaits_link(share, row, (frame, end))
                {
                    return share.put_off();
                } else if row.is(Traits::BEGINS_TRANSACTION)
                    && lacking.is_empty()
                    && self.outlook.backlog.is_none()
                    && let Some(whole) = self.gather_whole(share, end, byte_cap)
                {
                    if self.crowds_party(share, whole.gathered.shards, whole.gathered.is_split()) {
                        self.drop_whole(&whole);
                        return share.put_off();
                    }
                    self.note_way_back(
                        share,
                        whole.gathered.shards.has_several() && !whole.gathered.is_split(),
                    );
                    self.add_whole(share, row, whole);
                    continue;
                }
                // Only splitting a transaction shows whether it can be split.
                let may_meet = !is_split || row.is(Traits::RUNS_TRANSACTION);
                self.note_way_back(share, demand.shards.has_several() && may_meet);
            }
            share.note_if_settled();
            share.begin_command(end, known);
            match admitted {
                Err(error) => {
                    self.refuse(share, known, &error);
                    self.end_asking(share);
                }
                Ok(row) if share.queues(row) => self.queue(share, row, frame),
                Ok(row) => {
                    self.closed = share.is_alone(row);
                    if share.may_list(row) {
                        self.lister = Some(share.client.token);
                    }
                    self.is_reserved |= demand.may_never_end;
                    if !(is_split
                        && row.is(Traits::RUNS_TRANSACTION)
                        && self.split_queue(share, row, frame))
                    {
                        self.add_command(share, (row, frame, start), demand);
                    }
                    may_have_freed |= !row.flags.has(Flag::ReadOnly);
                    self.end_caching_exception(share, row);
                    if !row.is(Traits::KEEPS_ASKING) {
                        self.end_asking(share);
                    }
                    let args = self.round.words.args(frame, &share.client.input.bytes);
                    if self.closed
                        || row.must_be_last(args)
                        || share.client.returned_session.is_some()
                    {
                        return Ending::Continued;
                    }
                }
            }
        }
        Ending::Exhausted
    }

    #[inline]
    pub(super) fn names_for(&self, share: &Share) -> &'a Names {
        if share.session.caller.is_trusted {
            &self.server.recorded_names
        } else {
            &self.server.names
        }
    }

    /// Whether a command on `shards` would only make one more overdue round. What is let in beside a
    /// busy script, such as `SHUTDOWN NOSAVE`, waits for no shard.
    #[inline]
    fn joins_backlog(&self, share: &Share, shards: ShardSet) -> bool {
        self.outlook.backlog.is_some_and(|backlog| {
            !self.round.conditions.is_busy
                && (backlog.shards.intersects(shards) || backlog.awaits_commit && share.is_ordered)
        })
    }

    /// Behind a busy script it is refused, which needs none.
    fn has_room_for_listing(&self) -> bool {
        self.outlook.has_room_for_listing || self.round.conditions.is_busy
    }

    #[cold]
    fn halt(&self, command: &[u8], error: &[u8]) -> Ending {
        let job = Job { server: self.server, host: self.host };
        self.server.services.replication.on_primary_refused(job, &self.round.basis, command, error);
        Ending::Halted
    }

    #[inline]
    fn end_asking(&mut self, share: &mut Share) {
        if share.session.caller.is_asking && share.session.transaction.is_none() {
            share.session_mut().end_asking();
            self.note_caller(share);
        }
    }

    fn end_caching_exception(&mut self, share: &mut Share, row: &Row) {
        let session = &share.session;
        if session.is_caching_exception
            && session.transaction.is_none()
            && !row.is(Traits::KEEPS_CACHING)
        {
            let mode = session.tracking;
            share.session_mut().set_tracking(mode, false);
            self.note_caller(share);
        }
    }

    /// The connection's state has changed, and its later commands are to run with the new one.
    pub(super) fn note_caller(&mut self, share: &Share) {
        self.round.callers.push((share.session.caller, share.index));
    }

    pub(super) fn next_rank(&mut self) -> Rank {
        self.round.size += 1;
        self.round.last_rank += 1;
        Rank { command: self.round.last_rank, part: 0 }
    }
}

impl Share<'_> {
    /// Whether nothing but admission bears on how its next command is planned.
    pub(super) fn is_ordinary(&self) -> bool {
        self.session.reply_mode == ReplyMode::On
            && !self.session.closing
            && !self.session.is_caching_exception
            && !self.session.caller.is_asking
            && self.client.input.parser.is_at_rest()
    }

    /// Its next command must wait for another round.
    fn put_off(&self) -> Ending {
        if self.client.commands == 0 && self.client.end == self.client.input.start {
            Ending::Aside
        } else {
            Ending::Continued
        }
    }

    #[inline]
    fn note_if_settled(&mut self) {
        if self.session.transaction.is_none() {
            self.settled = Some(self.client.end);
        }
    }

    pub(super) fn queues(&self, row: &Row) -> bool {
        self.session.transaction.is_some() && !row.is(Traits::NEVER_QUEUED)
    }

    #[inline]
    fn may_list(&self, row: &Row) -> bool {
        row.is(Traits::LISTS_KEYS) && !(self.queues(row) || self.session.caller.is_trusted)
    }

    fn is_alone(&self, row: &Row) -> bool {
        match &self.session.transaction {
            Some(transaction) => row.is(Traits::RUNS_TRANSACTION) && transaction.is_alone,
            None => row.alone,
        }
    }

    #[inline]
    pub(super) fn begin_command(&mut self, end: usize, row: Option<&'static Row>) {
        self.client.end = end;
        self.client.commands += 1;
        self.client.last_row = row;
        self.muted = self.session.reply_mode != ReplyMode::On;
        if self.session.reply_mode == ReplyMode::Skip {
            self.session_mut().reply_mode = ReplyMode::On;
        }
    }

    /// The session, after keeping a copy of how it began the round.
    pub(super) fn session_mut(&mut self) -> &mut Session {
        self.client.session_before.get_or_insert_with(|| Box::new(self.session.clone()));
        self.session
    }
}

impl Row {
    /// Nothing may run after a command that blocks.
    #[inline]
    fn must_be_last(&self, args: Args) -> bool {
        self.may_block(args) && !injected(Fault::BlockingNotLast)
    }
}

fn is_http(name: &[u8]) -> bool {
    name.eq_ignore_ascii_case(b"post") || name.eq_ignore_ascii_case(b"host:")
}
