//! The agent's registration with the kubelet.

use e2e::*;

const BINDING: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/refuse";

/// The kubelet refuses a driver whenever it cannot write the CSINode, as when it starts in a partition.
#[test]
fn a_driver_that_the_kubelet_refused_is_offered_again() {
    let c = Cluster::with_holdfast(1, json!({}));
    c.stop_agent("node-1");
    c.wait_for("csinode/node-1", "without the driver", |it| {
        items(&it["spec"]["drivers"]).is_empty()
    });
    let api = "admissionregistration.k8s.io/v1";
    let metadata = json!({"name": "refuse"});
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["csinodes"]});
    c.apply(json!([
        {"apiVersion": api, "kind": "ValidatingAdmissionPolicy", "metadata": metadata,
         "spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]}},
        {"apiVersion": api, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata,
         "spec": {"policyName": "refuse", "validationActions": ["Deny"]}},
    ]));
    let touch = json!({"metadata": {"labels": {"touched": "true"}}});
    wait_until("the policy to hold", || {
        c.api().patch("csinode/node-1?dryRun=All", &touch).is_err()
    });

    c.patch(
        "node/node-1",
        json!({"metadata": {"labels": {xtask::cluster::NO_AGENT: null}}}),
    );
    let log = || {
        c.0.logs(&format!("{NAMESPACE}:{}", name(&c.agent("node-1")?)))
    };
    wait_until("a refusal", || {
        log().is_ok_and(|log| log.contains("the kubelet refused the driver"))
    });
    assert!(!is_ready(&c.agent("node-1").unwrap()));

    c.delete(BINDING);
    c.apply(json!([claim("data").0, pod("app").claim("data").0]));
    c.wait_ready("app");
    assert_eq!(
        c.agent("node-1").unwrap()["status"]["containerStatuses"][0]["restartCount"],
        0
    );
}
