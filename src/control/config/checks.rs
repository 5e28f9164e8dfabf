//! The rules of directives whose values have a form of their own. Each is a `syntax::Check`.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use super::error::ValueError::{Expected, IsPath, Rule, TooMany, WordCount};
use super::field::{Field, cpu_list, number};
use super::syntax::{Canonical, integer_in, join, memory, one_of, text, within};

const MAX_BIND_ADDRESSES: usize = 16;
/// The most that the lines of one repeatable directive can add up to.
const MAX_ACCUMULATED_BYTES: usize = 64 << 10;

pub(super) fn bind(addresses: &[Vec<u8>], _: &[u8]) -> Canonical {
    if addresses.len() > MAX_BIND_ADDRESSES {
        return Err(Rule("Too many bind addresses specified."));
    }
    let allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b".:-_*%".contains(byte);
    if addresses.iter().any(|address| address.is_empty() || !address.iter().all(allowed)) {
        return Err(Rule("argument(s) must be IP addresses or host names, separated by spaces"));
    }
    Ok(addresses.join(&b' '))
}

pub(super) fn file_mode(word: &[u8], _: &[u8]) -> Canonical {
    match str::from_utf8(word).ok().and_then(|digits| i64::from_str_radix(digits, 8).ok()) {
        Some(mode @ 0..=0o777) => Ok(format!("{mode:o}").into()),
        Some(_) => Err(Expected("between 0 and 777 inclusive")),
        None => Err(Rule("argument couldn't be parsed as an octal number")),
    }
}

/// Redis changes directory at each `dir` line, so a relative path starts from the earlier one.
pub(super) fn dir(path: &[u8], earlier: &[u8]) -> Canonical {
    if path.is_empty() {
        return Err(Rule("No such file or directory"));
    }
    let joined = Path::new(OsStr::from_bytes(earlier)).join(OsStr::from_bytes(path));
    Ok(joined.into_os_string().into_vec())
}

/// Refuses a `name` that would lead out of the working directory.
pub(super) fn bare_name(name: &[u8], directive: &'static str, kind: &'static str) -> Canonical {
    if name.iter().any(|byte| b"/\\".contains(byte)) {
        return Err(IsPath { directive, kind });
    }
    Ok(name.into())
}

/// Redis takes any rate and brings it into range.
pub(super) fn hz(word: &[u8], _: &[u8]) -> Canonical {
    Ok(text(integer_in(word, 0..=i32::MAX.into())?.clamp(1, 500)))
}

pub(super) fn shards(word: &[u8], _: &[u8]) -> Canonical {
    let shards = one_of(word, &["auto"]).map(text).or_else(|_| integer_in(word, 1..=256).map(text));
    shards.or(Err(Expected("'auto' or between 1 and 256 inclusive")))
}

pub(super) fn cpus(word: &[u8], _: &[u8]) -> Canonical {
    let cpus = cpu_list(word).ok_or(Expected("a list such as 0-3,8 of CPU numbers below 1024"))?;
    Ok(cpus.show())
}

pub(super) fn output_limits(words: &[Vec<u8>], _: &[u8]) -> Canonical {
    let (limits, []) = words.as_chunks::<4>() else {
        return Err(Rule("Wrong number of arguments in buffer limit configuration."));
    };
    let mut canonical = Vec::new();
    for [class, hard, soft, seconds] in limits {
        let class = one_of(class, &["normal", "replica", "slave", "pubsub"])
            .or(Err(Rule("Invalid client class specified in buffer limit configuration.")))?;
        let (Some(hard), Some(soft), Some(seconds @ 0..)) =
            (memory(hard), memory(soft), number::<i32>(seconds))
        else {
            let reason =
                "Error in hard, soft or soft_seconds setting in buffer limit configuration.";
            return Err(Rule(reason));
        };
        canonical.push(format!("{class} {hard} {soft} {seconds}"));
    }
    Ok(canonical.join(" ").into())
}

pub(super) fn client_memory(word: &[u8], _: &[u8]) -> Canonical {
    if let Some(bytes) = memory(word) {
        return within(bytes, 0..=i64::MAX.cast_unsigned()).map(text);
    }
    match word.strip_suffix(b"%").and_then(number::<u64>) {
        Some(0) => Ok(text(0)),
        Some(percent @ ..=100) => Ok(format!("{percent}%").into()),
        Some(_) => Err(Rule("percentage argument must be less or equal to 100")),
        None => Err(Expected("a memory or percent value")),
    }
}

pub(super) fn error_rate(word: &[u8], _: &[u8]) -> Canonical {
    match number::<f64>(word) {
        Some(rate) if rate > 0.0 && rate < 1.0 => Ok(text(rate)),
        _ => Err(Expected("a number above 0 and below 1")),
    }
}

pub(super) fn rename_command(names: &[Vec<u8>], earlier: &[u8]) -> Canonical {
    match names {
        [_, _] => repeatable(names, earlier),
        _ => Err(WordCount),
    }
}

/// An empty value clears the save points of earlier lines.
pub(super) fn save_points(words: &[Vec<u8>], earlier: &[u8]) -> Canonical {
    let valid = |[seconds, changes]: &[Vec<u8>; 2]| {
        matches!((number::<i64>(seconds), number::<i64>(changes)), (Some(1..), Some(0..)))
    };
    match words.as_chunks() {
        ([], []) => Ok(Vec::new()),
        (points, []) if points.iter().all(valid) => repeatable(words, earlier),
        _ => Err(Rule("Invalid save parameters")),
    }
}

/// Adds `words` to the values of earlier lines.
pub(super) fn repeatable(words: &[Vec<u8>], earlier: &[u8]) -> Canonical {
    let all = [earlier, b" ", join(words).as_bytes()].concat();
    if all.len() > MAX_ACCUMULATED_BYTES {
        return Err(TooMany(MAX_ACCUMULATED_BYTES));
    }
    Ok(all.trim_ascii().into())
}

pub(super) fn primary(words: &[Vec<u8>], _: &[u8]) -> Canonical {
    match words {
        [] => Ok(Vec::new()),
        [_, _] if join(words).eq_ignore_ascii_case("no one") => Ok(Vec::new()),
        [_, port] if number::<u16>(port).is_some() => Ok(join(words).into()),
        [_, _] => Err(Rule("Invalid master port")),
        _ => Err(WordCount),
    }
}

pub(super) fn shutdown_options(words: &[Vec<u8>], _: &[u8]) -> Canonical {
    const NAMES: &[&str] = &["default", "save", "nosave", "now", "force", "safe", "failover"];
    // The last two are Valkey's, which Redis's error does not list.
    let options = some_of(words, NAMES).or_else(|_| some_of(words, &NAMES[..5]))?;
    if options.starts_with(b"save nosave") {
        return Err(Rule("shutdown options SAVE and NOSAVE can't be used simultaneously"));
    }
    Ok(options)
}

pub(super) fn slot_statistics(words: &[Vec<u8>], _: &[u8]) -> Canonical {
    let kinds = some_of(words, &["no", "yes", "cpu", "net", "mem"])?;
    Ok(if kinds.starts_with(b"yes") || kinds == b"cpu net mem" { "yes".into() } else { kinds })
}

/// The chosen `names` in their own order. The first name stands for none of the others.
fn some_of(words: &[Vec<u8>], names: &'static [&str]) -> Canonical {
    if words.is_empty() {
        one_of(b"", names)?;
    }
    let given = words.iter().map(|word| one_of(word, names)).collect::<Result<BTreeSet<_>, _>>()?;
    let chosen: Vec<_> = names[1..].iter().copied().filter(|name| given.contains(name)).collect();
    Ok(if chosen.is_empty() { names[0].into() } else { chosen.join(" ").into() })
}

pub(super) fn keyspace_events(word: &[u8], _: &[u8]) -> Canonical {
    /// The classes that `A` stands for, then the rest.
    const CLASSES: [&[u8]; 2] = [b"g$lshzxetda", b"nocKEmSTIV"];
    let known = CLASSES.concat();
    if !word.iter().all(|class| *class == b'A' || known.contains(class)) {
        return Err(Rule("Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'."));
    }
    let given = |class: &&u8| word.contains(class);
    Ok(if word.contains(&b'A') || CLASSES[0].iter().all(|class| given(&class)) {
        b"A".iter().chain(CLASSES[1].iter().filter(given)).copied().collect()
    } else {
        known.iter().filter(given).copied().collect()
    })
}

pub(super) fn percentiles(words: &[Vec<u8>], _: &[u8]) -> Canonical {
    let canonical = words.iter().map(|word| match number::<f64>(word) {
        Some(percentile @ 0.0..=100.0) => Ok(text((percentile * 1e6).round() / 1e6)),
        Some(_) => {
            Err(Rule("latency-tracking-info-percentiles parameters should sit between [0.0,100.0]"))
        }
        None => Err(Rule("Invalid latency-tracking-info-percentiles parameters")),
    });
    repeatable(&canonical.collect::<Result<Vec<_>, _>>()?, b"")
}

pub(super) fn oom_scores(words: &[Vec<u8>], _: &[u8]) -> Canonical {
    if words.len() != 3 {
        return Err(WordCount);
    }
    if !words.iter().all(|word| matches!(number::<i32>(word), Some(-2000..=2000))) {
        return Err(Rule("Invalid oom-score-adj-values, elements must be between -2000 and 2000."));
    }
    Ok(words.join(&b' '))
}
