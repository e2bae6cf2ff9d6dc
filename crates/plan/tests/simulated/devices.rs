//! The controller's part in pools that are made from devices.

use crate::sim::*;
use holdfast_plan::api::devices::{DeviceEntry, DeviceState, MOUNT_FOLDER};

fn mounted_at(path: &str) -> DeviceEntry {
    DeviceEntry {
        state: DeviceState::Pool,
        pool: Some("default".into()),
        path: Some(path.into()),
        ..DeviceEntry::default()
    }
}

#[test]
fn a_mounted_device_becomes_a_pool_and_no_other_path_does() {
    let pool = json!({"reserve": "1Gi", "devices": {"paths": ["/mnt/blank/*"]}});
    under_all_faults(json!({"pools": [pool]}), |sim| {
        let path = format!("{MOUNT_FOLDER}/default-0");
        let node = sim.add_node(&[10]);
        let outside = format!("{MOUNT_FOLDER}/..");
        sim.machine(&node).storage.devices = [&path, "/etc", &outside].map(mounted_at).into();
        sim.run(20);
        let request = json!({"spec": {"deviceSurveys": {"1-1": {}}}});
        sim.patch_global(Kind::NodeInventory, &node, request);
        sim.start_app("db", "1Gi");
        sim.run(60);

        assert_eq!(sim.ready_on("db"), node);
        let spec = &sim.get(Kind::NodeInventory, &node)["spec"];
        let [pool] = &spec["pools"].as_array().unwrap()[..] else {
            panic!("{spec}")
        };
        assert!(pool["path"] == path && pool["requireMount"] == true && pool["reserve"] == "1Gi");
        assert!(spec["deviceSurveys"]["1-1"].is_object());
    });
}
