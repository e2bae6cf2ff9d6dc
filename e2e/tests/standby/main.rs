//! A standby on another node: the data outlives its own.

mod disasters;
mod keeping;
mod postgres;
mod steps;

use e2e::*;

fn main() -> ExitCode {
    run(&[
        &Group::sharing(keeping::two_nodes)
            .scenario(keeping::every_kind_fails_over_on_request_and_back_with_no_loss)
            .scenario(keeping::an_idle_volume_costs_no_pause_and_no_writes)
            .scenario(keeping::a_standby_follows_growth_is_mended_and_goes_with_its_annotation)
            .scenario(keeping::rot_in_an_image_is_reported_and_mended)
            .scenario(keeping::what_cannot_be_had_is_explained)
            .scenario(keeping::a_full_disk_keeps_the_last_whole_instant)
            .scenario(keeping::an_adopted_folder_that_was_replaced_is_not_followed),
        &Group::sharing(disasters::three_nodes)
            .scenario(disasters::a_power_cut_on_the_standby_leaves_one_whole_instant)
            .scenario(disasters::stopped_writers_run_again_if_no_failover_took_place)
            .scenario(disasters::a_partition_that_heals_after_a_failover_leaves_one_writer)
            .scenario(disasters::a_restore_of_etcd_does_not_bring_the_old_primary_back),
        &Group::alone(postgres::postgres_outlives_its_nodes),
    ])
}
