//! The options that `XADD` and `XTRIM` share.

use super::ids::parse_id;
use super::references_named;
use crate::commands::prelude::*;
use crate::engine::keyspace::Record;
use crate::storage::types::stream::{Contents, References, Removals, Threshold, Trim};

#[derive(Default)]
pub(super) struct Trimming {
    threshold: Option<Threshold>,
    approximate: bool,
    limit: Option<usize>,
    references: Option<References>,
}

impl Trimming {
    /// Takes the values of `option` from `rest`, or says that it is not one of these.
    pub(super) fn accept(&mut self, option: &[u8], rest: &mut Args) -> CmdResult<bool> {
        let count = |word, error| usize::try_from(parse_int(word)?).or(Err(CmdError::Text(error)));
        match option {
            b"MAXLEN" | b"MINID" if rest.get(0).is_some() => {
                if self.threshold.is_some() {
                    return Err(syntax(
                        "MAXLEN and MINID options at the same time are not compatible",
                    ));
                }
                if rest.len() > 1 && matches!(rest.at(0), b"~" | b"=") {
                    self.approximate = rest.next() == Some(b"~");
                }
                let value = rest.next().unwrap_or_default();
                self.threshold = Some(match option {
                    b"MINID" => Threshold::MinId(parse_id(value)?),
                    _ => Threshold::MaxLen(count(value, "ERR The MAXLEN argument must be >= 0.")?),
                });
            }
            b"LIMIT" if let Some(value) = rest.next() => {
                self.limit = Some(count(value, "ERR The LIMIT argument must be >= 0.")?);
            }
            _ if self.references.is_none() && references_named(option).is_some() => {
                self.references = references_named(option);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Redis journals `~` as `=` and leaves any `LIMIT` in, so a trusted caller may have both.
    pub(super) fn check(&self, is_required: bool, is_trusted: bool) -> CmdResult {
        Err(syntax(match (self.threshold, self.limit) {
            (None, Some(1..)) => "LIMIT cannot be used without specifying a trimming strategy",
            (None, _) if is_required => "XTRIM must be called with a trimming strategy",
            (_, Some(_)) if !self.approximate && !is_trusted => {
                "LIMIT cannot be used without the special ~ option"
            }
            _ => return Ok(()),
        }))
    }

    #[inline]
    pub(super) fn apply(&self, stream: &mut Contents, config: &Config) -> Trimmed {
        let Some(threshold) = self.threshold else { return Trimmed::default() };
        let limit = match (self.limit, config.stream_node_max_entries) {
            (Some(limit @ 1..), _) if self.approximate => limit,
            (None, 0) if self.approximate => 10_000,
            (None, per_node) if self.approximate => 100 * per_node.min(10_000),
            _ => usize::MAX,
        };
        let (trim, mut removals) =
            (Trim { threshold, approximate: self.approximate, limit }, Removals::default());
        let count = stream.trim(trim, self.references.unwrap_or(References::Keep), &mut removals);
        Trimmed { count, left: stream.log().len(), removals }
    }
}

#[derive(Default)]
pub(super) struct Trimmed {
    pub count: usize,
    left: usize,
    removals: Removals,
}

impl Trimmed {
    /// Whether the trim only removed the oldest entries.
    pub(super) fn is_plain(&self) -> bool {
        self.removals.acknowledged.is_empty() && self.removals.deleted.is_empty()
    }

    /// An exact trim that leaves as many entries as a plain one did, whatever the nodes are.
    pub(super) fn options<'r, 'e>(&self, record: &'r mut Record<'e>) -> &'r mut Record<'e> {
        record.words(["MAXLEN", "="]).integer(self.left)
    }

    pub(super) fn journal(self, db: &mut Keyspace, key: &[u8]) {
        let past_spared = self.removals.deleted.len();
        let mut trim = |len: usize, option: Option<&str>| {
            db.journal_as(|record| {
                record.word("XTRIM").word(key).words(["MAXLEN", "="]).integer(len).words(option)
            });
        };
        if self.count > past_spared {
            trim(self.left + past_spared, None);
        }
        // `XDEL` alone would also change the stream's highest deleted ID. It finds nothing left to
        // do, except on a peer that lacks `ACKED`.
        if past_spared > 0 {
            trim(self.left, Some("ACKED"));
        }
        journal_removals(db, key, self.removals);
    }
}

/// Journals the removals as commands that Redis 7 has.
pub(super) fn journal_removals(db: &mut Keyspace, key: &[u8], mut removals: Removals) {
    removals.acknowledged.sort();
    for run in removals.acknowledged.chunk_by(|one, next| one.0 == next.0) {
        let ids = run.iter().map(|(_, id)| id.text());
        db.journal_as(|record| record.word("XACK").word(key).word(&run[0].0).words(ids));
    }
    if !removals.deleted.is_empty() {
        let ids = removals.deleted.iter().map(|id| id.text());
        db.journal_as(|record| record.word("XDEL").word(key).words(ids));
    }
}

pub(super) fn syntax(detail: &str) -> CmdError {
    CmdError::formatted(format!("ERR syntax error, {detail}"))
}
