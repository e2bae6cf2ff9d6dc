//! Everything that the controller decides.

use crate::engine::Planner;
use crate::{
    adoption, copies, discovery, growth, lifecycle, moves, placement, provision, recovery,
};

pub const ALL: &[Planner] = &[
    provision::PLANNER,
    growth::PLANNER,
    placement::capacity::PLANNER,
    placement::relocate::START,
    placement::relocate::SWAP,
    lifecycle::inventory::PLANNER,
    lifecycle::reclaim::PLANNER,
    lifecycle::cleanup::PLANNER,
    discovery::classes::PLANNER,
    discovery::publish::PUBLISH,
    discovery::publish::ANNOUNCE,
    discovery::publish::WITHDRAW,
    adoption::class::PLANNER,
    adoption::config::PLANNER,
    adoption::existing::PLANNER,
    adoption::disposal::PLANNER,
    recovery::loss::PLANNER,
    recovery::START,
    recovery::REPLACE,
    recovery::settle::PLANNER,
    moves::MOVES,
    moves::LEFTOVERS,
    moves::STRANDED,
    copies::PEERING,
    copies::SNAPSHOTS,
];
