//! The command line as clap knows it, for `--help` and completions.

use clap::{Arg, ArgAction, Command, ValueHint};

use crate::control::config::{DIRECTIVES, Status, Syntax};

const EXAMPLES: &str = "\
Examples:
  slotwise
  slotwise /etc/slotwise.conf --loglevel verbose
  slotwise --port 6380 --bind 127.0.0.1 ::1 --shards 4
  echo 'requirepass secret' | slotwise -

Redis's other directives are known too. docs/configuration.md says which of them are stored,
ignored or refused.";

pub(super) fn command() -> Command {
    let flags = DIRECTIVES.iter().filter_map(|directive| {
        let Status::Built(summary) = directive.status else { return None };
        let help = match directive.default_text().as_str() {
            r#""""# => summary.into(),
            default => format!("{summary} [default: {default}]"),
        };
        let flag = Arg::new(directive.name).long(directive.name).help_heading("Directives");
        let flag = match directive.syntax {
            Syntax::Flag => flag.value_parser(["yes", "no"]),
            Syntax::OneOf(names) => flag.value_parser(names.to_vec()),
            _ if directive.syntax.hint() == "PATH" => flag.value_hint(ValueHint::AnyPath),
            _ => flag,
        };
        Some(flag.value_name(directive.syntax.hint()).hide_possible_values(true).help(help))
    });
    let file = Arg::new("FILE").value_hint(ValueHint::FilePath);
    let file_help = "A redis.conf-style file; - reads one from standard input. Flags override both";
    let version = Arg::new("version").short('v').long("version").action(ArgAction::Version);
    Command::new("slotwise")
        .version(super::VERSION)
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .override_usage(
            "slotwise [FILE] [--directive value ...] [-]\n       slotwise FILE --sentinel\n       slotwise COMMAND --help",
        )
        .subcommands(super::subcommands::definitions())
        .disable_help_subcommand(true)
        .arg(file.help(file_help))
        .disable_version_flag(true)
        .arg(version.help("Print version"))
        .args(flags)
        .next_line_help(true)
        .after_help(EXAMPLES)
}
