//! Each module imports only those before it.

#![expect(clippy::disallowed_methods, reason = "it reads the source")]

use std::fs;
use std::path::{Path, PathBuf};

const ORDER: &[&[&str]] = &[
    &["base"],
    &["protocol"],
    &["storage"],
    &["formats"],
    &["control"],
    &["engine", "services", "commands"],
    &["sentinel"],
    &["runtime"],
    &["cli"],
];

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

#[test]
fn imports_point_down_the_list() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for file in files_under(&source).iter().filter(|file| file.parent() != Some(&source)) {
        let module = file.strip_prefix(&source).unwrap().iter().next().unwrap();
        let rank = ORDER
            .iter()
            .position(|names| names.iter().any(|name| module == *name))
            .expect("a module is not listed");
        for path in fs::read_to_string(file).unwrap().split("crate::").skip(1) {
            // A group, as in `crate::{a, b}`, has no name here and so fails too.
            let name = path.split(|c: char| !c.is_ascii_lowercase()).next().unwrap();
            assert!(
                ORDER[..=rank].concat().contains(&name),
                "{} uses crate::{name}",
                file.display()
            );
        }
    }
}
