//! Pools that are made from blank devices.
//!
//! `/dev` is the machine's, so no selector here names it. Each names a folder of links under the node's own `/mnt`,
//! and a size that only this file's loop devices have.

mod pools;
mod refusals;
mod signatures;
mod steps;

use e2e::*;

fn main() -> ExitCode {
    let group = Group::sharing(steps::three_blank_devices)
        .scenario(pools::blank_devices_become_pools)
        .scenario(refusals::a_preview_changes_nothing)
        .scenario(refusals::devices_with_data_are_left_byte_for_byte)
        .scenario(refusals::blank_devices_that_others_have_are_left_alone)
        .scenario(refusals::a_persons_word_takes_one_device)
        .scenario(pools::a_format_that_was_cut_short_is_finished)
        .scenario(pools::a_device_that_goes_frees_its_mount_point)
        .scenario(pools::after_a_reboot_each_is_known_by_what_it_holds)
        .scenario(pools::removing_the_entry_erases_nothing);
    run(&[&group])
}
