//! A class's `namePattern`: Go's globs, separated by commas.

use crate::base::refusal::Refusal;
use crate::refusal;
use glob::Pattern;

pub struct NamePattern(Vec<Pattern>);

impl NamePattern {
    pub fn parse(text: Option<&str>) -> Result<Self, Refusal> {
        let mut patterns = Vec::new();
        for part in text.unwrap_or("*").split(',') {
            let Some(pattern) = translate(part).and_then(|glob| Pattern::new(&glob).ok()) else {
                return Err(refusal!(
                    "{part:?} is not a pattern; close each [ and put a character after each \\"
                ));
            };
            patterns.push(pattern);
        }
        Ok(Self(patterns))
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
