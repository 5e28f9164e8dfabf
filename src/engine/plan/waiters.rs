//! Planning with [links](crate::engine::links): the commands that may block, and the writes that may
//! serve them.

use smallvec::SmallVec;

use super::Part;
use super::planner::{Planner, Share};
use crate::base::{ShardSet, hash};
use crate::engine::admission::Admission;
use crate::engine::context::{Demand, Route, Row};
use crate::engine::links::Terms;
use crate::engine::needs::Needs;
use crate::protocol::resp::{Args, Frame};
use crate::protocol::spec::{Flag, Traits};

/// Its words, and where it ends in its connection's input.
type Request = (Frame, usize);

impl Planner<'_> {
    /// The fast path for a worker's repeated request, and for a write to one key that may serve a
    /// worker. Gives the row if it has taken the request, which is then part of a meeting.
    #[inline(never)]
    pub(super) fn add_linked_request(
        &mut self,
        share: &mut Share,
        (frame, end): Request,
        lacking: Needs,
    ) -> Option<&'static Row> {
        let (server, input) = (self.server, &share.client.input.bytes);
        let args = self.round.words.args(frame, input);
        let row = server.names.find(args.get(0)?).filter(|row| row.arity.allows(args.len()))?;
        let shards = match row.plain_key {
            Some(at) if row.may_wake => server.shards_linked_to(args.at(at.into())),
            _ => share.link.as_ref()?.shards_of_repeat(&input[share.client.end..end])?,
        };
        let (basis, conditions) = (&*self.round.basis, self.round.conditions);
        let (caller, transaction) = (&share.session.caller, None);
        let admission = Admission { server, basis, conditions, caller, transaction, lacking };
        if !shards.has_several() || admission.check(row, args).is_err() {
            return None;
        }
        let part = self.new_part(share, row, frame);
        // A link may be another key's, with the same hash.
        let shards = if row.may_wake { shards | ShardSet::of(part.key.shard) } else { shards };
        if self.crowds_party(share, shards, false) {
            return None;
        }
        self.note_way_back(share, true);
        share.begin_command(end, Some(row));
        let part = Part { rank: self.next_rank(), is_ordered: share.is_ordered, ..part };
        share.client.ordered += usize::from(part.is_ordered);
        self.add_joint(share, shards, part);
        Some(row)
    }

    /// As [`Self::demand_of`], with the shards of the waiters that the command may serve.
    #[inline]
    pub(super) fn demand_with_waiters(&self, share: &Share, row: &Row, args: Args) -> Demand {
        let mut demand = self.demand_of(share, row, args);
        if self.outlook.has_links {
            let linked = match &share.session.transaction {
                Some(queued) if row.is(Traits::RUNS_TRANSACTION) && !demand.shards.is_empty() => {
                    let (queue, table) = (queued.lock(), self.server.commands);
                    let each = queue
                        .commands()
                        .iter()
                        .map(|it| self.linked_shards(table.row(it.row.into()), queue.args(it)));
                    each.fold(ShardSet::default(), |all, more| all | more)
                }
                _ => self.linked_shards(row, args),
            };
            demand.shards |= linked;
            demand.is_whole = !linked.is_empty();
            demand.is_trial &= demand.shards.len() < self.map.count();
        }
        demand
    }

    #[inline]
    pub(super) fn is_linked(&self, row: &Row, args: Args) -> bool {
        self.outlook.has_links && !self.linked_shards(row, args).is_empty()
    }

    fn linked_shards(&self, row: &Row, args: Args) -> ShardSet {
        match row.route {
            Route::EachShard(_) if row.flags.has(Flag::Write) => self.map.all(),
            _ => self.server.linked_shards(row, args),
        }
    }

    /// Whether a command that has been admitted must wait for its link to be in force.
    #[inline]
    pub(super) fn awaits_link(&self, share: &mut Share, row: &Row, request: Request) -> bool {
        row.flags.has(Flag::Blocking) && self.map.count() > 1 && !self.link(share, row, request)
    }

    /// Gives a connection the link that its command needs, and says whether that may be planned.
    fn link(&self, share: &mut Share, row: &Row, (frame, end): Request) -> bool {
        let args = self.round.words.args(frame, &share.client.input.bytes);
        let Some(terms) = self.terms_of(row, args) else {
            return true;
        };
        let link = match &mut *share.link {
            Some(link) if link.terms == terms => link,
            other => other
                .insert(self.server.links.add(terms, share.session.caller.recipient.core).into()),
        };
        let is_in_force = link.is_in_force();
        if is_in_force && !row.may_wake {
            link.remember(&share.client.input.bytes[share.client.end..end]);
        }
        is_in_force
    }

    /// `None` if the command cannot block, or any write to one of its keys can serve it.
    fn terms_of(&self, row: &Row, args: Args) -> Option<Terms> {
        // Of blocking commands, only a move can add to memory.
        let is_move = row.flags.has(Flag::DenyOom);
        let shards = row.may_block(args).then(|| row.shards_of_keys(args, self.map))?;
        if !(shards.has_several() || is_move) {
            return None;
        }
        let mut keys = SmallVec::new();
        row.find_keys(args, |at, _| keys.push(hash::of(args.at(at)))).ok()?;
        let destination = is_move.then(|| keys.pop()).flatten().filter(|it| !keys.contains(it));
        Some(Terms { keys, destination, shards })
    }
}
