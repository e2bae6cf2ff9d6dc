//! All that can happen in a history, and how often.

use super::stage::Stage;
use super::{drains, faults, people};

/// It says what it did, or nothing if it found nothing to do it to.
type Perform = fn(&mut Stage) -> Option<String>;

pub struct Act {
    pub weight: u32,
    pub is_fault: bool,
    pub perform: Perform,
}

const fn deed(weight: u32, perform: Perform) -> Act {
    Act {
        weight,
        is_fault: false,
        perform,
    }
}

const fn fault(weight: u32, perform: Perform) -> Act {
    Act {
        is_fault: true,
        ..deed(weight, perform)
    }
}

pub const ALL: &[Act] = &[
    deed(3, people::start_app),
    deed(6, people::create_pod),
    deed(3, people::delete_pod),
    deed(5, people::delete_claim),
    deed(3, people::clone),
    deed(2, people::snapshot),
    deed(2, people::delete_snapshot),
    deed(6, people::move_claim),
    deed(3, people::cancel_move),
    deed(1, people::drain),
    deed(3, drains::set_on_drain),
    deed(2, drains::start),
    deed(3, drains::follow),
    deed(3, people::set_policy),
    deed(8, people::retain_released),
    deed(6, people::rebind_mounted),
    deed(8, people::rebind_unmounted),
    deed(4, people::restore_mounted),
    deed(3, people::restore_unmounted),
    deed(3, people::restore_all),
    deed(2, people::purge),
    deed(2, people::toggle_cordon),
    deed(3, people::recover),
    deed(6, people::set_standby),
    deed(6, people::fail_over),
    deed(4, people::delete_node),
    deed(10, faults::repair),
    fault(5, faults::stop_agent),
    fault(3, faults::restart_agent),
    fault(2, faults::change_release),
    fault(1, faults::stop_controller),
    fault(2, faults::switch_off),
    fault(2, faults::unmount_disk),
    fault(3, faults::hinder_copies),
    fault(2, faults::destroy_node),
    fault(1, faults::destroy_disk),
    fault(2, faults::carry_disk),
    fault(5, faults::restore_api),
];
