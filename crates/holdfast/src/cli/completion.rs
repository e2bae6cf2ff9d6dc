//! `completion`: scripts for shells, and answers for kubectl's own completion.

use super::{Command, Exit, terminal};
use clap::CommandFactory;
use std::ffi::OsString;
use std::path::Path;

#[derive(Debug, clap::Args)]
pub struct Options {
    shell: clap_complete::Shell,
}

pub fn run(options: Options) -> anyhow::Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(
        options.shell,
        &mut Command::command(),
        "kubectl-holdfast",
        &mut script,
    );
    terminal::print(&String::from_utf8_lossy(&script))?;
    Ok(Exit::Fine)
}

/// kubectl completes a plugin's arguments by running `kubectl_complete-PLUGIN`, which can be a link to this binary.
/// It reads one candidate a line, then `:0` to offer files too or `:4` not to.
pub fn for_kubectl(arguments: &[OsString]) -> Option<String> {
    let (program, words) = arguments.split_first()?;
    if Path::new(program).file_stem()? != "kubectl_complete-holdfast" {
        return None;
    }
    let mut words: Vec<&str> = words.iter().filter_map(|word| word.to_str()).collect();
    let typed = words.pop().unwrap_or_default();
    let root = Command::command();
    let command = words.iter().fold(&root, |command, word| {
        command.find_subcommand(word).unwrap_or(command)
    });
    let is_previous =
        |flag: Option<String>| flag.is_some() && flag.as_deref() == words.last().copied();
    let long = |argument: &clap::Arg| argument.get_long().map(|name| format!("--{name}"));
    let short = |argument: &clap::Arg| argument.get_short().map(|letter| format!("-{letter}"));
    let mut with_values = command
        .get_arguments()
        .filter(|argument| argument.get_action().takes_values());
    let flag =
        with_values.find(|argument| is_previous(long(argument)) || is_previous(short(argument)));
    let values = |argument: &clap::Arg| {
        argument
            .get_possible_values()
            .into_iter()
            .map(|value| value.get_name().to_string())
    };
    let candidates: Vec<String> = match flag {
        Some(flag) => values(flag).collect(),
        None if typed.starts_with('-') => command.get_arguments().filter_map(long).collect(),
        None => {
            let subcommands = command
                .get_subcommands()
                .map(|subcommand| subcommand.get_name().to_string());
            subcommands
                .chain(command.get_positionals().flat_map(values))
                .collect()
        }
    };
    let wants_file = flag.is_some_and(|flag| flag.get_value_hint() == clap::ValueHint::AnyPath);
    let lines: String = candidates
        .iter()
        .filter(|word| word.starts_with(typed))
        .map(|word| format!("{word}\n"))
        .collect();
    Some(lines + if wants_file { ":0\n" } else { ":4\n" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_kubectl_only_under_its_completion_name() {
        let answer =
            |line: &str| for_kubectl(&line.split(' ').map(OsString::from).collect::<Vec<_>>());
        assert_eq!(answer("kubectl-holdfast w"), None);
        for (words, expected) in [
            ("w", "wait\nwhy\n:4\n"),
            ("wait --se", "--selector\n--settle\n:4\n"),
            ("why -o j", "json\n:4\n"),
            ("wait -f ", ":0\n"),
        ] {
            assert_eq!(
                answer(&format!("/bin/kubectl_complete-holdfast {words}")).unwrap(),
                expected
            );
        }
    }
}
