//! Objects that an earlier release stored open whole. Each fixture has the least that its kind allows, then every
//! field, with every value of each choice. Never edit one: a new field or value gets a new line.

use holdfast_plan::api::transfer::VolumeMove;
use holdfast_plan::api::{NodeInventory, NodeVolume};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const UNWRITTEN_DEFAULTS: [(&str, &str); 2] = [
    (".key.publishAs", "local"),
    (".key.volumeMode", "Filesystem"),
];

fn assert_kept(stored: &Value, kept: &Value, path: &str) {
    match stored {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(name, value)| assert_kept(value, &kept[name], &format!("{path}.{name}"))),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(at, item)| assert_kept(item, &kept[at], path)),
        _ if kept.is_null()
            && UNWRITTEN_DEFAULTS
                .iter()
                .any(|(field, value)| path.ends_with(field) && stored == value) => {}
        _ => assert_eq!(stored, kept, "{path}"),
    }
}

fn opens_whole<T: Serialize + DeserializeOwned>(fixture: &str) {
    assert!(fixture.lines().count() > 1);
    for line in fixture.lines() {
        let object: T = serde_json::from_str(line).unwrap();
        assert_kept(&serde_json::from_str(line).unwrap(), &json!(object), "");
    }
}

#[test]
fn the_first_formats_objects_open_whole() {
    opens_whole::<NodeVolume>(include_str!("fixtures/v1/NodeVolume.jsonl"));
    opens_whole::<NodeInventory>(include_str!("fixtures/v1/NodeInventory.jsonl"));
    opens_whole::<VolumeMove>(include_str!("fixtures/v1/VolumeMove.jsonl"));
}
