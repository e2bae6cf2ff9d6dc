//! A cluster's objects, pods and nodes.

use anyhow::{Context, Result};
use serde_json::Value;
use std::time::{Duration, Instant};
use xtask::api::Api;
use xtask::lab::Options;
use xtask::objects::text;
use xtask::process::{Outcome, Run};
use xtask::wait;

/// Panics at the scenario's line, with the error's whole chain.
#[track_caller]
pub(crate) fn must<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}

/// Waits until `test` is true. `what` completes "waited 180 s for ...".
#[track_caller]
pub fn wait_until(what: &str, mut test: impl FnMut() -> bool) {
    must(wait::until(what, || {
        test().then_some(()).context("it did not happen")
    }));
}

/// Checks for some seconds that `test` stays true: the way to show that something does not happen.
#[track_caller]
pub fn stays(seconds: u64, what: &str, mut test: impl FnMut() -> bool) {
    let start = Instant::now();
    while start.elapsed().as_secs() < seconds {
        assert!(
            test(),
            "after {:.1?} it is no longer so that {what}",
            start.elapsed()
        );
        std::thread::sleep(Duration::from_millis(500));
    }
}

/// Taken down when dropped. It derefs to [`xtask::cluster::Cluster`], whose calls return errors instead of panicking.
pub struct Cluster(pub xtask::cluster::Cluster);

impl std::ops::Deref for Cluster {
    type Target = xtask::cluster::Cluster;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        self.announce_report();
        if std::env::var_os("HOLDFAST_KEEP").is_some() && self.0.lab.keep().is_ok() {
            eprintln!(
                "It is still running. To end it: cargo xtask lab --name {} down",
                self.lab.name
            );
        }
    }
}

impl Cluster {
    /// Starts `node-1` and so on, without Holdfast, so that disks can be plugged in before `install`.
    #[track_caller]
    pub fn start(nodes: usize) -> Self {
        Self::start_with(&Options::nodes(nodes))
    }

    #[track_caller]
    pub fn start_with(options: &Options) -> Self {
        let thread = std::thread::current();
        let test = thread.name().unwrap_or("test");
        let label = test.rsplit("::").next().unwrap_or(test);
        Self(must(xtask::cluster::Cluster::up(label, options)))
    }

    /// The client whose calls return errors: for a request that should be refused.
    #[track_caller]
    pub fn api(&self) -> &Api {
        must(self.0.api())
    }

    /// Creates or updates a builder's object, a JSON object or array, or a YAML string's objects. Returns the last.
    #[track_caller]
    pub fn apply(&self, objects: impl Into<Value>) -> Value {
        must(self.api().apply(objects))
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Value {
        must(self.api().get(target))
    }

    #[track_caller]
    pub fn find(&self, target: &str) -> Option<Value> {
        must(self.api().find(target))
    }

    #[track_caller]
    pub fn list(&self, target: &str) -> Vec<Value> {
        must(self.api().list(target))
    }

    /// A merge patch, or a JSON patch if it is an array. `kind/name/status` patches the status.
    #[track_caller]
    pub fn patch(&self, target: &str, patch: Value) -> Value {
        must(self.api().patch(target, &patch))
    }

    /// Asks for the deletion, and does not wait.
    #[track_caller]
    pub fn delete(&self, target: &str) {
        must(self.api().delete(target));
    }

    /// Deletes a pod without waiting for its kubelet.
    #[track_caller]
    pub fn force_delete(&self, target: &str) {
        must(
            self.api()
                .delete_with(target, &serde_json::json!({"gracePeriodSeconds": 0})),
        );
    }

    /// Deletes, and waits until the object is gone or a new one has its name.
    #[track_caller]
    pub fn remove(&self, target: &str) {
        must(self.0.remove(target));
    }

    /// Waits until the object exists and passes the test, and returns it. `what` completes "waited for X to be ...".
    #[track_caller]
    pub fn wait_for(&self, target: &str, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        must(self.0.wait_for(target, what, test))
    }

    #[track_caller]
    pub fn wait_gone(&self, target: &str) {
        wait_until(&format!("{target} to go"), || {
            matches!(self.api().find(target), Ok(None))
        });
    }

    /// Waits until a list, such as `nodevolumes`, is empty.
    #[track_caller]
    pub fn wait_none(&self, target: &str) {
        must(self.0.wait_none(target));
    }

    /// Waits until the pod is Ready, and returns it.
    #[track_caller]
    pub fn wait_ready(&self, pod: &str) -> Value {
        must(self.0.wait_ready(pod))
    }

    /// Waits until the pod is Ready, and returns its node.
    #[track_caller]
    pub fn node_of(&self, pod: &str) -> String {
        text(&self.wait_ready(pod)["spec"]["nodeName"]).into()
    }

    /// Waits until the claim is Bound, and returns its PV.
    #[track_caller]
    pub fn wait_bound(&self, claim: &str) -> Value {
        must(self.0.wait_bound(claim))
    }

    /// Waits for an Event about an object of this name whose `Reason: message` has all the texts, and returns that.
    #[track_caller]
    pub fn wait_event(&self, about: &str, texts: &[&str]) -> String {
        must(self.0.wait_event(about, texts))
    }

    /// The output of a shell script in a pod. It must succeed.
    #[track_caller]
    pub fn exec(&self, pod: &str, script: &str) -> String {
        self.try_exec(pod, script).ok()
    }

    #[track_caller]
    pub fn try_exec(&self, pod: &str, script: &str) -> Outcome {
        let mut kubectl = must(self.0.exec(pod, script));
        must(kubectl.outcome())
    }

    /// Runs the script until it succeeds. After a reboot a pod still says Ready, so this is the way to wait for it.
    #[track_caller]
    pub fn wait_exec(&self, pod: &str, script: &str) -> String {
        must(wait::until(
            &format!("a command to succeed in {pod}"),
            || self.0.exec(pod, script)?.read(),
        ))
    }

    #[track_caller]
    pub fn logs(&self, pod: &str) -> String {
        must(self.0.logs(pod))
    }

    /// The output of a shell script on a node. It must succeed.
    #[track_caller]
    pub fn on(&self, node: &str, script: &str) -> String {
        self.try_on(node, script).ok()
    }

    #[track_caller]
    pub fn try_on(&self, node: &str, script: &str) -> Outcome {
        let mut shell = must(self.lab.on(node, "sh"));
        must(shell.args(["-ec", script]).outcome())
    }

    /// Plugs in an `ext4`, `xfs`, `btrfs` or `raw` disk at `/mnt/NAME`, and returns its device.
    #[track_caller]
    pub fn disk(&self, node: &str, name: &str, size: &str, kind: &str) -> String {
        must(self.lab.disk(node, name, size, kind))
    }

    /// The words are split at spaces. For others, use `c.lab.kubectl()`.
    #[track_caller]
    pub fn kubectl(&self, words: &str) -> Outcome {
        let mut kubectl = must(self.lab.kubectl());
        must(kubectl.args(words.split_whitespace()).outcome())
    }

    #[track_caller]
    pub fn kubelet_metrics(&self, node: &str) -> String {
        must(self.api().text(&format!("node/{node}/proxy/metrics")))
    }
}
