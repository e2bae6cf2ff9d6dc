//! Whatever goes wrong around it, Holdfast is not the one that loses the data.

mod erases;
mod pools;
mod rebuild;
mod restores;
mod steps;

use e2e::*;

fn main() -> ExitCode {
    let erases = Group::sharing(erases::two_nodes)
        .scenario(erases::retain_calls_off_an_erase_that_has_not_begun)
        .scenario(erases::a_misspelt_annotation_is_named_and_costs_no_data)
        .scenario(erases::a_rebound_clone_is_never_replaced_by_a_blank_volume)
        .scenario(erases::an_undone_move_leaves_the_last_copy_in_the_trash);
    let restores = Group::sharing(restores::etcd_to_restore)
        .scenario(restores::to_before_a_move_the_pod_gets_the_newest_data)
        .scenario(restores::to_the_middle_of_a_move_the_claim_goes_back_to_the_newer_copy)
        .scenario(restores::an_order_that_was_called_off_since_is_not_obeyed)
        .scenario(restores::with_the_newer_copy_away_the_pod_waits_and_why_says_where_it_is);
    let pools = Group::sharing(pools::one_pool_disk)
        .scenario(pools::an_adopted_pv_that_is_pinned_by_field_is_pinned_properly)
        .scenario(pools::a_cloned_pool_moves_and_erases_nothing)
        .scenario(pools::claims_follow_their_disk_to_another_node);
    run(&[
        &erases,
        &restores,
        &pools,
        &Group::alone(rebuild::a_new_cluster_gets_every_claim_back_from_the_disks),
    ])
}
