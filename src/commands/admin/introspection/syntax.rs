//! Reads a row's syntax, such as `key [NX | XX] score member [score member ...]`, into a tree.
//!
//! A word with no lower-case letter is sent as it is. `[…]` is optional, `<…>` only groups, `|`
//! parts alternatives, and `x [x ...]` is one or more of `x`.

#[derive(Debug, PartialEq)]
pub struct Argument<'a> {
    pub shape: Shape<'a>,
    /// The fixed word that comes first.
    pub token: Option<&'a str>,
    pub optional: bool,
    pub multiple: bool,
    /// The token comes before each repetition.
    pub multiple_token: bool,
}

#[derive(Debug, PartialEq)]
pub enum Shape<'a> {
    Value(&'a str),
    /// Nothing but the token.
    Token,
    Block(Vec<Argument<'a>>),
    OneOf(Vec<Argument<'a>>),
}

impl<'a> Argument<'a> {
    fn new(shape: Shape<'a>) -> Self {
        Self { shape, token: None, optional: false, multiple: false, multiple_token: false }
    }

    fn word(word: &'a str) -> Self {
        if word.contains(char::is_lowercase) {
            Self::new(Shape::Value(word))
        } else {
            Self { token: Some(word), ..Self::new(Shape::Token) }
        }
    }

    /// The only argument, or else a group of them.
    fn group(arguments: Vec<Self>, shape: fn(Vec<Self>) -> Shape<'a>) -> Self {
        <[Self; 1]>::try_from(arguments).map_or_else(|many| Self::new(shape(many)), |[only]| only)
    }

    fn block(sequence: Vec<Self>) -> Self {
        Self::group(attach_tokens(sequence), Shape::Block)
    }

    pub fn parts(&self) -> &[Self] {
        match &self.shape {
            Shape::Block(parts) | Shape::OneOf(parts) => parts,
            Shape::Value(_) | Shape::Token => &[],
        }
    }

    pub fn name(&self) -> String {
        match (&self.shape, self.token) {
            (Shape::Value(name), _) => (*name).to_owned(),
            (_, Some(token)) => token.to_lowercase(),
            _ => {
                let label = |part: &Self| part.token.map_or_else(|| part.name(), str::to_lowercase);
                self.parts().iter().map(label).collect::<Vec<_>>().join("-")
            }
        }
    }
}

pub fn parse(syntax: &str) -> Vec<Argument<'_>> {
    const PUNCTUATION: [char; 7] = ['[', ']', '<', '>', '(', ')', '|'];

    let pieces = syntax.split_whitespace().flat_map(|word| word.split_inclusive(PUNCTUATION));
    let symbols = pieces.flat_map(|piece| {
        let word = piece.trim_end_matches(PUNCTUATION);
        [word, &piece[word.len()..]]
    });
    let mut symbols = symbols.filter(|symbol| !symbol.is_empty());
    let mut alternatives = read_alternatives(&mut symbols).0;
    match alternatives.len() {
        1 => attach_tokens(alternatives.remove(0)),
        _ => vec![choice(alternatives)],
    }
}

/// Reads up to a closing bracket, and says whether `...` came before it.
fn read_alternatives<'a>(
    symbols: &mut impl Iterator<Item = &'a str>,
) -> (Vec<Vec<Argument<'a>>>, bool) {
    let (mut alternatives, mut sequence, mut repeats) = (Vec::new(), Vec::new(), false);
    while let Some(symbol) = symbols.next() {
        match symbol {
            "]" | ">" | ")" => break,
            "|" => alternatives.push(std::mem::take(&mut sequence)),
            "..." => repeats = true,
            "[" | "<" | "(" => {
                let (inner, inner_repeats) = read_alternatives(symbols);
                let mut optional = symbol == "[";
                if inner_repeats
                    && let [repeated] = &inner[..]
                    && sequence.ends_with(repeated)
                {
                    sequence.truncate(sequence.len() - repeated.len());
                    optional = false;
                }
                let mut argument = choice(inner);
                argument.optional |= optional;
                argument.multiple |= inner_repeats;
                argument.multiple_token |= inner_repeats && argument.token.is_some();
                sequence.push(argument);
            }
            word => sequence.push(Argument::word(word)),
        }
    }
    alternatives.push(sequence);
    (alternatives, repeats)
}

fn choice(alternatives: Vec<Vec<Argument>>) -> Argument {
    Argument::group(alternatives.into_iter().map(Argument::block).collect(), Shape::OneOf)
}

/// Makes one argument of a fixed word and the value that it introduces.
fn attach_tokens(sequence: Vec<Argument>) -> Vec<Argument> {
    let mut attached: Vec<Argument> = Vec::new();
    for mut argument in sequence {
        if argument.token.is_none()
            && !argument.optional
            && let Some(word) = attached.pop_if(|last| last.shape == Shape::Token && !last.optional)
        {
            argument.token = word.token;
        }
        attached.push(argument);
    }
    attached
}

#[cfg(test)]
mod tests {
    use super::{Argument, Shape, parse};

    /// `?` marks optional, `+` multiple, and `!` a repeated token.
    fn outline(arguments: &[Argument], separator: &str) -> String {
        let outline_one = |argument: &Argument| {
            let body = match &argument.shape {
                Shape::Value(name) => (*name).to_owned(),
                Shape::Token => String::new(),
                Shape::Block(parts) => format!("({})", outline(parts, " ")),
                Shape::OneOf(parts) => format!("({})", outline(parts, "|")),
            };
            let marks = [
                ("?", argument.optional),
                ("+", argument.multiple),
                ("!", argument.multiple_token),
            ];
            let marks: String = marks.iter().filter(|mark| mark.1).map(|mark| mark.0).collect();
            format!("{}{body}{marks}", argument.token.unwrap_or_default())
        };
        arguments.iter().map(outline_one).collect::<Vec<_>>().join(separator)
    }

    #[test]
    fn each_notation_becomes_its_tree() {
        for (syntax, tree) in [
            ("", ""),
            ("ON|OFF", "(ON|OFF)"),
            ("key [NX | EX seconds] [GET] value", "key (NX|EXseconds)? GET? value"),
            ("n key value [key value ...]", "n (key value)+"),
            ("[name [name ...]] [other ...]", "name?+ other?+"),
            ("[GET pattern [GET pattern ...]]", "GETpattern?+!"),
            ("ITEMS item [item ...]", "ITEMSitem+"),
            ("[BY <A a | B>] [LIMIT offset count]", "BY(Aa|B)? (LIMIToffset count)?"),
        ] {
            assert_eq!(outline(&parse(syntax), " "), tree);
        }
    }
}
