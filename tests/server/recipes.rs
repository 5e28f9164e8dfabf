//! Runs the dialogues of `docs/recipes.md`.

use crate::support::{Server, Setup, Transcript};

const PAGE: &str = include_str!("../../docs/recipes.md");

fn blocks<'a>(recipe: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    recipe.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

/// Each recipe's dialogue, with its scripts written out, and its directive as flags.
fn dialogues() -> impl Iterator<Item = (String, Vec<String>)> {
    PAGE.split("\n## ").skip(1).map(|recipe| {
        let dialogue = blocks(recipe, "text\n").next().expect("a recipe has a dialogue");
        let dialogue =
            blocks(recipe, "lua\n-- ").fold(dialogue.into(), |dialogue: String, script| {
                let (name, body) = script.split_once('\n').unwrap();
                dialogue.replace(&format!("${name} "), &format!("\"{}\" ", body.escape_default()))
            });
        let directive = blocks(recipe, "conf\n").map(|line| format!("--{line}"));
        (dialogue, String::from_iter(directive).split_whitespace().map(String::from).collect())
    })
}

#[test]
fn every_recipe_works_as_written() {
    assert!(dialogues().count() > 0);
    for (dialogue, flags) in dialogues() {
        let flags = Vec::from_iter(flags.iter().map(String::as_str));
        let needs_module = dialogue.contains("BF.") || dialogue.contains("CL.");
        let transcript = Transcript::new(&dialogue).flags(&flags);
        if needs_module || !flags.is_empty() { transcript.slotwise_only() } else { transcript }
            .run();
    }
}

#[test]
fn no_recipes_script_holds_every_shard() {
    for (dialogue, _) in dialogues().filter(|(dialogue, _)| dialogue.contains("EVAL")) {
        let text = dialogue + r#"INFO stats => ~"*slotwise_all_shard_scripts:0\r\n*""#;
        Transcript::new(&text).run_on(&Server::start(Setup::shards(7), &[]));
    }
}
