//! Whether start-up would succeed, step by step.

use std::fmt::Display;

use super::checks::Finding;
use crate::cli::arguments::Arguments;
use crate::cli::logger;
use crate::cli::serve::{self, Start};
use crate::control::Config;
use crate::control::config::Line;
use crate::runtime::rehearsal;

/// It enters `dir`, as start-up does.
pub(super) fn findings(
    arguments: &Arguments,
    mut config: Config,
    lines: &[Line],
) -> Vec<(&'static str, Finding)> {
    let entered = serve::enter_dir(&mut config).map(|()| config.dir.display().to_string());
    // Every other path starts from there.
    let is_lost = entered.is_err();
    let mut findings = vec![("directory", finding(entered))];
    if is_lost {
        return findings;
    }
    findings.push(("log", finding(logger::check(&config).map(|()| "can be written".into()))));
    let start = Start::read(arguments, lines, &config);
    let (subject, steps) = match &start {
        Ok(Start::Sentinel(saved)) => ("file", rehearsal::of_sentinel(&config, saved)),
        Err(_) if arguments.asks_for_sentinel() => ("file", Vec::new()),
        _ => ("users", rehearsal::of_server(&config)),
    };
    findings.push((subject, finding(start.map(|_| "can be read".into()))));
    findings.extend(steps.into_iter().map(|(subject, outcome)| (subject, finding(outcome))));
    findings
}

/// An error of start-up names its own fix.
fn finding(outcome: Result<String, impl Display>) -> Finding {
    match outcome {
        Ok(state) => Finding { state, fix: None },
        Err(error) => Finding {
            state: "the server cannot work with this:".into(),
            fix: Some(error.to_string()),
        },
    }
}
