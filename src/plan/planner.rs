//! Parses one connection's requests and puts each in its class.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use super::{Client, Input, Part, Round, Run, Source, Tail, Task, Verdict};
use crate::base::fault::{Fault, injected};
use crate::base::{ShardId, ShardMap, ShardSet, UnixMillis, hash};
use crate::command::{
    CmdError, Ctx, Errand, Host, Merge, ReplyMode, Route, Row, ServerState, Session,
};
use crate::resp::{Args, Frame, Limits, Parsed};
use crate::spec::{Begin, Find, Flag, KeySpec};
use crate::store::{Keyspace, Rank, Waiter};

/// A round stops growing at this many commands and parts. It is enough to make the costs of a
/// round vanish, and few enough that its buffers stay in the cache.
const ROUND_SIZE: usize = 512;
/// One connection's share stops growing at this many commands, or bytes of requests.
const CLIENT_COMMANDS: usize = 256;
const CLIENT_BYTES: usize = 256 * 1024;
/// Whatever `client-query-buffer-limit` says, so that offsets into a request fit in 32 bits.
pub const REQUEST_LIMIT: usize = 3 << 30;
/// A command with more keys runs at a meeting, which needs no memory for each key.
const SPLIT_WORDS: usize = 8192;
/// Ranks of commands in tails start here, after all those in lanes.
const TAIL_RANK: u16 = 1 << 15;

/// Why a connection's share of the round ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// No whole request is left.
    Exhausted,
    /// More may be left, for a later round.
    Capped,
    /// Its next command must have a round to itself.
    Deferred,
    /// Its next request is over the query buffer limit.
    Oversized,
    /// It spoke HTTP, which may be a browser being used to attack this server.
    Hostile,
}

pub struct Planner<'a> {
    round: &'a mut Round,
    server: &'a ServerState,
    host: &'a dyn Host,
    map: ShardMap,
    /// It has a command that must be alone.
    closed: bool,
}

/// The connection that is being planned.
struct Turn<'a> {
    client: Client,
    session: &'a mut Session,
    /// The shards of its tail, if it has begun one, and where in `joint` that starts.
    tail: Option<(ShardSet, usize)>,
    /// Its latest replies, not yet in the round's list.
    run: Run,
    muted: bool,
}

impl<'a> Planner<'a> {
    /// `round` is empty.
    pub fn new(round: &'a mut Round, server: &'a ServerState, host: &'a dyn Host) -> Self {
        let map = ShardMap::new(round.lanes.len());
        Self { round, server, host, map, closed: false }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.closed || self.round.size >= ROUND_SIZE
    }

    pub fn add_tidying(&mut self, shard: ShardId) {
        self.round.shards.insert(shard);
        self.round.lanes[shard.index()].tidies = true;
    }

    /// Whether it has a command that must be alone.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn add_errand(&mut self, waiter: Arc<Waiter>, errand: Errand) {
        let rank = Rank { command: TAIL_RANK + self.next_rank().command, part: 0 };
        self.add_tail(Tail { shards: waiter.shards, task: Task::Errand(waiter, errand, rank) });
    }

    /// Takes a connection's input into the round. `room` is what its output limit leaves.
    pub fn add_client(
        &mut self,
        slot: usize,
        input: Input,
        session: &mut Session,
        room: Option<usize>,
    ) -> Ending {
        let first_run = self.round.runs.len();
        let client = Client {
            slot,
            end: input.start,
            input,
            commands: 0,
            last_row: None,
            session_before: None,
            runs: first_run..first_run,
            tail_shard: None,
            room: room.map(AtomicUsize::new),
            waiter: OnceLock::new(),
        };
        self.round.callers.push((session.caller, self.round.clients.len()));
        let run = Run { source: Source::Local, count: 0, muted: false };
        let mut turn = Turn { client, session, tail: None, run, muted: false };
        let ending = self.add_requests(&mut turn);
        self.start_run(&mut turn, Source::Local, 0);
        if let Some((shards, start)) = turn.tail {
            turn.client.tail_shard = shards.first();
            self.add_tail(Tail { shards, task: Task::Commands(start..self.round.joint.len()) });
        }
        turn.client.runs.end = self.round.runs.len();
        self.round.clients.push(turn.client);
        self.round.size += 1;
        ending
    }

    fn add_requests(&mut self, turn: &mut Turn) -> Ending {
        let config = &self.round.control.config;
        let (word_len, needs_password) =
            (config.proto_max_bulk_len, !config.requirepass.is_empty());
        let request_limit = config.client_query_buffer_limit.min(REQUEST_LIMIT);
        let byte_cap = turn.client.end + CLIENT_BYTES;
        loop {
            let authenticated = turn.session.authenticated || !needs_password;
            if authenticated && turn.is_ordinary() {
                self.add_plain_requests(turn, byte_cap);
            }
            if turn.session.closing || turn.client.end == turn.client.input.bytes.len() {
                break;
            } else if turn.client.commands >= CLIENT_COMMANDS || turn.client.end > byte_cap {
                return Ending::Capped;
            }
            let Input { bytes, parser, .. } = &mut turn.client.input;
            let (start, limits) = (turn.client.end, Limits { word_len, authenticated });
            let (frame, end) = match parser.parse(bytes, start, limits, &mut self.round.words) {
                Ok(Parsed::Request { frame, end }) if end - start <= request_limit => (frame, end),
                Ok(Parsed::Incomplete) if bytes.len() - start <= request_limit => break,
                Ok(_) => return Ending::Oversized,
                Err(error) => {
                    turn.muted = turn.session.reply_mode != ReplyMode::On;
                    turn.session_mut().closing = true;
                    self.refuse(turn, None, &CmdError::Built(error.text().into()));
                    break;
                }
            };
            let args = self.round.words.args(frame, bytes);
            if args.is_empty() {
                turn.client.end = end;
                continue;
            }
            let row = self.server.names.resolve(args);
            match row {
                Ok(row) if row.alone && self.round.size > 0 => return Ending::Deferred,
                Err(_) if is_http(args.at(0)) => return Ending::Hostile,
                _ => {}
            }
            let words = args.len();
            turn.begin_command(end, row.as_ref().ok().copied());
            match row {
                Err(error) => self.refuse(turn, None, &error),
                Ok(row) if !row.arity.allows(words) => {
                    self.refuse(turn, Some(row), &CmdError::Arity);
                }
                Ok(row) if !authenticated && !row.flags.has(Flag::NoAuth) => {
                    self.refuse(
                        turn,
                        Some(row),
                        &CmdError::Text("NOAUTH Authentication required."),
                    );
                }
                Ok(row) => {
                    self.add_command(turn, row, frame);
                    // Nothing may run after a command that blocks.
                    let may_block =
                        row.flags.has(Flag::Blocking) && !injected(Fault::BlockingNotLast);
                    if row.alone || may_block {
                        self.closed = row.alone;
                        return Ending::Capped;
                    }
                }
            }
        }
        Ending::Exhausted
    }

    /// The common case, in a loop of its own so that its state stays in registers: takes requests
    /// for as long as they are well-formed commands on one key.
    #[inline(never)]
    fn add_plain_requests(&mut self, turn: &mut Turn, byte_cap: usize) {
        let Round { words, lanes, runs, shards, callers, last_rank, size, .. } = &mut *self.round;
        let Turn { client, session, run, .. } = turn;
        let (input, names, map) = (client.input.bytes.as_slice(), &self.server.names, self.map);
        let (caller, db) = ((callers.len() - 1) as u16, session.caller.db as u16);
        let (mut start, mut rank, mut last_row) = (client.end, *last_rank, client.last_row);
        let rank_cap = rank + CLIENT_COMMANDS.saturating_sub(client.commands) as u16;
        while rank < rank_cap
            && start <= byte_cap
            && let Some((frame, end)) = words.parse_common(input, start)
        {
            let args = words.args(frame, input);
            let Some(row) = args.get(0).and_then(|name| names.find(name)) else { break };
            let Some(index) = row.plain_key.filter(|_| row.arity.allows(args.len())) else { break };
            let key = args.at(index.into());
            let shard = map.shard_of(key);
            (start, rank, last_row) = (end, rank + 1, Some(row));
            lanes[shard.index()].parts.push(Part {
                row,
                frame,
                caller,
                db,
                rank: Rank { command: rank, part: 0 },
                key_index: index,
                key_shard: shard,
                key_hash: hash::of(key),
            });
            if run.source == Source::Lane(shard) && !run.muted {
                run.count += 1;
            } else {
                shards.insert(shard);
                end_run(run, Run { source: Source::Lane(shard), count: 1, muted: false }, runs);
            }
        }
        let added = usize::from(rank - *last_rank);
        (client.end, client.last_row, *last_rank) = (start, last_row, rank);
        client.commands += added;
        *size += added;
    }

    fn next_rank(&mut self) -> Rank {
        self.round.size += 1;
        self.round.last_rank += 1;
        Rank { command: self.round.last_rank, part: 0 }
    }

    fn add_command(&mut self, turn: &mut Turn, row: &'static Row, frame: Frame) {
        let mut part = Part {
            row,
            frame,
            caller: (self.round.callers.len() - 1) as u16,
            db: turn.session.caller.db as u16,
            rank: self.next_rank(),
            key_index: 0,
            key_shard: ShardId(0),
            key_hash: 0,
        };
        let map = self.map;
        let args = self.round.words.args(part.frame, &turn.client.input.bytes);
        let shards = match row.route {
            Route::AllShards | Route::EachShard(_) => map.all(),
            Route::Chosen(choose) => choose(args, map),
            Route::Keys | Route::EachKey(_) => {
                let mut shards = ShardSet::default();
                let found = row.find_keys(args, |index, _| {
                    if shards.is_empty() && index <= u8::MAX.into() {
                        aim(&mut part, args, index, map);
                        shards.insert(part.key_shard);
                    } else {
                        shards.insert(map.shard_of(args.at(index)));
                    }
                });
                // Its handler will say what is wrong, but may look at a key first.
                if found.is_ok() { shards } else { map.all() }
            }
        };
        let words = args.len();
        match (shards.first(), row.route) {
            (None, _) => self.run_locally(turn, part),
            _ if turn.tail.is_some() => self.add_joint(turn, shards, part),
            (Some(only), _) if shards.len() == 1 => self.add_single(turn, only, part),
            (_, Route::EachShard(merge)) => {
                self.add_split(turn, merge, part, shards.len(), |_, _, part, index| {
                    part.key_shard = ShardId(index as u8);
                });
            }
            (_, Route::EachKey(merge)) if let Some(step) = key_step(row, words) => {
                self.add_split(
                    turn,
                    merge,
                    part,
                    (words - 1) / step,
                    |round, input, part, index| {
                        let first = 1 + index * step;
                        part.frame = round.words.excerpt(part.frame, first..first + step);
                        aim(part, round.words.args(part.frame, input), 1, map);
                    },
                );
            }
            _ => self.add_joint(turn, shards, part),
        }
    }

    #[inline(always)]
    fn add_single(&mut self, turn: &mut Turn, shard: ShardId, part: Part) {
        self.round.lanes[shard.index()].parts.push(part);
        self.extend_run(turn, Source::Lane(shard));
    }

    /// `narrow` makes the part with a given index out of a copy of `whole`.
    fn add_split(
        &mut self,
        turn: &mut Turn,
        merge: Merge,
        whole: Part,
        count: usize,
        narrow: impl Fn(&mut Round, &[u8], &mut Part, usize),
    ) {
        let round = &mut *self.round;
        for index in 0..count {
            let mut part = Part { rank: Rank { part: index as u16, ..whole.rank }, ..whole };
            narrow(round, &turn.client.input.bytes, &mut part, index);
            round.shards.insert(part.key_shard);
            round.split_shards.push(part.key_shard);
            round.lanes[part.key_shard.index()].parts.push(part);
        }
        round.size += count;
        self.start_run(turn, Source::Split(merge), count as u32);
    }

    fn add_joint(&mut self, turn: &mut Turn, shards: ShardSet, mut part: Part) {
        turn.tail.get_or_insert((shards, self.round.joint.len())).0 |= shards;
        part.rank.command += TAIL_RANK;
        self.round.joint.push(part);
        self.extend_run(turn, Source::Tail);
    }

    /// Tails that share a shard meet as one party.
    fn add_tail(&mut self, tail: Tail) {
        let lanes = &mut self.round.lanes;
        let mut party = tail.shards;
        tail.shards.iter().filter_map(|shard| lanes[shard.index()].party).for_each(|p| party |= p);
        party.iter().for_each(|shard| lanes[shard.index()].party = Some(party));
        self.round.shards |= party;
        self.round.tails.push(tail);
    }

    fn run_locally(&mut self, turn: &mut Turn, part: Part) {
        let Round { control, words, local, verdicts, callers, clients, .. } = &mut *self.round;
        let caller = turn.session.caller;
        let was_muted = turn.muted;
        turn.session_mut();
        let args = words.args(part.frame, &turn.client.input.bytes);
        let config = &control.config;
        local.replies.switch_to(caller.protocol);
        let mut ctx = Ctx {
            db: Keyspace::new(&mut [], self.map, UnixMillis(0), config, &mut local.effects),
            reply: &mut local.replies,
            config,
            control,
            caller,
            server: self.server,
            host: self.host,
            session: Some(turn.session),
        };
        let error = ctx.call(part.row, args).err();
        verdicts.push(Verdict { row: Some(part.row), ran: true, error });
        local.ends.push(local.replies.position());
        if turn.session.caller != caller {
            callers.push((turn.session.caller, clients.len()));
        }
        // `CLIENT REPLY ON` and `RESET` answer although replies were off when they were sent.
        let turns_replies_on = matches!(part.row.full_name.as_str(), "client|reply" | "reset");
        turn.muted = was_muted && !(turns_replies_on && turn.session.reply_mode == ReplyMode::On);
        self.extend_run(turn, Source::Local);
    }

    #[cold]
    fn refuse(&mut self, turn: &mut Turn, row: Option<&'static Row>, error: &CmdError) {
        let Round { local, verdicts, size, .. } = &mut *self.round;
        let text: Box<[u8]> = error.text(row.map_or("", |row| &row.full_name)).into();
        local.replies.error(&text);
        local.ends.push(local.replies.position());
        verdicts.push(Verdict { row, ran: false, error: Some(text) });
        *size += 1;
        self.extend_run(turn, Source::Local);
    }

    #[inline(always)]
    fn extend_run(&mut self, turn: &mut Turn, source: Source) {
        if turn.run.source == source && turn.run.muted == turn.muted {
            turn.run.count += 1;
        } else {
            self.start_run(turn, source, 1);
        }
    }

    #[inline]
    fn start_run(&mut self, turn: &mut Turn, source: Source, count: u32) {
        end_run(&mut turn.run, Run { source, count, muted: turn.muted }, &mut self.round.runs);
        if let Source::Lane(shard) = source {
            self.round.shards.insert(shard);
        }
    }
}

impl Turn<'_> {
    /// Whether its next command needs nothing but a place in a lane, if it has one key.
    fn is_ordinary(&self) -> bool {
        self.tail.is_none()
            && self.session.reply_mode == ReplyMode::On
            && !self.session.closing
            && self.client.input.parser.is_at_rest()
    }

    #[inline]
    fn begin_command(&mut self, end: usize, row: Option<&'static Row>) {
        self.client.end = end;
        self.client.commands += 1;
        self.client.last_row = row;
        self.muted = self.session.reply_mode != ReplyMode::On;
        if self.session.reply_mode == ReplyMode::Skip {
            self.session_mut().reply_mode = ReplyMode::On;
        }
    }

    /// The session, after keeping a copy of how it began the round.
    fn session_mut(&mut self) -> &mut Session {
        self.client.session_before.get_or_insert_with(|| Box::new(self.session.clone()));
        self.session
    }
}

#[inline]
fn end_run(current: &mut Run, next: Run, ended: &mut Vec<Run>) {
    ended.extend(Some(std::mem::replace(current, next)).filter(|run| run.count > 0));
}

/// Notes a part's first key, so that its shard can prefetch it.
#[inline(always)]
fn aim(part: &mut Part, args: Args, index: usize, map: ShardMap) {
    let key = args.at(index);
    (part.key_index, part.key_shard, part.key_hash) =
        (index as u8, map.shard_of(key), hash::of(key));
}

/// How many words each key of a splittable command has, if its arguments divide evenly.
fn key_step(row: &Row, words: usize) -> Option<usize> {
    let [KeySpec { begin: Begin::Index(1), find: Find::Range { step, .. }, .. }] = *row.keys else {
        return None;
    };
    ((words - 1).is_multiple_of(step) && words <= SPLIT_WORDS).then_some(step)
}

fn is_http(name: &[u8]) -> bool {
    name.eq_ignore_ascii_case(b"post") || name.eq_ignore_ascii_case(b"host:")
}
