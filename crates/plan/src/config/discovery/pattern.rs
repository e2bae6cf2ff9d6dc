//! A class's `namePattern`: Go's globs, separated by commas.

use glob::Pattern;

pub struct NamePattern(Vec<Pattern>);

impl NamePattern {
    pub fn parse(text: Option<&str>) -> Result<Self, String> {
        let one = |part: &str| {
            let pattern = translate(part).and_then(|glob| Pattern::new(&glob).ok());
            pattern.ok_or_else(|| {
                format!("{part:?} is not a pattern; close each [ and put a character after each \\")
            })
        };
        text.unwrap_or("*")
            .split(',')
            .map(one)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }
}

/// Go negates a set with `^`, escapes with `\`, and gives `**` no meaning of its own.
fn translate(pattern: &str) -> Option<String> {
    let mut glob = String::new();
    let mut in_set = false;
    let mut characters = pattern.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\\' if in_set => glob.push(characters.next()?),
            '\\' => glob += &Pattern::escape(&characters.next()?.to_string()),
            '[' if !in_set => {
                in_set = true;
                glob += if characters.next_if_eq(&'^').is_some() {
                    "[!"
                } else {
                    "["
                };
            }
            '*' if !in_set && glob.ends_with('*') => {}
            _ => {
                in_set &= character != ']';
                glob.push(character);
            }
        }
    }
    Some(glob)
}
