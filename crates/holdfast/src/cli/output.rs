//! `-o`: text for people, or JSON or YAML for programs.

use super::terminal::{self, Palette, drives_terminal};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
    Wide,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Output {
    /// Output format
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    format: Option<Format>,
}

impl Output {
    pub fn is_wide(self) -> bool {
        self.format == Some(Format::Wide)
    }

    /// Standard output is for a program, so anything else goes to standard error.
    pub fn is_data(self) -> bool {
        matches!(self.format, Some(Format::Json | Format::Yaml))
    }

    /// Prints `data` or else `text`, which is built from `Table`, `Palette::paint` or `terminal::safe`.
    pub fn print(self, data: &Value, text: impl FnOnce(Palette) -> String) -> anyhow::Result<()> {
        let text = match self.format {
            Some(Format::Json) => json(data),
            Some(Format::Yaml) => yaml(data)?,
            Some(Format::Wide) | None => text(Palette::for_stdout()),
        };
        Ok(terminal::print(&text)?)
    }
}

fn json(data: &Value) -> String {
    escaped(&format!("{data:#}\n"))
}

/// Inside a double-quoted string, JSON and YAML both read `\uXXXX` back as the character.
fn escaped(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character != '\n' && drives_terminal(character) {
            shown += &format!("\\u{:04x}", u32::from(character));
        } else {
            shown.push(character);
        }
    }
    shown
}

fn yaml(data: &Value) -> anyhow::Result<String> {
    let text = serde_saphyr::to_string(data)?;
    // An unquoted scalar cannot hold an escape. JSON can, and is YAML too.
    Ok(if escaped(&text) == text {
        text
    } else {
        json(data)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_is_safe_to_show_and_reads_back_unchanged() {
        for message in ["plain: text", "\x1b[2J\u{9b}\x7f", "a\u{202e}b"] {
            let data = serde_json::json!({"items": [{"message": message}]});
            for text in [json(&data), yaml(&data).unwrap()] {
                assert!(
                    !text.replace('\n', "").contains(drives_terminal),
                    "{text:?}"
                );
                assert_eq!(serde_saphyr::from_str::<Value>(&text).unwrap(), data);
            }
        }
    }
}
