//! A projection for many cores. Each is saturated, and keys are spread evenly.

use crate::{Costs, lines};

pub struct Load {
    pub name: String,
    /// What a request costs on one core.
    pub nanos: f64,
    pub per_round: f64,
    /// How many unrelated keys a request has.
    shards: f64,
    /// How many of their shards wait for it: 1 for a meeting of two, 0 if it needs none.
    waiting: f64,
    /// What a request adds to the journal.
    journal_bytes: f64,
}

#[derive(Clone, Copy)]
pub struct Projection {
    pub times_one_core: f64,
    pub commit_load: f64,
}

impl Load {
    pub const FORM: &str = "NAME:NS:REQUESTS_IN_A_ROUND:SHARDS:SHARDS_THAT_WAIT:JOURNAL_BYTES";

    pub fn parse(word: &str) -> Option<Self> {
        let (name, figures) = word.split_once(':')?;
        let figure = |text: &str| text.parse().ok().filter(|it| (0.0..1e9).contains(it));
        let figures: Vec<f64> = figures.split(':').map(figure).collect::<Option<_>>()?;
        let [nanos, per_round, shards, waiting, journal_bytes] = figures[..] else { return None };
        let load = Self { name: name.into(), nanos, per_round, shards, waiting, journal_bytes };
        (nanos > 0.0 && per_round > 0.0 && shards >= 1.0 + waiting).then_some(load)
    }

    pub fn project(&self, costs: &Costs, core_count: usize) -> Projection {
        let cores = core_count as f64;
        let (remote, keys) = (1.0 - 1.0 / cores, self.per_round * self.shards);
        let steps = cores * (1.0 - remote.powf(keys));
        let skips = cores - steps;
        let mut work =
            self.per_round * self.nanos + costs.append + steps * costs.step + skips * costs.skip;
        let mut moved =
            steps * lines::STEP + skips * lines::SKIP + keys * lines::PART / lines::OVERLAP;
        let mut moved_in_commit = lines::COMMIT;

        if self.journal_bytes > 0.0 {
            // Records are copied into the round's batch, and then from there to the journal's end.
            let records = self.per_round * self.journal_bytes / lines::LEN as f64 / lines::OVERLAP;
            moved += steps * lines::ASSEMBLY + records;
            moved_in_commit += lines::JOURNAL + 2.0 * records;
        }
        // A lent shard counts as an idle core, for a hand-over and while the request runs.
        let loans = self.per_round * self.waiting;
        work += loans * remote * (costs.hand_over + self.nanos);
        moved += loans * (lines::LOAN + lines::LENT_KEY);

        let serial = costs.commit + moved_in_commit * costs.line;
        let round = work + moved * remote * costs.line + serial;
        let rounds_per_nano = (cores / round).min(1.0 / serial);
        Projection {
            times_one_core: rounds_per_nano * self.per_round * self.nanos,
            commit_load: rounds_per_nano * serial,
        }
    }
}
