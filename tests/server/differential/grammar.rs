//! Templates, from which random commands are drawn.
//!
//! | Form | Yields |
//! | --- | --- |
//! | `GET`, `"a b\x00"`, `"ab"*3` | that argument |
//! | `<key>` | whatever the rule of that name yields |
//! | `(NX \| XX GET)` | one of the alternatives |
//! | `[NX \| XX]` | the same, or half the time nothing |
//! | `<key>...` | one to four of what precedes |
//! | `-5..=5` | an integer in the range |
//! | `<double>`, `<decimal>`, `<bytes>` | any finite double, a long decimal, a few random bytes |
//!
//! Servers do not run a command at the same instant, so no deadline may fall within a test.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fastrand::Rng;

use crate::support::Scanner;

/// Few keys, so that commands meet. Without tags, they lie on different shards.
pub const COMMON_RULES: &[(&str, &str)] = &[
    ("key", r#"a | b | c | key:1 | key:2 | "" | "\x00\xff\r\n" | {a}tagged"#),
    ("value", r#"x | hello | "" | "a b" | "v"*50 | "long"*80 | <bytes> | <integer>"#),
    ("integer", "-3..=12 | -3..=12 | -100000..=100000 | <extreme>"),
    ("extreme", "9223372036854775807 | 9223372036854775806 | -9223372036854775808 | 4294967296"),
    (
        "float",
        "-5..=5 | 0.1 | -2.5 | 1e3 | 0x1p-2 | <decimal> | <decimal> | <double> | (inf | -inf)",
    ),
    ("seconds", "100000..=900000000"),
    ("millis", "100000000..=900000000000"),
    ("unix-seconds", "1 | 5000000000..=5000000003 | 5000000000..=6000000000"),
    ("unix-millis", "1 | 5000000000498..=5000000000501 | 5000000000000..=6000000000000"),
];

pub enum Form {
    Argument(Vec<u8>),
    Integer(RangeInclusive<i64>),
    Rule(String),
    Choice(Vec<Vec<Form>>),
    Optional(Box<Form>),
    Repeated(Box<Form>),
}

impl Form {
    pub fn parse(text: &str) -> Self {
        let mut scanner = Scanner::new(text);
        let form = Self::scan_choice(&mut scanner);
        assert!(scanner.rest().is_empty(), "unexpected `{}` in `{text}`", scanner.rest());
        form
    }

    fn scan_choice(scanner: &mut Scanner) -> Self {
        let mut alternatives = Vec::new();
        loop {
            let mut sequence = Vec::new();
            while scanner.rest().starts_with(|c| !"|])".contains(c)) {
                let form = Self::scan_one(scanner);
                sequence.push(if scanner.eat("...") { Self::Repeated(form.into()) } else { form });
            }
            alternatives.push(sequence);
            if !scanner.eat("|") {
                return Self::Choice(alternatives);
            }
        }
    }

    fn scan_one(scanner: &mut Scanner) -> Self {
        let (form, closing) = if scanner.eat("(") {
            (Self::scan_choice(scanner), ")")
        } else if scanner.eat("[") {
            (Self::Optional(Self::scan_choice(scanner).into()), "]")
        } else if scanner.eat("<") {
            (Self::Rule(scanner.word(">").into()), ">")
        } else if let Some(bytes) = scanner.quoted() {
            return Self::Argument(bytes);
        } else {
            let word = scanner.word("|])");
            return match word.split_once("..=") {
                Some((low, high)) => Self::Integer(low.parse().unwrap()..=high.parse().unwrap()),
                None => Self::Argument(word.into()),
            };
        };
        scanner.expect(closing);
        form
    }
}

pub struct Grammar {
    rules: BTreeMap<&'static str, Form>,
}

impl Grammar {
    /// A rule given here replaces a common one of the same name.
    pub fn new(rules: &[(&'static str, &str)]) -> Self {
        let rules = COMMON_RULES.iter().chain(rules);
        Self { rules: rules.map(|&(name, text)| (name, Form::parse(text))).collect() }
    }

    pub fn expand(&self, form: &Form, rng: &mut Rng, command: &mut Vec<Vec<u8>>) {
        match form {
            Form::Argument(bytes) => command.push(bytes.clone()),
            Form::Integer(range) => command.push(rng.i64(range.clone()).to_string().into()),
            Form::Rule(name) => match self.rules.get(name.as_str()) {
                Some(rule) => self.expand(rule, rng, command),
                None => command.push(built_in(name, rng)),
            },
            Form::Choice(alternatives) => {
                for form in &alternatives[rng.usize(..alternatives.len())] {
                    self.expand(form, rng, command);
                }
            }
            Form::Optional(form) => {
                (0..rng.u8(0..=1)).for_each(|_| self.expand(form, rng, command))
            }
            Form::Repeated(form) => {
                (0..rng.u8(1..=4)).for_each(|_| self.expand(form, rng, command))
            }
        }
    }
}

fn built_in(name: &str, rng: &mut Rng) -> Vec<u8> {
    match name {
        "bytes" => (0..rng.u8(1..20)).map(|_| rng.u8(..)).collect(),
        "double" => {
            let size = f64::from_bits(rng.u64(..f64::INFINITY.to_bits()));
            format!("{:e}", if rng.bool() { size } else { -size }).into()
        }
        "decimal" => {
            let (whole, fraction) = (rng.i32(..) >> rng.u8(..32), rng.u64(..) >> rng.u8(..64));
            format!("{whole}.{fraction}").into()
        }
        _ => panic!("no rule is named <{name}>"),
    }
}
