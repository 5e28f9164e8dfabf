//! The stream of commands that a family and a seed stand for.

use fastrand::Rng;

use super::grammar::{Form, Grammar};
use super::{Family, Template};
use crate::support::Peer;

/// No small positive number is among these, since one could become a deadline that soon passes.
const STRAY_ARGUMENTS: &[&str] =
    &["", "junk", "0", "-1", "+1", "01", "1.5", " 1", "nan", "NX", "9223372036854775808"];

pub struct Request {
    pub arguments: Vec<Vec<u8>>,
    pub template: &'static Template,
}

pub struct Generator {
    grammar: Grammar,
    templates: Vec<(&'static Template, Form)>,
    /// Indexes of `templates`, each as many times as its weight.
    lots: Vec<usize>,
    /// Valkey makes its checks in another order, so only Redis judges malformed commands.
    mangles: bool,
    rng: Rng,
}

impl Generator {
    pub fn new(family: &Family, peer: Peer, seed: u64) -> Self {
        let templates: Vec<_> = (family.templates.iter())
            .filter(|template| peer == Peer::Redis || !template.redis_only)
            .map(|template| (template, Form::parse(template.text)))
            .collect();
        let lots = (templates.iter().enumerate())
            .flat_map(|(index, (template, _))| std::iter::repeat_n(index, template.weight))
            .collect();
        let (grammar, rng) = (Grammar::new(family.rules), Rng::with_seed(seed));
        Self { grammar, templates, lots, mangles: peer == Peer::Redis, rng }
    }

    /// The templates in use.
    pub fn texts(&self) -> impl Iterator<Item = &'static str> {
        self.templates.iter().map(|(template, _)| template.text)
    }

    /// Commands to send in one write.
    pub fn batch(&mut self) -> Vec<Request> {
        (0..self.rng.usize(1..=60)).map(|_| self.request()).collect()
    }

    fn request(&mut self) -> Request {
        let (template, form) = &self.templates[self.lots[self.rng.usize(..self.lots.len())]];
        let mut arguments = Vec::new();
        self.grammar.expand(form, &mut self.rng, &mut arguments);
        if self.mangles && template.may_be_mangled && self.rng.u8(..8) == 0 {
            mangle(&mut arguments, &mut self.rng);
        }
        Request { arguments, template }
    }
}

/// Makes one of the mistakes that a client might, anywhere after the command's name.
fn mangle(arguments: &mut Vec<Vec<u8>>, rng: &mut Rng) {
    let stray = STRAY_ARGUMENTS[rng.usize(..STRAY_ARGUMENTS.len())].into();
    let at = rng.usize(1..=arguments.len());
    if at == arguments.len() {
        return arguments.push(stray);
    }
    match rng.u8(..6) {
        0 => arguments.truncate(at),
        1 => drop(arguments.remove(at)),
        2 => arguments.insert(at, stray),
        3 => arguments[at].make_ascii_lowercase(),
        _ => arguments[at] = stray,
    }
}
