//! Keeps the reference in `docs/configuration.md` in step with the table of directives.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::{env, fs};

use crate::control::config::{Change, DIRECTIVES, Directive, Status};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
const MARK: &str = "<!-- The rest is made from the table of directives: UPDATE_DOCS=1 cargo test --lib reference -->\n";

fn names(directive: &Directive) -> String {
    let others = directive.alias.iter().chain(&directive.valkey_name);
    others.fold(format!("`{}`", directive.name), |names, other| format!("{names} (`{other}`)"))
}

fn reference() -> Result<String, std::fmt::Error> {
    let [mut built, mut refused, mut unmet] = [const { String::new() }; _];
    let mut ignored = Vec::new();
    let mut waiting = BTreeMap::<_, Vec<_>>::new();
    for directive in DIRECTIVES {
        let (name, default) = (names(directive), directive.default_text());
        match directive.status {
            Status::Built(summary) => {
                let value = directive.syntax.hint().replace('|', r"\|");
                let live = match directive.change {
                    Change::Live => "yes",
                    Change::Protected => "protected",
                    Change::Restart | Change::Immutable | Change::FileOnly => "no",
                };
                let summary = summary.replace('*', r"\*");
                writeln!(built, "| {name} | `{value}` | `{default}` | {live} | {summary} |")?;
            }
            Status::Refused(feature) if directive.change == Change::FileOnly => {
                writeln!(refused, "| {name} | {feature} | |")?;
            }
            Status::Refused(feature) => writeln!(refused, "| {name} | {feature} | `{default}` |")?,
            Status::Unmet(outcome) => writeln!(unmet, "| {name} | {outcome} |")?,
            Status::Awaits(feature) => waiting.entry(feature).or_default().push(name),
            Status::Ignored => ignored.push(name),
        }
    }

    let mut page = String::new();
    writeln!(page, "\n## Built\n")?;
    writeln!(page, "| Directive | Value | Default | `CONFIG SET` | Meaning |")?;
    writeln!(page, "| --- | --- | --- | --- | --- |\n{built}")?;
    writeln!(page, "## Refused\n")?;
    writeln!(page, "| Directive | Needs | Harmless value |\n| --- | --- | --- |\n{refused}")?;
    writeln!(page, "## Unmet\n\n| Directive | What happens instead |\n| --- | --- |\n{unmet}")?;
    writeln!(page, "## Stored\n\n| For | Directives |\n| --- | --- |")?;
    for (feature, names) in waiting {
        writeln!(page, "| {feature} | {} |", names.join(", "))?;
    }
    writeln!(page, "\n## Ignored\n\n{}", ignored.join(", "))?;
    Ok(page)
}

#[test]
#[expect(clippy::disallowed_methods, reason = "the page is a real file")]
fn the_page_lists_what_the_table_holds() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once(MARK).expect("the page marks where its reference starts");
    let current = format!("{prose}{MARK}{}", reference().unwrap());
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "{PAGE} is out of date; run this test with UPDATE_DOCS=1");
    }
}
