//! `--dry-run` and `--yes`, for whatever destroys or moves data.

use super::{Exit, terminal};
use std::io::{self, BufRead, IsTerminal, Write};

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Confirmation {
    /// Show what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
}

impl Confirmation {
    /// Call after showing the plan. True means go ahead and false a dry run; a refusal is an error.
    pub fn ask(self, question: &str) -> anyhow::Result<bool> {
        let input = io::stdin();
        self.ask_on(question, input.is_terminal().then_some(&mut input.lock()))
    }

    /// For what destroys nothing: a script goes ahead unasked.
    pub fn ask_if_attended(self, question: &str) -> anyhow::Result<bool> {
        if io::stdin().is_terminal() {
            self.ask(question)
        } else {
            Ok(self.allows_changes())
        }
    }

    /// False for a dry run, which it announces.
    pub fn allows_changes(self) -> bool {
        if self.dry_run {
            terminal::note("Dry run: nothing was changed.");
        }
        !self.dry_run
    }

    fn ask_on(self, question: &str, person: Option<&mut dyn BufRead>) -> anyhow::Result<bool> {
        if !self.allows_changes() {
            return Ok(false);
        }
        if self.yes {
            return Ok(true);
        }
        let Some(person) = person else {
            return Err(Exit::BadInput
                .because("there is no terminal to ask on; add --yes to go ahead, or --dry-run"));
        };
        write!(io::stderr(), "{} [y/N] ", terminal::safe(question))?;
        let mut answer = String::new();
        person.read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(true),
            _ => Err(Exit::Failed.because("not confirmed; nothing was changed")),
        }
    }
}

/// Nothing if there is no terminal to ask on, or the answer is none of these.
pub fn choose<'a>(question: &str, answers: &[&'a str]) -> anyhow::Result<Option<&'a str>> {
    if !io::stdin().is_terminal() {
        return Ok(None);
    }
    write!(
        io::stderr(),
        "{} [{}] ",
        terminal::safe(question),
        answers.join("/")
    )?;
    let mut given = String::new();
    io::stdin().read_line(&mut given)?;
    Ok(answers
        .iter()
        .copied()
        .find(|answer| answer.eq_ignore_ascii_case(given.trim())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_yes_goes_ahead() {
        let ask = |dry_run, yes, typed: Option<&str>| {
            let mut typed = typed.map(str::as_bytes);
            let person = typed.as_mut().map(|bytes| bytes as &mut dyn BufRead);
            Confirmation { dry_run, yes }
                .ask_on("Erase?", person)
                .map_err(|error| Exit::of(&error))
        };
        assert_eq!(ask(true, true, None), Ok(false));
        assert_eq!(ask(false, true, None), Ok(true));
        assert_eq!(ask(false, false, None), Err(Exit::BadInput));
        assert_eq!(ask(false, false, Some("Yes\n")), Ok(true));
        assert_eq!(ask(false, false, Some("")), Err(Exit::Failed));
    }
}
