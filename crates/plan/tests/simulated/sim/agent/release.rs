//! Which fields an agent of each release can read and write.

use crate::sim::api::Object;
use crate::sim::disk::Record;
use holdfast_plan::api::{CopyRecord, Feature};
use holdfast_plan::base::object::Kind;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use std::sync::LazyLock;

/// The fields of format 1. `true` takes any value, and a list is a closed enum.
static FORMAT_1: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("format_1.json")).unwrap());

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Release {
    /// It knows only format 1. It rewrites a record's description from what it knows of the spec, and neither
    /// reads nor changes a record's later fields.
    First,
    #[default]
    Present,
}

impl Release {
    pub fn features(self) -> Vec<String> {
        match self {
            Self::First => Vec::new(),
            Self::Present => Feature::of_this_release(),
        }
    }

    /// What this release can read of a copy's history.
    pub fn read_copy(self, id: &str, record: &Record) -> Option<CopyRecord> {
        (self == Self::Present).then(|| record.copy(id))
    }

    /// Nothing if the object has an enum value that the release does not know.
    pub fn read<T: DeserializeOwned>(self, kind: Kind, object: &Object) -> Option<T> {
        match self {
            Self::Present => Some(serde_json::from_str(object.json()).unwrap()),
            Self::First => {
                let known = keep_known(object, &FORMAT_1[kind.as_str()])?;
                Some(serde_json::from_str(&known.to_string()).unwrap())
            }
        }
    }

    pub fn write_status(self, kind: Kind, status: &impl Serialize) -> Value {
        let status = json!(status);
        match self {
            Self::Present => status,
            Self::First => keep_known(&status, &FORMAT_1[kind.as_str()]["status"])
                .expect("the first release reports only values that it knows"),
        }
    }
}

fn keep_known(value: &Value, shape: &Value) -> Option<Value> {
    match (value, shape) {
        (Value::Array(items), Value::Object(_)) => {
            items.iter().map(|item| keep_known(item, shape)).collect()
        }
        (Value::Object(fields), Value::Object(shapes)) => {
            let mut known = Map::new();
            for (field, value) in fields {
                if let Some(shape) = shapes.get(field) {
                    known.insert(field.clone(), keep_known(value, shape)?);
                }
            }
            Some(known.into())
        }
        (_, Value::Array(variants)) => variants.contains(value).then(|| value.clone()),
        _ => Some(value.clone()),
    }
}

#[test]
fn format_1_has_every_field_that_the_first_release_wrote() {
    let volumes = include_str!("../../../fixtures/v1/NodeVolume.jsonl");
    let inventories = include_str!("../../../fixtures/v1/NodeInventory.jsonl");
    for line in volumes.lines().chain(inventories.lines()) {
        let object: Value = serde_json::from_str(line).unwrap();
        let shape = &FORMAT_1[object["kind"].as_str().unwrap()];
        assert_eq!(keep_known(&object, shape), Some(object));
    }
}
