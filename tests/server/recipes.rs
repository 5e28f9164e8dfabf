//! Runs the dialogues of `docs/recipes.md`.

use crate::support::{Server, Setup, Transcript};

const PAGE: &str = include_str!("../../docs/recipes.md");

fn blocks<'a>(recipe: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    recipe.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

/// Each recipe's dialogue, with its scripts written out.
fn dialogues() -> impl Iterator<Item = String> {
    PAGE.split("\n## ").skip(1).map(|recipe| {
        let dialogue = blocks(recipe, "text\n").next().expect("a recipe has a dialogue");
        blocks(recipe, "lua\n-- ").fold(dialogue.into(), |dialogue: String, script| {
            let (name, body) = script.split_once('\n').unwrap();
            dialogue.replace(&format!("${name} "), &format!("\"{}\" ", body.escape_default()))
        })
    })
}

#[test]
fn every_recipe_works_as_written() {
    assert!(dialogues().count() > 0);
    for dialogue in dialogues() {
        let needs_module = dialogue.contains("BF.") || dialogue.contains("CL.");
        let transcript = Transcript::new(&dialogue);
        if needs_module { transcript.slotwise_only() } else { transcript }.run();
    }
}

#[test]
fn no_recipes_script_holds_every_shard() {
    for dialogue in dialogues().filter(|dialogue| dialogue.contains("EVAL")) {
        let text = dialogue + r#"INFO stats => ~"*slotwise_all_shard_scripts:0\r\n*""#;
        Transcript::new(&text).run_on(&Server::start(Setup::shards(7), &[]));
    }
}
