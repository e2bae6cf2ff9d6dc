//! The chart's `discovery`.

use super::labels::is_dns_name;
use super::{Reading, Remark};
use crate::base::names;
use crate::base::object::Key;
use crate::base::refusal::Refusal;
use crate::config::discovery;
use crate::refusal;
use serde::Deserialize;
use serde_json::Value;

const EXISTING: &str = "existingConfigMap";

/// The chart's `discovery` values.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct DiscoverySettings {
    pub own: Reading,
    pub existing_config_map: Option<Key>,
}

impl DiscoverySettings {
    pub fn read(mut values: Value) -> Result<Self, Remark> {
        let named = values
            .as_object_mut()
            .and_then(|values| values.remove(EXISTING))
            .unwrap_or_default();
        let existing_config_map = match named.as_str().and_then(|named| named.split_once('/')) {
            Some((namespace, name)) if is_dns_name(namespace) && is_dns_name(name) => {
                Some(Key::new(namespace, name))
            }
            _ if named.is_null() || named == "" => None,
            _ => {
                return Err(Remark {
                    place: vec![EXISTING.into()],
                    message: format!("{named} must be namespace/name"),
                });
            }
        };
        let own = discovery::from_values(&values).map_err(|mut remark| {
            if let [key] = &remark.place[..]
                && names::nearest(key, &[EXISTING]).is_some()
            {
                remark.message = format!("unknown key {key:?}; did you mean {EXISTING}?");
            }
            remark
        })?;
        Ok(Self {
            own,
            existing_config_map,
        })
    }
}

impl TryFrom<Value> for DiscoverySettings {
    type Error = Refusal;

    fn try_from(values: Value) -> Result<Self, Refusal> {
        Self::read(values).map_err(|remark| refusal!("discovery: {remark}"))
    }
}
