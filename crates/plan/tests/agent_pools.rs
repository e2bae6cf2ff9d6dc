//! Offline, Replaced or served: the agent's judgement of pools on a made-up node.

use holdfast_plan::agent::pools::{Disks, ObservedPool, PoolScan};
use holdfast_plan::api::PoolState::{self, *};
use holdfast_plan::api::is_served;
use holdfast_plan::api::{PoolSpec, PoolStatus};
use std::collections::{BTreeMap, BTreeSet};

/// Each disk is mounted right at a pool's path, or lies unplugged. Beneath them all is the root disk.
#[derive(Default)]
struct Node {
    /// A mount point, and the id on its disk: empty if that is blank, `EIO` if it fails, `hung` if it does not answer.
    mounts: BTreeMap<&'static str, String>,
    paths: Vec<&'static str>,
    named: BTreeSet<String>,
    survey: PoolScan,
    set_up: usize,
}

impl Disks for Node {
    fn look(&self, path: &str) -> ObservedPool {
        let id = self.mounts.get(path).cloned();
        if id.as_deref() == Some("EIO") {
            return ObservedPool {
                error: Some("input/output error".into()),
                ..ObservedPool::default()
            };
        }
        if id.as_deref() == Some("hung") {
            return ObservedPool::unresponsive(path);
        }
        let mount_point = if id.is_some() { path } else { "/" }.into();
        let found = PoolStatus {
            path: path.into(),
            mount_point,
            id: id.unwrap_or_default(),
            ..PoolStatus::default()
        };
        ObservedPool {
            is_mount_point: found.mount_point == path,
            found,
            ..ObservedPool::default()
        }
    }

    fn is_mounted(&self, mount_point: &str) -> bool {
        mount_point == "/" || self.mounts.contains_key(mount_point)
    }

    fn search(&self, pool: &PoolStatus) -> Option<String> {
        self.mounts
            .iter()
            .find(|(_, id)| **id == pool.id)
            .map(|(point, _)| point.to_string())
    }

    fn has_searched_all(&self) -> bool {
        self.mounts.values().all(|id| id != "hung")
    }
}

impl Node {
    /// Pools `1` at /a and `2` at /b, both with volumes.
    fn new() -> Self {
        let mut node = Self {
            paths: vec!["/a", "/b"],
            ..Self::default()
        };
        node.mounts = [("/a", String::new()), ("/b", String::new())].into();
        node.named = ["1".into(), "2".into()].into();
        node.observe();
        node
    }

    fn observe(&mut self) {
        let specs: Vec<_> = self
            .paths
            .iter()
            .map(|path| PoolSpec {
                path: path.to_string(),
                ..PoolSpec::default()
            })
            .collect();
        for path in self.survey.next(&specs, &self.named, self).blank {
            self.set_up += 1;
            *self
                .mounts
                .get_mut(&*path)
                .expect("a pool was about to be made on the root disk") = self.set_up.to_string();
        }
        self.survey = self.survey.next(&specs, &self.named, self);
    }

    fn mount(&mut self, mounts: &[(&'static str, &str)]) -> Vec<(String, PoolState)> {
        self.mounts = mounts
            .iter()
            .map(|(point, id)| (*point, id.to_string()))
            .collect();
        self.observe();
        self.survey
            .listed(&self.named)
            .map(|pool| (pool.id.clone(), pool.state))
            .collect()
    }

    fn restart(&mut self) {
        self.survey = PoolScan::remembered(
            self.survey.listed(&self.named).cloned().collect(),
            Vec::new(),
        );
    }
}

fn states(expected: &[(&str, PoolState)]) -> Vec<(String, PoolState)> {
    expected
        .iter()
        .map(|(id, state)| (id.to_string(), *state))
        .collect()
}

#[test]
fn an_unmounted_or_failing_disk_is_offline() {
    let mut node = Node::new();
    assert_eq!(
        node.mount(&[("/b", "EIO")]),
        states(&[("1", Offline), ("2", Offline)])
    );
    assert_eq!(
        node.mount(&[("/a", "1"), ("/b", "2")]),
        states(&[("1", Ready), ("2", Ready)])
    );
}

#[test]
fn a_hung_disk_is_waited_for_and_no_pool_that_it_may_hold_is_given_up() {
    let mut node = Node::new();
    let unresponsive = |node: &Node| node.survey.find("1").unwrap().unresponsive;
    for paths in [vec!["/b"], vec!["/a", "/b"]] {
        node.paths = paths;
        let seen = node.mount(&[("/a", "hung"), ("/b", "2")]);
        assert!(seen.contains(&("1".into(), Offline)) && seen.contains(&("2".into(), Ready)));
        assert!(unresponsive(&node));
        node.mount(&[("/b", "2")]);
        assert!(!unresponsive(&node));
    }
    assert_eq!(
        node.mount(&[("/a", ""), ("/b", "2"), ("/elsewhere", "hung")]),
        states(&[("3", Ready), ("2", Ready), ("1", Offline)])
    );
}

#[test]
fn a_blank_disk_replaces_a_pool_until_the_old_one_returns() {
    let mut node = Node::new();
    assert_eq!(
        node.mount(&[("/a", ""), ("/b", "2")]),
        states(&[("3", Ready), ("2", Ready), ("1", Replaced)])
    );
    node.restart();
    assert_eq!(
        node.mount(&[("/b", "2")]),
        states(&[("3", Offline), ("2", Ready), ("1", Replaced)])
    );
    assert_eq!(
        node.mount(&[("/a", "1"), ("/b", "2")]),
        states(&[("1", Ready), ("2", Ready)])
    );
}

#[test]
fn a_pool_that_may_be_elsewhere_is_not_replaced() {
    assert_eq!(
        Node::new().mount(&[("/a", "2"), ("/b", "1")]),
        states(&[("2", Ready), ("1", Ready)])
    );
    assert_eq!(
        Node::new().mount(&[("/a", ""), ("/b", "2"), ("/c", "1")])[2],
        ("1".into(), Offline)
    );
    assert_eq!(
        Node::new().mount(&[("/a", ""), ("/b", "EIO")])[2],
        ("1".into(), Offline)
    );
}

#[test]
fn a_copy_of_a_pool_is_refused() {
    assert_eq!(
        Node::new().mount(&[("/a", "1"), ("/b", "1")]),
        states(&[("1", Ready), ("2", Refused)])
    );
}

#[test]
fn a_pool_that_leaves_the_settings_serves_its_volumes_under_no_name() {
    let mut node = Node::new();
    node.paths = vec!["/a"];
    assert_eq!(
        node.mount(&[("/a", "1"), ("/b", "2")]),
        states(&[("1", Ready), ("2", Ready)])
    );
    assert_eq!(node.survey.earlier[0].name, "");
    assert_eq!(
        node.mount(&[("/a", "1"), ("/b", "")]),
        states(&[("1", Ready), ("2", Offline)])
    );
    node.paths.push("/b");
    assert_eq!(
        node.mount(&[("/a", "1")]),
        states(&[("1", Ready), ("2", Offline)])
    );
}

#[test]
fn whatever_is_plugged_where_no_present_pool_is_called_replaced() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut node = Node::new();
        for _ in 0..30 {
            let was_replaced: Vec<_> = node
                .survey
                .listed(&node.named)
                .filter(|pool| pool.state == Replaced)
                .map(|pool| pool.id.clone())
                .collect();
            let mut disks = ["1", "2", "", "EIO"];
            random.shuffle(&mut disks);
            let mounts: Vec<_> = ["/a", "/b", "/c"]
                .into_iter()
                .zip(disks)
                .filter(|_| random.u8(..4) > 0)
                .collect();
            let listed = node.mount(&mounts);
            for id in ["1", "2"] {
                let entries: Vec<_> = node
                    .survey
                    .listed(&node.named)
                    .filter(|pool| pool.id == id)
                    .collect();
                let [pool] = entries[..] else {
                    panic!("seed {seed}: {entries:?}")
                };
                let place = mounts
                    .iter()
                    .find(|(_, disk)| *disk == id)
                    .map(|(point, _)| *point);
                assert_eq!(
                    is_served(pool),
                    matches!(place, Some("/a" | "/b")),
                    "seed {seed}"
                );
                if pool.state == Replaced {
                    assert_eq!(place, None, "seed {seed}");
                    assert!(
                        was_replaced.contains(&pool.id) || node.is_mounted(&pool.mount_point),
                        "seed {seed}"
                    );
                }
            }
            node.restart();
            node.observe();
            let again: Vec<_> = node
                .survey
                .listed(&node.named)
                .map(|pool| (pool.id.clone(), pool.state))
                .collect();
            assert_eq!(again, listed, "seed {seed}");
        }
    }
}
