//! All that can happen in a history, and how often.

use super::stage::Stage;
use super::{faults, people};

/// It says what it did, or nothing if it found nothing to do it to.
type Perform = fn(&mut Stage) -> Option<String>;

pub struct Act {
    pub name: &'static str,
    pub weight: u32,
    pub is_fault: bool,
    pub perform: Perform,
}

const fn deed(name: &'static str, weight: u32, perform: Perform) -> Act {
    Act {
        name,
        weight,
        is_fault: false,
        perform,
    }
}

const fn fault(name: &'static str, weight: u32, perform: Perform) -> Act {
    Act {
        is_fault: true,
        ..deed(name, weight, perform)
    }
}

pub const ALL: &[Act] = &[
    deed("start-app", 3, people::start_app),
    deed("create-pod", 6, people::create_pod),
    deed("delete-pod", 3, people::delete_pod),
    deed("delete-claim", 5, people::delete_claim),
    deed("clone", 3, people::clone),
    deed("snapshot", 2, people::snapshot),
    deed("delete-snapshot", 2, people::delete_snapshot),
    deed("move", 6, people::move_claim),
    deed("cancel-move", 3, people::cancel_move),
    deed("drain", 1, people::drain),
    deed("set-policy", 3, people::set_policy),
    deed("retain-released", 8, people::retain_released),
    deed("rebind", 6, people::rebind_mounted),
    deed("rebind-unmounted", 8, people::rebind_unmounted),
    deed("restore", 4, people::restore_mounted),
    deed("restore-unmounted", 3, people::restore_unmounted),
    deed("purge", 2, people::purge),
    deed("cordon", 2, people::toggle_cordon),
    deed("recover", 3, people::recover),
    deed("delete-node", 4, people::delete_node),
    deed("repair", 10, faults::repair),
    fault("stop-agent", 5, faults::stop_agent),
    fault("restart-agent", 3, faults::restart_agent),
    fault("change-release", 2, faults::change_release),
    fault("stop-controller", 1, faults::stop_controller),
    fault("switch-off", 2, faults::switch_off),
    fault("unmount-disk", 2, faults::unmount_disk),
    fault("hinder-copies", 3, faults::hinder_copies),
    fault("destroy-node", 2, faults::destroy_node),
    fault("destroy-disk", 1, faults::destroy_disk),
    fault("carry-disk", 2, faults::carry_disk),
    fault("restore-api", 5, faults::restore_api),
];
