//! The claims and snapshots that a drain takes off a node or a disk: plans, orders and follows their moves.

use super::follow::follow;
use super::{Aside, Flags, Narrowing, order, snapshots};
use crate::cli::Exit;
use crate::cluster::Cluster;
use holdfast_plan::api::transfer::{MovePhase, VolumeMoveSpec};
use holdfast_plan::base::object::Key;
use holdfast_plan::engine::Engine;
use holdfast_plan::model::View;
use holdfast_plan::planners::copies::evacuation::{self, Departure, Wishes};
use holdfast_plan::planners::moves::{MovePlan, drain};
use std::time::Instant;

pub struct Cargo {
    /// A drain that is run again joins the moves that it began before.
    running: Vec<Key>,
    plans: Vec<MovePlan>,
    pub departures: Vec<Departure>,
    /// Why each of the others stays.
    left: Vec<String>,
}

impl Cargo {
    /// `pools` has the ids of the pools to empty, or none for the whole node.
    pub(super) fn plan(
        engine: &mut Engine,
        node: &str,
        pools: &[String],
        narrowing: &Narrowing,
        flags: &Flags,
    ) -> anyhow::Result<Self> {
        let mut running = Vec::new();
        let mut unmoved = Vec::new();
        let claims = drain::claims_in(&engine.world, node, pools);
        for claim in claims.into_iter().filter(|claim| narrowing.allows(claim)) {
            match engine.world.move_holding(&claim) {
                Some(order) => running.push(order.key().clone()),
                None => unmoved.push(claim),
            }
        }
        running.sort();
        running.dedup();
        let now = jiff::Timestamp::now();
        let template = VolumeMoveSpec {
            from_pools: pools.into(),
            ..flags.spec("")?
        };
        let (plans, mut left) = drain::plan(engine, &unmoved, &template, now);
        let wishes = Wishes {
            namespace: narrowing.namespace.clone(),
            from_pools: pools.into(),
            to: flags.to.clone(),
            pool: flags.pool.clone(),
            bytes_per_second: flags.bandwidth,
        };
        // A selector speaks of claims, and a snapshot outlives its claim.
        let (departures, stuck) = match narrowing.labelled {
            Some(_) => Default::default(),
            None => evacuation::plan(engine, node, &wishes, now),
        };
        left.extend(stuck);
        Ok(Self {
            running,
            plans,
            departures,
            left,
        })
    }

    pub(super) fn show(&self, flags: &Flags, aside: Option<Aside>) -> anyhow::Result<()> {
        flags.show_beside(&self.plans, &self.departures, &self.left, aside)
    }

    pub fn count(&self) -> usize {
        self.plans.len() + self.departures.len()
    }

    /// Fine if the plan leaves nothing behind.
    pub fn outlook(&self) -> Exit {
        if self.left.is_empty() {
            Exit::Fine
        } else {
            Exit::Failed
        }
    }

    pub(super) async fn send(
        self,
        cluster: &Cluster,
        flags: &Flags,
        deadline: Option<Instant>,
    ) -> anyhow::Result<Exit> {
        let mut outcomes = vec![self.outlook()];
        let mut moves = self.running;
        for plan in &self.plans {
            moves.push(order(cluster, plan, flags.spec(&plan.claim)?).await?);
        }
        let ordered = snapshots::order(cluster, &self.departures).await;
        if ordered.len() < self.departures.len() {
            outcomes.push(Exit::Failed);
        }
        outcomes.push(follow(cluster, &moves, MovePhase::Succeeded, flags).await?);
        if !flags.no_wait {
            outcomes.push(snapshots::follow(cluster, &ordered, deadline).await?);
        }
        let failure = outcomes.into_iter().find(|exit| *exit != Exit::Fine);
        Ok(failure.unwrap_or(Exit::Fine))
    }
}
