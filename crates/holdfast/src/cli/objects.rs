//! The objects in manifests, each with its place, as `check-config` reads them.

use super::manifest::Document;
use holdfast_plan::base::selector::Labels;
use serde_json::Value;

pub struct Object<'a> {
    document: &'a Document,
    /// Its JSON pointer in the document.
    pointer: String,
    pub value: &'a Value,
}

impl Object<'_> {
    pub fn is_kind(&self, kind: &str) -> bool {
        self.value["kind"]
            .as_str()
            .is_some_and(|given| given.eq_ignore_ascii_case(kind))
    }

    /// `file:line` of the value at a JSON pointer within the object.
    pub fn place(&self, within: &str) -> String {
        self.document.place(&format!("{}{within}", self.pointer))
    }

    /// A bad-input error about the value at a JSON pointer within the object.
    pub fn error(&self, within: &str, message: &str) -> anyhow::Error {
        self.document
            .error(&format!("{}{within}", self.pointer), message)
    }
}

/// Each document, or for a list each of its items.
pub fn objects(documents: &[Document]) -> Vec<Object<'_>> {
    let mut objects = Vec::new();
    for document in documents {
        let Some(items) = document.value["items"].as_array() else {
            objects.push(Object {
                document,
                pointer: String::new(),
                value: &document.value,
            });
            continue;
        };
        for (index, value) in items.iter().enumerate() {
            objects.push(Object {
                document,
                pointer: format!("/items/{index}"),
                value,
            });
        }
    }
    objects
}

/// A ConfigMap's values are text. One that was written as plain YAML means the same.
pub fn texts(data: &Value) -> Labels {
    let mut texts = Labels::new();
    for (key, value) in data.as_object().into_iter().flatten() {
        let text = match value {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        texts.insert(key.clone(), text);
    }
    texts
}
