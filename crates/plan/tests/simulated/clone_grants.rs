//! Clones in another namespace than their source.

use crate::sim::*;
use holdfast_plan::base::names;
use holdfast_plan::engine::Step;
use holdfast_plan::rules::clone_grant;

const REFUSAL: &str = "no claim production/app allows";

fn source() -> Key {
    Key::new("production", "app")
}

/// The source has no pod, as the simulator runs pods in one namespace only.
fn bound_source(sim: &mut Sim) {
    sim.set_class(json!({"volumeBindingMode": "Immediate"}));
    sim.add_nodes(&[&[10]]);
    let elsewhere = json!({"metadata": {"namespace": "production"}});
    sim.create(Kind::Claim, with(claim("app", "1Gi"), elsewhere));
    sim.run_until("the source", |sim| {
        sim.api.get(Kind::Claim, &source()).unwrap()["status"]["phase"] == "Bound"
    });
}

fn ask_for_clone(sim: &mut Sim, name: &str) {
    let reference = clone_grant::reference(&source(), "default");
    sim.create(
        Kind::Claim,
        with(
            claim(name, "1Gi"),
            json!({"spec": {"dataSourceRef": reference}}),
        ),
    );
}

fn grant(sim: &mut Sim, name: &str) {
    let granted = sim.command(|world| {
        let clone = world.claims.get(&local(name)).unwrap();
        Ok::<Step, String>(clone_grant::grant(world.claims.get(&source()).unwrap(), clone).into())
    });
    granted.unwrap();
}

fn has_grants(sim: &Sim) -> bool {
    let source = sim.api.get(Kind::Claim, &source()).unwrap();
    !source["metadata"]["annotations"][names::CLONE_TO].is_null()
}

#[test]
fn only_the_claim_that_has_the_grant_is_filled_and_then_the_grant_goes() {
    under_all_faults(json!({}), |sim| {
        bound_source(sim);
        let id = name(sim.api.iter(Kind::NodeVolume).next().unwrap()).to_string();
        ask_for_clone(sim, "staging");
        ask_for_clone(sim, "unasked");
        grant(sim, "staging");
        sim.run_until("the clone", |sim| {
            !sim.pv_of("staging").is_null() && !has_grants(sim)
        });
        let was_filled = sim.api.log.iter().any(|change| {
            let spec = &change.object["spec"];
            spec["claim"]["name"] == "staging" && spec["transfer"]["receive"]["source"] == id
        });
        assert!(was_filled);
        sim.run_until("the refusal", |sim| sim.said("ProvisioningFailed", REFUSAL));
        assert_eq!(sim.count(Kind::NodeVolume), 2);
    });
}

#[test]
fn a_grant_is_not_for_a_later_claim_of_the_same_name() {
    let sim = &mut Sim::new(&json!({}), Faults::None);
    bound_source(sim);
    sim.controller_down = true;
    ask_for_clone(sim, "staging");
    grant(sim, "staging");
    sim.api.delete(Kind::Claim, &local("staging"), None);
    sim.run_until("the deletion", |sim| {
        sim.get(Kind::Claim, "staging").is_null()
    });
    ask_for_clone(sim, "staging");
    sim.controller_down = false;
    sim.run(10);
    assert!(sim.said("ProvisioningFailed", REFUSAL));
    assert!(!has_grants(sim));
    assert_eq!(sim.count(Kind::NodeVolume), 1);
}
