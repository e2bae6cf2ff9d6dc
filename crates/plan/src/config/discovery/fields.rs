//! Reading loosely typed values, with a place for each remark.

use crate::base::names::nearest;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt;

/// An error or a notice about one value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    /// The keys that lead to it.
    pub place: Vec<String>,
    pub message: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.place.as_slice() {
            [] => write!(out, "{}", self.message),
            place => write!(out, "{}: {}", place.join("."), self.message),
        }
    }
}

pub type Parsed<T> = Result<T, Remark>;

/// A value and its place. An absent one is null.
#[derive(Clone)]
pub struct Field<'a> {
    pub value: &'a Value,
    place: Vec<String>,
}

pub struct Fields<'a> {
    parent: Field<'a>,
    given: BTreeMap<&'static str, Field<'a>>,
}

impl<'a> Fields<'a> {
    pub fn get(&self, key: &str) -> Field<'a> {
        self.given
            .get(key)
            .cloned()
            .unwrap_or_else(|| self.parent.child(key, &Value::Null))
    }
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self {
            value,
            place: Vec::new(),
        }
    }

    fn child(&self, key: &str, value: &'a Value) -> Self {
        Self {
            value,
            place: self.place.iter().cloned().chain([key.into()]).collect(),
        }
    }

    pub fn remark(&self, message: impl Into<String>) -> Remark {
        Remark {
            place: self.place.clone(),
            message: message.into(),
        }
    }

    pub fn is_absent(&self) -> bool {
        self.value
            .as_str()
            .map_or(self.value.is_null(), |text| text.trim().is_empty())
    }

    pub fn entries(&self) -> Parsed<Vec<(&'a str, Self)>> {
        match self.value {
            Value::Object(map) => Ok(map
                .iter()
                .map(|(key, value)| (key.as_str(), self.child(key, value)))
                .collect()),
            _ if self.is_absent() => Ok(Vec::new()),
            _ => Err(self.remark(
                "must be a map of `key: value` lines; check the indentation and the colons",
            )),
        }
    }

    pub fn items(&self) -> Parsed<Vec<Self>> {
        match self.value {
            Value::Array(items) => Ok(items
                .iter()
                .enumerate()
                .map(|(at, it)| self.child(&at.to_string(), it))
                .collect()),
            _ if self.is_absent() => Ok(Vec::new()),
            _ => Err(self.remark("must be a list, such as [a, b]")),
        }
    }

    /// A map whose keys are among `known`, in any letter case.
    pub fn fields(&self, known: &[&'static str]) -> Parsed<Fields<'a>> {
        let mut given = BTreeMap::new();
        for (key, field) in self.entries()? {
            let name =
                spelling(key, known).ok_or_else(|| field.remark(unknown("key", key, known)))?;
            if given.insert(name, field.clone()).is_some() {
                return Err(field.remark(format!("{name} is given twice; keep one")));
            }
        }
        Ok(Fields {
            parent: self.clone(),
            given,
        })
    }

    pub fn text(&self) -> Parsed<Option<String>> {
        match self.value {
            _ if self.is_absent() => Ok(None),
            Value::String(text) => Ok(Some(text.trim().into())),
            Value::Array(_) | Value::Object(_) => {
                Err(self.remark("must be one value, not a list or a map"))
            }
            scalar => Ok(Some(scalar.to_string())),
        }
    }

    pub fn texts(&self) -> Parsed<Vec<String>> {
        self.items()?
            .iter()
            .map(|item| item.text().map(Option::unwrap_or_default))
            .collect()
    }

    /// The booleans of YAML 1.1, quoted or not.
    pub fn flag(&self) -> Parsed<bool> {
        match self.text()?.unwrap_or_default().to_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Ok(true),
            "false" | "no" | "n" | "off" | "" => Ok(false),
            other => Err(self.remark(format!("{other:?} is not a boolean; write true or false"))),
        }
    }

    /// One of `known`, in any letter case.
    pub fn choice(&self, known: &[&'static str]) -> Parsed<Option<&'static str>> {
        let choose = |text: String| {
            spelling(&text, known).ok_or_else(|| self.remark(unknown("value", &text, known)))
        };
        self.text()?.map(choose).transpose()
    }
}

pub fn spelling(word: &str, known: &[&'static str]) -> Option<&'static str> {
    known
        .iter()
        .copied()
        .find(|name| name.eq_ignore_ascii_case(word.trim()))
}

fn unknown(what: &str, word: &str, known: &[&str]) -> String {
    match nearest(word, known) {
        Some(meant) => format!("unknown {what} {word:?}; did you mean {meant}?"),
        None => format!(
            "unknown {what} {word:?}; the choices are {}",
            known.join(", ")
        ),
    }
}
