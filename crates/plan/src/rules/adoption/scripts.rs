//! Tells local-path's stock `setup` and `teardown` scripts, in their spellings over the years, from changed ones.
//! No script is ever run.

use crate::base::refusal::Refusal;
use crate::refusal;

/// What a stock setup does beyond making a folder of mode 0777: the mode that k3s's gives to the folder above.
/// The error is the first command that is not stock.
pub fn read_setup(script: &str) -> Result<Option<u32>, Refusal> {
    let mut made = false;
    let mut parent_mode = None;
    for (command, words) in commands(script) {
        match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["mkdir", "-m", "0777" | "777", "-p", "$DIR"]
            | ["mkdir", "-p", "-m", "0777" | "777", "$DIR"] => made = true,
            ["chmod", "700" | "0700", "$DIR/.."] => parent_mode = Some(0o700),
            ["chmod", "701" | "0701", "$DIR/.."] => parent_mode = Some(0o701),
            _ => return Err(refusal!("runs {command:?}")),
        }
    }
    if made {
        Ok(parent_mode)
    } else {
        Err("makes no folder".into())
    }
}

pub fn read_teardown(script: &str) -> Result<(), Refusal> {
    let mut removed = Err("removes nothing".into());
    for (command, words) in commands(script) {
        match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["rm", "-rf" | "-fr", "$DIR"] => removed = Ok(()),
            _ => return Err(refusal!("runs {command:?}")),
        }
    }
    removed
}

/// Each command that does something, with its words unquoted and the volume's path spelt `$DIR`.
fn commands(script: &str) -> impl Iterator<Item = (&str, Vec<String>)> {
    let lines = script
        .trim_start_matches('\u{feff}')
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let commands = lines
        .flat_map(|line| line.split(';'))
        .flat_map(|part| part.split("&&"))
        .map(str::trim);
    let words = |command: &str| {
        let mut plain = command.replace(['"', '{', '}'], "");
        for name in ["$VOL_DIR", "$absolutePath", "$path"] {
            plain = plain.replace(name, "$DIR");
        }
        plain
            .split_whitespace()
            .map(String::from)
            .collect::<Vec<_>>()
    };
    commands
        .map(move |command| (command, words(command)))
        .filter(|(_, words)| !is_preamble(words))
}

/// Shell options, and the reading of arguments that came before `VOL_DIR`.
fn is_preamble(words: &[String]) -> bool {
    matches!(
        words.iter().map(String::as_str).collect::<Vec<_>>()[..],
        [] | ["set", "-e" | "-u" | "-eu" | "-eux" | "-x"]
            | ["set", "-euo", "pipefail"]
            | ["while", "getopts", "m:s:p:" | "m:s:p:a:", "opt"]
            | ["case", "$opt", "in"]
            | ["do" | "done" | "esac" | "p)" | "s)" | "m)" | "a)"]
            | ["absolutePath=$OPTARG"
                | "sizeInBytes=$OPTARG"
                | "volMode=$OPTARG"
                | "action=$OPTARG"
                | "path=$1"]
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stock_scripts_are_known_however_they_are_spelt() {
        assert_eq!(
            read_setup("#!/bin/sh\r\nset -eu\r\n\r\nmkdir  -m 0777 -p \"${VOL_DIR}\"\r\n"),
            Ok(None)
        );
        assert_eq!(
            read_setup("mkdir -m 0777 -p $VOL_DIR && chmod 700 \"$VOL_DIR/..\""),
            Ok(Some(0o700))
        );
        let arguments = "while getopts \"m:s:p:\" opt; do\ncase $opt \
         in\np)\nabsolutePath=$OPTARG;;\nesac; done\n";
        assert_eq!(
            read_teardown(&format!("{arguments}rm -rf ${{absolutePath}}")),
            Ok(())
        );
    }

    #[test]
    fn any_other_command_is_named() {
        assert_eq!(
            read_setup("mkdir -m 0700 -p $VOL_DIR"),
            Err("runs \"mkdir -m 0700 -p $VOL_DIR\"".into())
        );
        assert_eq!(
            read_teardown("cp -a $VOL_DIR /old; rm -rf $VOL_DIR"),
            Err("runs \"cp -a $VOL_DIR /old\"".into())
        );
        assert_eq!(
            read_teardown("#!/bin/sh\n# rm -rf $VOL_DIR"),
            Err("removes nothing".into())
        );
        assert!(
            read_teardown("rm -rf $VOL_DIR/tmp").is_err()
                && read_teardown("rm -rf '$VOL_DIR'").is_err()
        );
    }
}
