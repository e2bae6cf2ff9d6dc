//! Holdfast itself on a cluster.

use crate::cluster::{Cluster, must};
use serde_json::Value;
use xtask::objects::text;
use xtask::process::{Outcome, Run};
use xtask::wait;

impl Cluster {
    /// Starts `node-1` and so on, and installs Holdfast with these chart values.
    #[track_caller]
    pub fn with_holdfast(nodes: usize, values: Value) -> Self {
        let cluster = Self::start(nodes);
        cluster.install(values);
        cluster
    }

    /// Installs or upgrades, and waits until all its pods are Ready. Earlier values are not kept.
    #[track_caller]
    pub fn install(&self, values: Value) {
        must(self.0.install(values));
    }

    /// The same for the first release, with its own image and chart. A later `install` upgrades from it.
    #[track_caller]
    pub fn install_first_release(&self, values: Value) {
        must(self.0.install_first_release(values));
    }

    /// Runs Helm alone: for bad values, or an installation that will not turn Ready.
    #[track_caller]
    pub fn try_install(&self, values: Value) -> Outcome {
        let mut helm = must(self.helm_install(values));
        must(helm.outcome())
    }

    /// Uninstalls, and waits until its pods are gone.
    #[track_caller]
    pub fn uninstall(&self) {
        must(self.0.uninstall());
    }

    /// Runs `kubectl-holdfast`. The words are split at spaces. For others, for input or to spawn it, use `c.cli()`.
    #[track_caller]
    pub fn holdfast(&self, words: &str) -> Outcome {
        must(self.cli().args(words.split_whitespace()).outcome())
    }

    /// The same with the first release's `kubectl-holdfast`.
    #[track_caller]
    pub fn old_holdfast(&self, words: &str) -> Outcome {
        let mut plugin = must(self.first_release_cli());
        must(plugin.args(words.split_whitespace()).outcome())
    }

    /// Waits until the claim is Bound, and returns the NodeVolume behind it.
    #[track_caller]
    pub fn volume_of(&self, claim: &str) -> Value {
        let pv = self.wait_bound(claim);
        let id = pv["spec"]["csi"]["volumeHandle"].as_str();
        let id = id.unwrap_or(text(
            &pv["metadata"]["annotations"][holdfast_plan::base::names::VOLUME],
        ));
        self.get(&format!("nodevolume/{id}"))
    }

    /// Sends SIGKILL to a node's agent. The kubelet starts it again within seconds.
    #[track_caller]
    pub fn kill_agent(&self, node: &str) {
        must(self.kill(|| self.agent(node)));
    }

    /// Sends SIGKILL to the leading controller. The kubelet starts it again within seconds.
    #[track_caller]
    pub fn kill_controller(&self) {
        must(self.kill(|| self.leader()));
    }

    /// Takes the agent off a node until `start_agent`.
    #[track_caller]
    pub fn stop_agent(&self, node: &str) {
        must(self.set_agent(node, false));
    }

    #[track_caller]
    pub fn start_agent(&self, node: &str) {
        must(self.set_agent(node, true));
    }

    /// Scales the controller to none until `start_controller`.
    #[track_caller]
    pub fn stop_controller(&self) {
        must(self.set_controllers(0));
    }

    #[track_caller]
    pub fn start_controller(&self) {
        must(self.set_controllers(2));
    }

    /// A page for [`crate::metric`].
    #[track_caller]
    pub fn agent_metrics(&self, node: &str) -> String {
        must(wait::until("the agent's metrics", || {
            self.fetch(&self.agent(node)?, "/metrics")
        }))
    }

    /// The leader's page for [`crate::metric`].
    #[track_caller]
    pub fn controller_metrics(&self) -> String {
        must(wait::until("the controller's metrics", || {
            self.fetch(&self.leader()?, "/metrics")
        }))
    }
}
