//! The request parser, in process: `cargo bench --bench parser`.
#![expect(clippy::disallowed_methods, reason = "a benchmark reads the clock")]

use std::hint::black_box;
use std::time::Instant;

use slotwise::protocol::resp::{Limits, Parsed, Parser, Words};

const PIPELINE: usize = 64;
const LIMITS: Limits = Limits { word_len: 512 << 20, authenticated: true };

fn main() {
    let (key, large) = ("key:000012345678", "v".repeat(4096));
    let mset: Vec<&str> = ["MSET"].into_iter().chain([key, "value"].repeat(10)).collect();
    for (name, request) in [
        ("GET", frame(&["GET", key])),
        ("SET of 32 bytes", frame(&["SET", key, &large[..32]])),
        ("SET of 4 KB", frame(&["SET", key, &large])),
        ("MSET of 10 keys", frame(&mset)),
        ("inline GET", format!("GET {key}\r\n")),
    ] {
        let input = request.repeat(PIPELINE);
        let best = (0..20).map(|_| nanos_per_request(input.as_bytes())).fold(f64::MAX, f64::min);
        println!("{name:16} {best:6.1} ns");
    }
}

fn frame(words: &[&str]) -> String {
    let encoded = words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len()));
    format!("*{}\r\n{}", words.len(), encoded.collect::<String>())
}

/// As the planner does it: the common form first, and else the whole grammar.
fn nanos_per_request(input: &[u8]) -> f64 {
    const ROUNDS: usize = 1000;
    let (mut parser, mut words) = (Parser::default(), Words::default());
    let started = Instant::now();
    for _ in 0..ROUNDS {
        let (input, mut start) = (black_box(input), 0);
        while start < input.len() {
            start = match words.parse_common(input, start) {
                Some((_, end)) => end,
                None => match parser.parse(input, start, LIMITS, &mut words) {
                    Ok(Parsed::Request { end, .. }) => end,
                    other => panic!("{other:?}"),
                },
            };
        }
        black_box(&mut words).clear();
    }
    started.elapsed().as_nanos() as f64 / (ROUNDS * PIPELINE) as f64
}
