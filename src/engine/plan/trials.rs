//! Planning a command that may be undone: a script that is not known to keep to its shards, or a
//! transaction with one.
//!
//! If its trial fails, its connection goes back to it. So whatever follows it in the round must run
//! on the same core, straight after it, where it can be skipped. And nothing else in the round may
//! change the session, of which there is only one earlier copy.

use super::Part;
use super::planner::{Planner, Share};
use super::round::{Certainty, Client, Resumption};
use crate::base::fault::{Fault, injected};
use crate::engine::context::{Demand, Route, Row};
use crate::protocol::resp::Args;
use crate::protocol::spec::{Flag, Traits};

/// After so many trials a command gets every shard, since it may build other keys each time.
const MOST_TRIALS: u8 = 3;

impl Planner<'_> {
    /// The shards that a command is given, if it is not split.
    #[inline]
    pub(super) fn demand_of(&self, share: &Share, row: &Row, args: Args) -> Demand {
        let Share { session, client, .. } = share;
        let mut demand = match (row.route, &session.transaction) {
            (Route::Script(_), _) => {
                self.server.demand_of_script(row, args, session, &self.round.basis, self.map)
            }
            (_, Some(queued)) if row.is(Traits::RUNS_TRANSACTION) && !queued.is_spoiled => {
                let (is_trial, may_never_end) = (queued.has_trial, queued.may_never_end);
                // The weights of hot keys could not be taken back.
                let shards = match is_trial && self.round.conditions.weighs_keys {
                    true => self.map.all(),
                    false => row.shards(args, session, self.map),
                };
                Demand { is_trial, may_never_end, ..Demand::sure(shards) }
            }
            _ => return Demand::sure(row.shards(args, session, self.map)),
        };
        if let Some(retry) = client.input.retry.as_ref().filter(|_| client.commands == 0) {
            demand.shards |= if retry.trials < MOST_TRIALS { retry.shards } else { self.map.all() };
        }
        demand.is_trial &= demand.shards.len() < self.map.count();
        demand
    }

    /// Whether a command that has been admitted must wait for its connection's next round.
    #[inline]
    pub(super) fn must_follow_trial(&self, share: &Share, row: &Row, demand: Demand) -> bool {
        let has_session_changed = share.client.session_before.is_some();
        let Some(shards) = share.trial_shards else {
            return demand.is_trial && has_session_changed && share.client.commands > 0;
        };
        let is_skippable = matches!(row.route, Route::Keys | Route::EachKey(_) | Route::Script(_))
            && !row.keys.is_empty()
            && !(row.carries_session || row.flags.has(Flag::Blocking));
        let is_in_line = share.tail.is_some()
            || demand.shards == shards
            || injected(Fault::TrialIsOvertaken) && demand.shards.only().is_some();
        has_session_changed || !is_skippable || !is_in_line
    }

    /// `start` is where the command begins in its connection's input.
    #[inline]
    pub(super) fn mark_certainty(
        &mut self,
        share: &mut Share,
        part: &mut Part,
        demand: Demand,
        start: usize,
    ) {
        if demand.is_trial {
            let Client { commands, ordered, .. } = *share.client;
            let (rank, commands) = (part.rank.command, commands - 1);
            self.round.resumptions.push(Resumption { rank, start, commands, ordered });
            (part.certainty, share.trial_shards) = (Certainty::Trial, Some(demand.shards));
        } else if share.trial_shards.is_some() {
            part.certainty = Certainty::AfterTrial;
        }
    }
}
