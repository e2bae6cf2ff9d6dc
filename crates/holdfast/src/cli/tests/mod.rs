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
    assert_eq!(subcommand_first(words("h -n")), words("h -n"));
}
