//! Whether disruption budgets let pods be evicted.

use crate::base::selector::labels_match;
use crate::model::{Budget, Pod, View, World};

fn covers(budget: &Budget, pod: &Pod) -> bool {
    let is_running = pod.node.is_some() && !pod.meta.deleting;
    is_running
        && budget
            .selector
            .as_ref()
            .is_some_and(|selector| labels_match(selector, &pod.meta.labels.to_map()))
}

/// The budgets that an eviction of these pods, all of one namespace, draws on.
pub fn budgets<'a>(world: &'a World, pods: &'a [&Pod]) -> impl Iterator<Item = &'a Budget> {
    let all = pods
        .first()
        .into_iter()
        .flat_map(|pod| world.budgets.in_namespace(&pod.key().namespace));
    all.filter(|budget| pods.iter().any(|pod| covers(budget, pod)))
}

pub fn budget_refusal(world: &World, pods: &[&Pod]) -> Option<String> {
    if let Some(pod) = pods.iter().find(|pod| budgets(world, &[pod]).count() > 1) {
        return Some(format!(
            "pod {} has several disruption budgets, so it cannot be evicted; leave it one",
            pod.name()
        ));
    }
    budgets(world, pods).find_map(|budget| {
        let needed = pods
            .iter()
            .filter(|pod| covers(budget, pod) && (pod.ready || !budget.lets_unready_go))
            .count();
        let name = budget.name();
        let allowed = budget.allowed;
        (needed > allowed).then(|| {
            format!(
                "waiting for disruption budget {name}: it allows {allowed} of {needed} evictions"
            )
        })
    })
}
