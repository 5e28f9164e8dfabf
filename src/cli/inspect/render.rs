//! A report as a table, JSON or CSV. Whatever bytes a name has, it stays text in each.

use serde_json::{Value, json};

use super::survey::{Groups, Report, Sum};
use crate::cli::Failure;
use crate::cli::logger::one_line;

/// What makes a spreadsheet read a cell as a formula, in either width.
const FORMULA_MARKS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// Printable characters as they are, and all other bytes as the escapes that redis-cli reads.
fn text(name: &[u8]) -> String {
    let escaped =
        |bytes: &[u8]| bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
    // After a letter, `escape_debug` leaves combining marks alone, and escapes only the invisible.
    let is_printable = |c: char| format!("a{c}").escape_debug().count() == 2;
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\\' => text.push_str("\\\\"),
                c if c.is_ascii_graphic() || is_printable(c) => text.push(c),
                c => text.push_str(&escaped(c.to_string().as_bytes())),
            }
        }
        text.push_str(&escaped(chunk.invalid()));
    }
    text
}

fn sections(report: &Report) -> [(&'static str, &Groups); 3] {
    [("type", &report.types), ("prefix", &report.prefixes), ("ttl", &report.ttls)]
}

pub(super) fn table(report: &Report) -> String {
    let Sum { memory, stored, keys } = report.total;
    let mut page = format!("{keys} keys, {} in memory, {} stored\n", size(memory), size(stored));
    if report.commands > 0 {
        page += &format!("{} commands of the AOF are in no figure\n", report.commands);
    }
    // Names come last, since their width on a terminal is not known.
    let key_line = |[memory, stored, length, ttl, db, kind, name]: [&str; 7]| {
        format!("{memory:>10} {stored:>10} {length:>10} {ttl:>10} {db:>3}  {kind:<11} {name}\n")
    };
    page += "\n";
    page += &key_line(["MEMORY", "STORED", "LENGTH", "TTL", "DB", "TYPE", "KEY"]);
    for key in &report.biggest {
        let ttl = key.ttl_millis.map_or("-".into(), |millis| format!("{} s", millis / 1000));
        let (memory, stored, name) = (size(key.sum.memory), size(key.sum.stored), text(&key.name));
        let (length, db) = (key.length.to_string(), key.db.to_string());
        page += &key_line([&memory, &stored, &length, &ttl, &db, key.kind, &name]);
    }
    let group_line = |[memory, stored, keys, share, name]: [&str; 5]| {
        format!("{memory:>10} {stored:>10} {keys:>10} {share:>10}  {name}\n")
    };
    for (title, groups) in sections(report) {
        page += "\n";
        page += &group_line(["MEMORY", "STORED", "KEYS", "SHARE", &title.to_uppercase()]);
        for (name, sum) in groups {
            let share = format!("{:.1}%", 100.0 * sum.memory as f64 / memory.max(1) as f64);
            let (memory, stored, keys) = (size(sum.memory), size(sum.stored), sum.keys.to_string());
            page += &group_line([&memory, &stored, &keys, &share, &text(name)]);
        }
    }
    page + &faults(report)
}

pub(super) fn faults(report: &Report) -> String {
    let heading = (!report.faults.is_empty()).then(|| "\nWOULD NOT LOAD\n".to_owned());
    heading.into_iter().chain(report.faults.iter().map(|fault| one_line(fault) + "\n")).collect()
}

fn size(bytes: usize) -> String {
    match (bytes.max(1).ilog2() / 10).min(4) {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB"][power as usize - 1];
            format!("{:.1} {unit}", bytes as f64 / (1u64 << (10 * power)) as f64)
        }
    }
}

pub(super) fn json(report: &Report) -> String {
    let figures = |sum: &Sum| json!({ "keys": sum.keys, "memory_bytes": sum.memory, "stored_bytes": sum.stored });
    let keys = report.biggest.iter().map(|key| {
        json!({
            "name": text(&key.name),
            "db": key.db,
            "type": key.kind,
            "length": key.length,
            "ttl_ms": key.ttl_millis,
            "memory_bytes": key.sum.memory,
            "stored_bytes": key.sum.stored,
        })
    });
    let mut page =
        json!({ "total": figures(&report.total), "biggest_keys": Value::from_iter(keys) });
    for (title, groups) in sections(report) {
        let groups = groups.iter().map(|(name, sum)| {
            let mut group = figures(sum);
            group["name"] = text(name).into();
            group
        });
        page[format!("by_{title}")] = groups.collect();
    }
    let faults = report.faults.iter().map(|fault| {
        let name = fault.key.as_deref().map(text);
        json!({ "name": name, "db": fault.db, "offset": fault.offset, "cause": fault.cause })
    });
    page["unloadable"] = faults.collect();
    page["uncounted_commands"] = report.commands.into();
    format!("{page:#}\n")
}

pub(super) fn csv(report: &Report) -> Result<String, Failure> {
    // Quoting all text keeps a name in one cell where the list separator is a semicolon.
    let style = csv::QuoteStyle::NonNumeric;
    let mut sheet = csv::WriterBuilder::new().quote_style(style).from_writer(Vec::new());
    let columns = "section name keys memory_bytes stored_bytes db type length ttl_ms";
    sheet.write_record(columns.split(' '))?;
    let mut row = |section: &str, name: &[u8], sum: &Sum, details: [String; 4]| {
        let mut name = text(name);
        if name.trim_start().starts_with(FORMULA_MARKS) {
            name.insert(0, '\'');
        }
        let figures = [sum.keys, sum.memory, sum.stored].map(|figure| figure.to_string());
        sheet.write_record([section.into(), name].into_iter().chain(figures).chain(details))
    };
    row("total", b"", &report.total, Default::default())?;
    for key in &report.biggest {
        let ttl = key.ttl_millis.map(|millis| millis.to_string()).unwrap_or_default();
        let details = [key.db.to_string(), key.kind.into(), key.length.to_string(), ttl];
        row("key", &key.name, &key.sum, details)?;
    }
    for (title, groups) in sections(report) {
        for (name, sum) in groups {
            row(title, name, sum, Default::default())?;
        }
    }
    for fault in &report.faults {
        let details = [fault.db.to_string(), fault.cause.clone(), String::new(), String::new()];
        let sum = Sum { keys: fault.key.iter().len(), ..Sum::default() };
        row("unloadable", fault.key.as_deref().unwrap_or_default(), &sum, details)?;
    }
    Ok(String::from_utf8(sheet.into_inner()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_letters_and_loses_its_control_over_the_terminal() {
        assert_eq!(text("café \"नमस्ते\" 鍵".as_bytes()), "café \"नमस्ते\" 鍵");
        assert_eq!(text(b"\x1b[2J\n\\\xff\xe2\x80\xae"), r"\x1b[2J\x0a\\\xff\xe2\x80\xae");
    }
}
