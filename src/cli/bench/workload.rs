//! Which keys a run uses, and the bytes of its requests.

use fastrand::Rng;

use super::load::{Load, SCRIPT};
use super::options::Options;
use crate::services::scripting::interpreter::digest;

/// What stands around a key's number.
const UNTAGGED: [&[u8]; 2] = [b"", b""];
const TAGGED: [&[u8]; 2] = [b"{", b"}"];

#[derive(Debug, Clone, Copy)]
pub(super) enum Request {
    Get(u64),
    Set(u64),
    Script(u64),
    Transaction { read: u64, written: u64 },
    Copy { from: u64, to: u64 },
}

pub(super) struct Workload {
    pub(super) keys: u64,
    pub(super) load: Load,
    read_ratio: f64,
    zipf: Option<Zipf>,
    prefix: Vec<u8>,
    /// An `EVALSHA` up to its key.
    script_call: Vec<u8>,
    /// The last argument of every `SET` and script, framed.
    pub(super) value: Vec<u8>,
}

impl Workload {
    pub(super) fn new(options: &Options) -> Self {
        let Options { keys, load, read_ratio, value_size, .. } = *options;
        let mut rng = Rng::with_seed(0);
        let mut value = format!("${value_size}\r\n").into_bytes();
        value.extend((0..value_size).map(|_| rng.alphanumeric() as u8));
        value.extend(b"\r\n");
        let zipf = options.zipf_exponent.map(|exponent| Zipf::new(keys, exponent));
        let sha = digest(SCRIPT.as_bytes()).escape_ascii().to_string();
        let script_call = format!("*5\r\n$7\r\nEVALSHA\r\n$40\r\n{sha}\r\n$1\r\n1\r\n").into();
        let prefix = options.key_prefix.clone().into();
        Self { keys, load, read_ratio, zipf, prefix, script_call, value }
    }

    #[inline]
    pub(super) fn draw(&self, rng: &mut Rng) -> Request {
        let key = self.draw_key(rng);
        match self.load {
            Load::GetSet if rng.f64() < self.read_ratio => Request::Get(key),
            Load::GetSet => Request::Set(key),
            Load::Script => Request::Script(key),
            Load::Transaction => Request::Transaction { read: key, written: self.other(key, rng) },
            Load::TwoKeys => Request::Copy { from: key, to: self.other(key, rng) },
        }
    }

    /// What creates all that the load uses under this number.
    pub(super) fn filler(&self, key: u64) -> Request {
        if self.load == Load::Script { Request::Script(key) } else { Request::Set(key) }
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

    /// A request up to its value. If it has one, this gives what follows the value.
    #[inline]
    pub(super) fn write_head(&self, request: Request, out: &mut Vec<u8>) -> Option<&'static [u8]> {
        const GET: &[u8] = b"*2\r\n$3\r\nGET\r\n";
        const SET: &[u8] = b"*3\r\n$3\r\nSET\r\n";
        match request {
            Request::Get(key) => {
                self.write_key(GET, key, UNTAGGED, out);
                None
            }
            Request::Set(key) => {
                self.write_key(SET, key, UNTAGGED, out);
                Some(b"")
            }
            Request::Script(key) => {
                self.write_key(&self.script_call, key, TAGGED, out);
                Some(b"")
            }
            Request::Transaction { read, written } => {
                out.extend_from_slice(b"*1\r\n$5\r\nMULTI\r\n");
                self.write_key(GET, read, UNTAGGED, out);
                self.write_key(SET, written, UNTAGGED, out);
                Some(b"*1\r\n$4\r\nEXEC\r\n")
            }
            Request::Copy { from, to } => {
                self.write_key(b"*4\r\n$4\r\nCOPY\r\n", from, UNTAGGED, out);
                self.write_key(b"", to, UNTAGGED, out);
                out.extend_from_slice(b"$7\r\nREPLACE\r\n");
                None
            }
        }
    }

    #[inline(always)]
    fn write_key(&self, before: &[u8], key: u64, [open, close]: [&[u8]; 2], out: &mut Vec<u8>) {
        let (mut digits, mut len) = (itoa::Buffer::new(), itoa::Buffer::new());
        let digits = digits.format(key).as_bytes();
        let len = len.format(self.prefix.len() + open.len() + digits.len() + close.len());
        for piece in
            [before, b"$", len.as_bytes(), b"\r\n", &self.prefix, open, digits, close, b"\r\n"]
        {
            out.extend_from_slice(piece);
        }
    }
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
