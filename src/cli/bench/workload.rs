//! Which keys a run uses, and the bytes of its requests.

use fastrand::Rng;

use super::load::{Load, SCRIPT};
use super::options::Options;
use super::template::{self, Part, Piece, Template};
use crate::base::Slot;
use crate::engine::context::Names;
use crate::protocol::resp::client::write_word;
use crate::services::scripting::interpreter::digest;

/// All that its bytes follow from, so that it can be sent again.
#[derive(Debug, Clone, Copy)]
pub(super) struct Request {
    /// An index into the templates.
    pub(super) kind: u8,
    key: u64,
    /// For its further keys and numbers.
    seed: u32,
}

impl Request {
    /// For the numbers in one piece.
    #[inline]
    fn rng(self, index: usize) -> Rng {
        Rng::with_seed(u64::from(self.seed) << 32 | index as u64)
    }
}

pub(super) struct Workload {
    pub(super) keys: u64,
    /// The last one creates all that the load uses under a key's number.
    pub(super) templates: Vec<Template>,
    /// For each template but the last, the share of requests that are of it or of an earlier one.
    shares: Vec<f64>,
    zipf: Option<Zipf>,
    value: Vec<u8>,
    /// The same, as a word of a request.
    pub(super) framed_value: Vec<u8>,
}

impl Workload {
    pub(super) fn new(options: &Options) -> Result<Self, String> {
        let (mut rng, mut framed_value) = (Rng::with_seed(0), Vec::new());
        let value = Vec::from_iter((0..options.value_size).map(|_| rng.alphanumeric() as u8));
        write_word(&mut framed_value, &value);
        let (templates, weights): (Vec<_>, Vec<_>) = templates(options)?.into_iter().unzip();
        let (total, mut sum) = (weights.iter().sum::<f64>(), 0.0);
        let shares = weights[..weights.len() - 1].iter().map(|weight| {
            sum += weight;
            sum / total
        });
        let zipf = options.zipf_exponent.map(|exponent| Zipf::new(options.keys, exponent));
        Ok(Self {
            keys: options.keys,
            shares: shares.collect(),
            templates,
            zipf,
            value,
            framed_value,
        })
    }

    #[inline]
    pub(super) fn draw(&self, rng: &mut Rng) -> Request {
        let (key, share) = (self.draw_key(rng), rng.f64());
        let kind = self.shares.iter().filter(|limit| share >= **limit).count();
        Request { kind: kind.min(self.shares.len() - 1) as u8, key, seed: rng.u32(..) }
    }

    pub(super) fn filler(&self, key: u64) -> Request {
        Request { kind: self.shares.len() as u8, key, seed: 0 }
    }

    #[inline]
    pub(super) fn template(&self, request: Request) -> &Template {
        &self.templates[usize::from(request.kind)]
    }

    #[inline]
    fn draw_key(&self, rng: &mut Rng) -> u64 {
        match &self.zipf {
            Some(zipf) => zipf.draw(rng).min(self.keys - 1),
            None => rng.u64(..self.keys),
        }
    }

    /// Drawing until it differs could take very long under a steep Zipf law.
    fn other(&self, key: u64, rng: &mut Rng) -> u64 {
        Some(self.draw_key(rng)).filter(|other| *other != key).unwrap_or((key + 1) % self.keys)
    }

    /// Appends a request, and calls `on_value` where a word of it is the value.
    #[inline]
    pub(super) fn write(
        &self,
        request: Request,
        out: &mut Vec<u8>,
        scratch: &mut Vec<u8>,
        mut on_value: impl FnMut(&mut Vec<u8>),
    ) {
        for (index, piece) in self.template(request).pieces.iter().enumerate() {
            match piece {
                Piece::Framed(bytes) => out.extend_from_slice(bytes),
                Piece::Word(parts) => write_word(out, self.word(request, index, parts, scratch)),
                Piece::Number { heads, part } => {
                    let mut digits = itoa::Buffer::new();
                    let digits = digits.format(self.number(part, request, &mut request.rng(index)));
                    out.extend_from_slice(&heads[digits.len()]);
                    out.extend_from_slice(digits.as_bytes());
                }
                Piece::Value => on_value(out),
            }
        }
    }

    /// A request without a key gets any slot.
    pub(super) fn slot(&self, request: Request, scratch: &mut Vec<u8>) -> Slot {
        match &self.template(request).route {
            Some((parts, index)) => Slot::of(self.word(request, *index, parts, scratch)),
            None => Slot::of(&request.seed.to_le_bytes()),
        }
    }

    #[inline]
    fn number(&self, part: &Part, request: Request, rng: &mut Rng) -> u64 {
        match part {
            Part::Key => request.key,
            Part::OtherKey => self.other(request.key, rng),
            _ => rng.u64(..self.keys),
        }
    }

    /// The word of the piece at `index`.
    #[inline]
    fn word<'a>(
        &self,
        request: Request,
        index: usize,
        parts: &[Part],
        out: &'a mut Vec<u8>,
    ) -> &'a [u8] {
        let mut rng = request.rng(index);
        out.clear();
        for part in parts {
            let mut digits = itoa::Buffer::new();
            out.extend_from_slice(match part {
                Part::Text(text) => text,
                Part::Value => &self.value,
                number => digits.format(self.number(number, request, &mut rng)).as_bytes(),
            });
        }
        out
    }
}

/// Each with its weight. The last is for `--fill`.
fn templates(options: &Options) -> Result<Vec<(Template, f64)>, String> {
    let (prefix, names) = (&*options.key_prefix, Names::new(crate::commands::table(), &[]));
    let names = names.expect("nothing is renamed");
    let of = |name: &str, lines: &[&str]| {
        template::parse(lines, prefix).map(|commands| Template::new(name.into(), commands, &names))
    };
    let set = || of("SET", &["SET __key__ __data__"]);
    let script = || {
        let call = format!("EVALSHA {} 1 KEY __data__", digest(SCRIPT.as_bytes()).escape_ascii());
        let mut commands = template::parse(&[&call], prefix)?;
        commands[0][3] =
            vec![Part::Text(format!("{prefix}{{").into()), Part::Key, Part::Text("}".into())];
        Ok::<_, String>(Template::new("EVALSHA".into(), commands, &names))
    };
    // A cluster needs both keys in one slot, which a prefix with a hash tag sees to by itself.
    let needs_tag = options.is_cluster && !prefix.contains('{');
    let second = if needs_tag { "{__same_key__}:second" } else { "__key__" };
    let mut all = match options.load {
        _ if !options.commands.is_empty() => {
            let each =
                options.commands.iter().map(|it| Ok((of(&it.name, &[&it.line])?, it.ratio as f64)));
            each.collect::<Result<_, String>>()?
        }
        Load::GetSet => {
            vec![
                (of("GET", &["GET __key__"])?, options.read_ratio),
                (set()?, 1.0 - options.read_ratio),
            ]
        }
        Load::Script => vec![(script()?, 1.0)],
        Load::Transaction => {
            let lines = ["MULTI", "GET __key__", &format!("SET {second} __data__"), "EXEC"];
            vec![(of("MULTI", &lines)?, 1.0)]
        }
        Load::TwoKeys => {
            let copy = of("COPY", &[&format!("COPY __key__ {second} REPLACE")])?;
            vec![(Template { zero_is_miss: true, ..copy }, 1.0)]
        }
    };
    all.push((if options.load == Load::Script { script()? } else { set()? }, 0.0));
    Ok(all)
}

/// Rejection sampling under the curve `min(1, x^-exponent)`, which needs no table of the keys.
struct Zipf {
    exponent: f64,
    area: f64,
}

impl Zipf {
    fn new(keys: u64, exponent: f64) -> Self {
        let (keys, rise) = (keys as f64, 1.0 - exponent);
        let beyond_one = if rise == 0.0 { keys.ln() } else { (keys.powf(rise) - 1.0) / rise };
        Self { exponent, area: 1.0 + beyond_one }
    }

    fn draw(&self, rng: &mut Rng) -> u64 {
        let rise = 1.0 - self.exponent;
        loop {
            let beyond_one = rng.f64() * self.area - 1.0;
            if beyond_one < 0.0 {
                return 0;
            }
            let x = match rise {
                0.0 => beyond_one.exp(),
                _ => (1.0 + beyond_one * rise).powf(rise.recip()),
            };
            if rng.f64() < (x / (x.floor() + 1.0)).powf(self.exponent) {
                return x as u64;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zipf_keys_come_as_often_as_the_law_says() {
        const DRAWS: usize = 200_000;
        for exponent in [0.0, 0.5, 0.99, 1.0, 2.0] {
            let (zipf, mut rng) = (Zipf::new(10, exponent), Rng::with_seed(1));
            let mut counts = [0.0; 10];
            (0..DRAWS).for_each(|_| counts[zipf.draw(&mut rng) as usize] += 1.0);
            let weights = (1..=10).map(|rank| f64::from(rank).powf(-exponent));
            let total: f64 = weights.clone().sum();
            for (count, weight) in counts.into_iter().zip(weights) {
                let expected = DRAWS as f64 * weight / total;
                assert!((count - expected).abs() < 4.0 * expected.sqrt(), "{exponent}: {counts:?}");
            }
        }
    }
}
