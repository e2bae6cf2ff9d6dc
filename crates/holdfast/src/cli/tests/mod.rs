//! The flags, and snapshots of each command's output.

mod rendering;

use super::*;

#[test]
fn the_flags_are_consistent() {
    Command::command().debug_assert();
}

#[test]
fn flags_may_come_before_the_subcommand() {
    let words = |line: &str| line.split(' ').map(OsString::from).collect::<Vec<_>>();
    assert_eq!(
        subcommand_first(words("h -n controller -A completion x")),
        words("h completion -n controller -A x")
    );
    assert_eq!(
        subcommand_first(words("h -n db backup list data")),
        words("h backup list -n db data")
    );
    assert_eq!(subcommand_first(words("h -n")), words("h -n"));
}

#[test]
fn a_drain_and_a_rebalance_refuse_flags_that_make_no_sense() {
    let parses = |line: &str| Command::try_parse_from(format!("h {line}").split(' ')).is_ok();
    assert!(parses("drain a --disk /mnt/a --undo"));
    assert!(parses("rebalance --threshold 70% --tolerance 5"));
    assert!(!parses("drain a --cancel"));
    assert!(!parses("drain a --disk /mnt/a --cancel --to b"));
    assert!(!parses("rebalance --threshold 0"));
    assert!(!parses("rebalance --threshold 101"));
}

#[test]
fn a_restore_refuses_flags_that_it_would_have_to_ignore() {
    let parses = |flags: &str| {
        let line = format!("h backup restore {flags}");
        Command::try_parse_from(line.split_whitespace()).is_ok()
    };
    for flags in [
        "data --at 2h --claim new --class c --to-namespace b --alone",
        "data --in-place --yes",
        "--all -A --at 2h --class c --target t --existing keep",
    ] {
        assert!(parses(flags), "{flags}");
    }
    for flags in [
        "",
        "data --all",
        "data -A",
        "data --in-place --claim new",
        "data --in-place --class c",
        "--all --in-place",
        "--all --to-namespace b",
    ] {
        assert!(!parses(flags), "{flags}");
    }
}
