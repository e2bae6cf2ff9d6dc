//! Writing to a terminal that text from the cluster must not be able to drive.

use std::io::{self, IsTerminal, Write};

/// Control characters, and the invisible ones that reorder or break a line.
pub fn drives_terminal(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with whatever a terminal would obey written as an escape.
pub fn safe(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => shown.push(' '),
            _ if drives_terminal(character) => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}

/// Writes text that is already safe to standard output. A reader that has left, as `head` does, is no error.
pub fn print(text: &str) -> io::Result<()> {
    let mut output = io::stdout().lock();
    match output
        .write_all(text.as_bytes())
        .and_then(|()| output.flush())
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// One line of any text on standard error: progress, a warning or an error.
pub fn note(line: &str) {
    // There is nowhere left to report a failure to write here.
    let _ = writeln!(io::stderr(), "{}", safe(line));
}

/// Whether a person is watching the stream, on a terminal that can move its cursor.
pub fn is_live(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Warning,
    Bad,
    Faint,
}

/// Whether to use colour. The default uses none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Palette {
    pub colour: bool,
}

impl Palette {
    pub fn for_stdout() -> Self {
        Self {
            colour: is_live(&io::stdout())
                && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        }
    }

    /// Makes any text safe, then colours it.
    pub fn paint(self, tone: Tone, text: &str) -> String {
        let code = match tone {
            Tone::Good if self.colour => 32,
            Tone::Warning if self.colour => 33,
            Tone::Bad if self.colour => 31,
            Tone::Faint if self.colour => 2,
            _ => return safe(text),
        };
        format!("\x1b[{code}m{}\x1b[0m", safe(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_shown_and_not_obeyed() {
        assert_eq!(
            safe("é\x1b[2J\r\n\u{9b}\u{202e}"),
            r"é\u{1b}[2J\r \u{9b}\u{202e}"
        );
        assert_eq!(
            Palette { colour: true }.paint(Tone::Bad, "\x07"),
            "\x1b[31m\\u{7}\x1b[0m"
        );
    }
}
