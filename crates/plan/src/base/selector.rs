//! Selectors and tolerations, evaluated as the scheduler does.

use super::names::HOSTNAME_LABEL;
use k8s_openapi::api::core::v1::{
    NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Taint, Toleration,
    TopologySelectorTerm,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use std::collections::BTreeMap;

pub type Labels = BTreeMap<String, String>;

fn holds(value: Option<&str>, operator: &str, values: &Option<Vec<String>>) -> bool {
    let values = values.as_deref().unwrap_or_default();
    let listed = value.is_some_and(|value| values.iter().any(|other| other == value));
    let numbers = || {
        Some((
            value?.parse::<i64>().ok()?,
            values.first()?.parse::<i64>().ok()?,
        ))
    };
    match operator {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(have, bound)| have > bound),
        "Lt" => numbers().is_some_and(|(have, bound)| have < bound),
        _ => false,
    }
}

pub fn node_matches(selector: &NodeSelector, name: &str, labels: &Labels) -> bool {
    selector.node_selector_terms.iter().any(|term| {
        let by_label = term.match_expressions.as_deref().unwrap_or_default();
        let by_field = term.match_fields.as_deref().unwrap_or_default();
        // An empty term matches no node.
        !(by_label.is_empty() && by_field.is_empty())
            && by_label.iter().all(|rule| {
                holds(
                    labels.get(&rule.key).map(String::as_str),
                    &rule.operator,
                    &rule.values,
                )
            })
            && by_field.iter().all(|rule| {
                rule.key == "metadata.name" && holds(Some(name), &rule.operator, &rule.values)
            })
    })
}

pub fn labels_match(selector: &LabelSelector, labels: &Labels) -> bool {
    let mut rules = selector.match_expressions.iter().flatten();
    selector
        .match_labels
        .as_ref()
        .is_none_or(|wanted| has_labels(labels, wanted))
        && rules.all(|rule| {
            holds(
                labels.get(&rule.key).map(String::as_str),
                &rule.operator,
                &rule.values,
            )
        })
}

pub fn has_labels(labels: &Labels, wanted: &Labels) -> bool {
    wanted
        .iter()
        .all(|(key, value)| labels.get(key) == Some(value))
}

/// A class's `allowedTopologies`. No term means every node.
pub fn topology_allows(terms: &[TopologySelectorTerm], labels: &Labels) -> bool {
    terms.is_empty()
        || terms.iter().any(|term| {
            let mut rules = term.match_label_expressions.iter().flatten();
            rules.all(|rule| {
                labels
                    .get(&rule.key)
                    .is_some_and(|value| rule.values.contains(value))
            })
        })
}

/// The first taint that keeps a pod with these tolerations off a node.
pub fn untolerated<'a>(taints: &'a [Taint], tolerations: &[Toleration]) -> Option<&'a Taint> {
    let tolerates = |toleration: &Toleration, taint: &Taint| {
        let unset_or = |field: &Option<String>, value: &str| {
            field
                .as_deref()
                .is_none_or(|set| set.is_empty() || set == value)
        };
        unset_or(&toleration.effect, &taint.effect)
            && unset_or(&toleration.key, &taint.key)
            && (toleration.operator.as_deref() == Some("Exists")
                || toleration.value.as_deref().unwrap_or_default()
                    == taint.value.as_deref().unwrap_or_default())
    };
    let mut binding = taints
        .iter()
        .filter(|taint| taint.effect != "PreferNoSchedule");
    binding.find(|taint| {
        !tolerations
            .iter()
            .any(|toleration| tolerates(toleration, taint))
    })
}

/// The affinity of a volume that lives where label `key` is `value`.
pub fn pin(key: &str, value: &str) -> NodeSelector {
    let rule = NodeSelectorRequirement {
        key: key.into(),
        operator: "In".into(),
        values: Some(vec![value.into()]),
    };
    NodeSelector {
        node_selector_terms: vec![NodeSelectorTerm {
            match_expressions: Some(vec![rule]),
            match_fields: None,
        }],
    }
}

/// The one hostname, or node name, that every term of an affinity insists on.
pub fn pinned_host(selector: &NodeSelector) -> Option<&str> {
    let mut hosts = selector.node_selector_terms.iter().map(|term| {
        let by_label = term
            .match_expressions
            .iter()
            .flatten()
            .filter(|rule| rule.key == HOSTNAME_LABEL);
        let mut rules = by_label
            .chain(term.match_fields.iter().flatten())
            .filter(|rule| rule.operator == "In");
        rules.find_map(|rule| match rule.values.as_deref() {
            Some([only]) => Some(only.as_str()),
            _ => None,
        })
    });
    let first = hosts.next()??;
    hosts.all(|host| host == Some(first)).then_some(first)
}

/// Whether the affinity names its one node only by `matchFields`, which the scheduler ignores on a PV.
pub fn is_pinned_by_field(selector: &NodeSelector) -> bool {
    let mut by_label = selector.clone();
    for term in &mut by_label.node_selector_terms {
        term.match_fields = None;
    }
    pinned_host(selector).is_some() && pinned_host(&by_label).is_none()
}

/// A label selector that finds every node that the affinity can match, where it is pinned by the hostname label.
pub fn hostname_selector(selector: &NodeSelector) -> Option<String> {
    let by_label = selector
        .node_selector_terms
        .iter()
        .all(|term| term.match_fields.as_ref().is_none_or(Vec::is_empty));
    pinned_host(selector)
        .filter(|host| by_label && host.len() <= 63)
        .map(|host| format!("{HOSTNAME_LABEL}={host}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{from_value, json};

    #[test]
    fn affinity_is_judged_by_label_and_not_by_name() {
        let affinity = pin(HOSTNAME_LABEL, "host-a");
        assert!(node_matches(
            &affinity,
            "node-1",
            &[(HOSTNAME_LABEL.into(), "host-a".into())].into()
        ));
        assert!(!node_matches(&affinity, "host-a", &Labels::new()));
        assert_eq!(pinned_host(&affinity), Some("host-a"));
    }

    #[test]
    fn a_widened_affinity_is_not_pinned() {
        let mut affinity = pin(HOSTNAME_LABEL, "host-a");
        affinity
            .node_selector_terms
            .extend(pin("zone", "z").node_selector_terms);
        assert_eq!(pinned_host(&affinity), None);
        assert_eq!(pinned_host(&NodeSelector::default()), None);
    }

    #[test]
    fn a_taint_needs_its_own_toleration() {
        let taints: Vec<Taint> =
            from_value(json!([{"key": "db", "value": "1", "effect": "NoSchedule"}])).unwrap();
        let kept_off =
            |list| untolerated(&taints, &from_value::<Vec<Toleration>>(list).unwrap()).is_some();
        assert!(kept_off(
            json!([{"key": "db", "value": "2"}, {"operator": "Exists", "effect": "NoExecute"}])
        ));
        assert!(!kept_off(json!([{"key": "db", "value": "1"}])));
        assert!(!kept_off(json!([{"operator": "Exists"}])));
    }
}
