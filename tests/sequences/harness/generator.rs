//! Draws sequences from the differential tests' templates, and from more that need no peer's word.

#[path = "../../server/differential"]
#[expect(dead_code, reason = "only the differential tests judge replies by a template")]
mod differential {
    mod compare;
    pub mod grammar;
    pub mod template;

    use compare::Compare;
    use template::{Family, command};

    macro_rules! families {
        ($($family:ident)*) => {
            $(mod $family;)*
            pub const FAMILIES: &[Family] = &[$($family::FAMILY),*];
        };
    }

    families! {
        access bitmaps counters geo hashes hyperloglogs keys lists lua_libraries scripts sets
        sorted_sets sorting streams strings transactions
    }
}

use std::sync::LazyLock;

use fastrand::Rng;
use slotwise::base::words;
use slotwise::commands;

use self::differential::FAMILIES;
use self::differential::grammar::{Form, Grammar};
use self::differential::template::{Family, command};
use super::effect::Effect;

/// What a peer cannot be asked in lockstep: short deadlines, waits, pushes and jobs.
#[rustfmt::skip]
const TIMELY: Family = Family {
    rules: &[("key", "a | b | c | key:1"), ("soon", "1..=60"), ("wait", "0 | 0.02"), ("end", "LEFT | RIGHT")],
    templates: &[
        command("PEXPIRE <key> <soon> | SET <key> <value> PX <soon> | GETEX <key> PX <soon>").weight(30),
        command("(HPEXPIRE <key> <soon> | HGETEX <key> PX <soon>) FIELDS 2 f g | HSETEX <key> PX <soon> FIELDS 1 f 1"),
        command("(BLPOP | BRPOP | BZPOPMIN) <key>... <wait> | BLMOVE <key> <key> <end> <end> <wait>").weight(3),
        command("XREAD BLOCK <soon> STREAMS <key> $ | XREADGROUP GROUP g ann BLOCK <soon> STREAMS <key> >").weight(2),
        command("XADD <key> [IDMP ann (x | y)] * f <value> | RPUSH <key> <value>... | ZADD <key> 1 <value>"),
        command("SPOP <key> [1..=3] | SADD <key> <value>..."),
        command("BF.ADD <key> <value> | BF.MADD <key> <value>... | BF.RESERVE <key> 0.1 1..=4 [NONSCALING]"),
        command("BF.INSERT <key> CAPACITY 1..=9 ITEMS <value>... | BF.INFO <key> | BF.SCANDUMP <key> 0..=1"),
        command("CL.THROTTLE <key> 0..=3 1..=90 1..=2 [-1..=3] | DUMP <key>"),
        command(r#"EVAL "return redis.call('RESTORE', KEYS[2], ARGV[1], redis.call('DUMP', KEYS[1]), 'REPLACE')" 2 <key> <key> (0 | <soon>)"#),
        command("(PUBLISH | SPUBLISH) <key> <value> | (UNSUBSCRIBE | PUNSUBSCRIBE | RESET)"),
        command("(SUBSCRIBE | SSUBSCRIBE) <key>... | PSUBSCRIBE (a* | __key*)").weight(2),
        command("HELLO 2..=3 | CLIENT TRACKING (ON [BCAST] [NOLOOP] | OFF)").weight(4),
        command("CONFIG SET (notify-keyspace-events (KEA | Eg) | aof-use-rdb-preamble (yes | no))").weight(3),
        command("CONFIG SET (hash-max-listpack-entries | set-max-listpack-entries | zset-max-listpack-entries) 0..=4").weight(3),
        command("BGREWRITEAOF | BGSAVE | SAVE | DEBUG (RELOAD | LOADAOF) | MONITOR").weight(4),
        command("CONFIG SET (appendonly (yes | no) | maxmemory-policy allkeys-lfu) | DEBUG SET-ACTIVE-EXPIRE 1").weight(3),
    ],
};

/// A family's rules, and its forms, each as many times as its weight.
struct Source {
    grammar: Grammar,
    forms: Vec<Form>,
}

static SOURCES: LazyLock<Vec<Source>> =
    LazyLock::new(|| FAMILIES.iter().chain([&TIMELY]).map(Source::of).collect());
static STRAY_WORD: LazyLock<Form> =
    LazyLock::new(|| Form::parse("<key> | <key> | <value> | <integer> | <float>"));

impl Source {
    fn of(family: &Family) -> Self {
        let texts = family.templates.iter().flat_map(|it| std::iter::repeat_n(it.text, it.weight));
        Self { grammar: Grammar::new(family.rules), forms: texts.map(Form::parse).collect() }
    }

    fn draw(&self, rng: &mut Rng) -> Vec<Vec<u8>> {
        let mut command = Vec::new();
        self.grammar.expand(&self.forms[rng.usize(..self.forms.len())], rng, &mut command);
        command
    }

    /// Any command of the table, with arguments that take no notice of its syntax.
    fn draw_any(&self, rng: &mut Rng) -> Vec<Vec<u8>> {
        let all =
            Vec::from_iter(commands::table().rows.iter().flat_map(|row| row.with_subcommands()));
        let mut command =
            Vec::from_iter(all[rng.usize(..all.len())].full_name.split('|').map(Vec::from));
        (0..rng.usize(..5)).for_each(|_| self.grammar.expand(&STRAY_WORD, rng, &mut command));
        command
    }
}

/// A sequence that mixes a few families, so that their commands meet on the same keys.
pub fn generate(rng: &mut Rng, lines: usize) -> Vec<u8> {
    let mut chosen = [(); 4].map(|()| &SOURCES[rng.usize(..SOURCES.len())]);
    chosen[0] = SOURCES.last().expect("there is a source");
    // Most sequences keep to commands after which everything can still be compared.
    let is_wild = rng.u8(..4) == 0;
    let (mut text, mut connection) = (String::new(), 0);
    for _ in 0..lines {
        let source = chosen[rng.usize(..chosen.len())];
        let command = match rng.u8(..40) {
            0..=3 => source.draw_any(rng),
            kind @ 4..=8 => {
                connection = if kind == 4 { rng.usize(..2) } else { connection };
                text += &match kind {
                    4 | 5 => format!("@{connection}\n"),
                    6 | 7 => format!("+{}\n", rng.u8(..50)),
                    _ => "!\n".into(),
                };
                continue;
            }
            _ => source.draw(rng),
        };
        let spell = |word: &Vec<u8>| match words::quote(word) {
            quoted if word.is_empty() || quoted.contains([' ', '\\', '\'']) => quoted,
            quoted => quoted.trim_matches('"').into(),
        };
        let line = Vec::from_iter(command.iter().map(spell)).join(" ");
        match Effect::of(&command) {
            Effect::WritesAtRandom | Effect::ChangesRules if !is_wild => {}
            // The last connection is set aside for these, so that the others stay comparable.
            Effect::ReplyVaries => text += &format!("@2\n{line}\n@{connection}\n"),
            _ => text += &format!("{line}\n"),
        }
    }
    text.into()
}
