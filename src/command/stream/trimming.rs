//! The options that `XADD` and `XTRIM` share.

use super::ids::parse_id;
use super::references_named;
use crate::command::prelude::*;
use crate::control::Config;
use crate::store::Record;
use crate::types::stream::{Parts, References, Threshold, Trim};

#[derive(Default)]
pub(super) struct Trimming {
    threshold: Option<Threshold>,
    approximate: bool,
    limit: Option<usize>,
    references: Option<References>,
}

impl Trimming {
    /// Takes the values of `option` from `rest`, or says that it is not one of these.
    pub(super) fn accept(&mut self, option: &[u8], rest: &mut Args) -> Result<bool, CmdError> {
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
    pub(super) fn check(&self, is_required: bool, is_trusted: bool) -> Result<(), CmdError> {
        Err(syntax(match (self.threshold, self.limit) {
            (None, Some(1..)) => "LIMIT cannot be used without specifying a trimming strategy",
            (None, _) if is_required => "XTRIM must be called with a trimming strategy",
            (_, Some(_)) if !self.approximate && !is_trusted => {
                "LIMIT cannot be used without the special ~ option"
            }
            _ => return Ok(()),
        }))
    }

    /// Says how many entries went.
    #[inline]
    pub(super) fn apply(&self, stream: &mut Parts, config: &Config) -> usize {
        let Some(threshold) = self.threshold else { return 0 };
        let limit = match (self.limit, config.stream_node_max_entries) {
            (Some(limit @ 1..), _) if self.approximate => limit,
            (None, 0) if self.approximate => 10_000,
            (None, per_node) if self.approximate => 100 * per_node.min(10_000),
            _ => usize::MAX,
        };
        let trim = Trim { threshold, approximate: self.approximate, limit };
        stream.trim(trim, self.references.unwrap_or(References::Keep))
    }

    /// An exact trim that leaves `len` entries, as this one did, whatever the nodes are.
    pub(super) fn journal<'r, 'e>(
        &self,
        record: &'r mut Record<'e>,
        len: usize,
    ) -> &'r mut Record<'e> {
        let references = match self.references {
            Some(References::Delete) => Some("DELREF"),
            Some(References::Respect) => Some("ACKED"),
            _ => None,
        };
        record.words(["MAXLEN", "="]).integer(len).words(references)
    }
}

pub(super) fn syntax(detail: &str) -> CmdError {
    CmdError::formatted(format!("ERR syntax error, {detail}"))
}
