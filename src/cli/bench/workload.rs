//! Which keys a run uses, and the bytes of its requests.

use fastrand::Rng;

use super::options::Options;

#[derive(Debug, Clone, Copy)]
pub(super) enum Request {
    Get(u64),
    Set(u64),
}

pub(super) struct Workload {
    pub(super) keys: u64,
    read_ratio: f64,
    zipf: Option<Zipf>,
    prefix: Vec<u8>,
    /// The last argument of every `SET`, framed.
    pub(super) value: Vec<u8>,
}

impl Workload {
    pub(super) fn new(options: &Options) -> Self {
        let Options { keys, read_ratio, value_size, .. } = *options;
        let mut rng = Rng::with_seed(0);
        let mut value = format!("${value_size}\r\n").into_bytes();
        value.extend((0..value_size).map(|_| rng.alphanumeric() as u8));
        value.extend(b"\r\n");
        let zipf = options.zipf_exponent.map(|exponent| Zipf::new(keys, exponent));
        Self { keys, read_ratio, zipf, prefix: options.key_prefix.clone().into(), value }
    }

    #[inline]
    pub(super) fn draw(&self, rng: &mut Rng) -> Request {
        let key = match &self.zipf {
            Some(zipf) => zipf.draw(rng).min(self.keys - 1),
            None => rng.u64(..self.keys),
        };
        if rng.f64() < self.read_ratio { Request::Get(key) } else { Request::Set(key) }
    }

    /// All of a request but its value.
    #[inline]
    pub(super) fn write_head(&self, request: Request, out: &mut Vec<u8>) {
        let (start, key): (&[u8], _) = match request {
            Request::Get(key) => (b"*2\r\n$3\r\nGET\r\n$", key),
            Request::Set(key) => (b"*3\r\n$3\r\nSET\r\n$", key),
        };
        let (mut digits, mut len) = (itoa::Buffer::new(), itoa::Buffer::new());
        let digits = digits.format(key).as_bytes();
        let len = len.format(self.prefix.len() + digits.len()).as_bytes();
        for piece in [start, len, b"\r\n", &self.prefix, digits, b"\r\n"] {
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
