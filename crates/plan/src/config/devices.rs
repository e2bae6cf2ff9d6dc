//! A pool's `devices`: which selectors are sound, and what they match. One that is not sound matches nothing.

use crate::api::devices::DeviceSelector;
use crate::base::names::hint;
use crate::base::quantity;
use crate::base::refusal::Refusal;
use crate::refusal;
use glob::Pattern;
use serde::Deserialize;
use serde_json::{Map, Value};

/// A selector as the values have it.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct DeviceSetting {
    #[serde(flatten)]
    pub selector: DeviceSelector,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

impl DeviceSetting {
    pub fn check(&self) -> Result<(), Refusal> {
        const KNOWN: [&str; 7] = [
            "paths",
            "minSize",
            "maxSize",
            "model",
            "rotational",
            "assumeBlank",
            "confirm",
        ];
        // A misspelt condition would widen the selection.
        match self.unknown.keys().next() {
            Some(key) => Err(refusal!("{key:?} is unknown{}", hint(key, &KNOWN))),
            None => self.selector.check(),
        }
    }
}

pub fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

impl DeviceSelector {
    pub fn check(&self) -> Result<(), Refusal> {
        if self.paths.is_empty() {
            return Err("paths is empty, so no device would be selected; list a pattern".into());
        }
        for path in &self.paths {
            split(path)?;
        }
        let (least, most) = self.sizes()?;
        if least > most {
            return Err("minSize is above maxSize, so no device would be selected".into());
        }
        let model = self.model.as_deref();
        model.map(pattern).transpose()?;
        if self.assume_blank && model.is_none_or(has_wildcard) {
            return Err("assumeBlank needs a model that is written in full".into());
        }
        Ok(())
    }

    /// The folders in which its paths lie.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        let sound = self.paths.iter().filter_map(|path| split(path).ok());
        sound.map(|(folder, _)| folder)
    }

    /// Those of its paths that match a device or a link.
    pub fn patterns_for<'a>(&'a self, link: &'a str) -> impl Iterator<Item = &'a String> {
        self.paths.iter().filter(move |path| {
            let parts = split(path).ok().zip(link.rsplit_once('/'));
            parts.is_some_and(|((folder, names), (place, name))| {
                folder == place && names.matches(name)
            })
        })
    }

    /// Whether a device meets the conditions other than its path.
    pub fn admits(&self, bytes: u64, model: &str, rotational: bool) -> bool {
        let fits = |(least, most)| (least..=most).contains(&bytes);
        let is_model = |wanted: &str| pattern(wanted).is_ok_and(|it| it.matches(model));
        self.check().is_ok()
            && self.sizes().is_ok_and(fits)
            && self.model.as_deref().is_none_or(is_model)
            && self.rotational.is_none_or(|wanted| wanted == rotational)
    }

    fn sizes(&self) -> Result<(u64, u64), Refusal> {
        let bytes = |text: &Option<String>| {
            let parsed = text.as_deref().map(quantity::parse).transpose();
            parsed.map_err(|error| refusal!("{error}"))
        };
        let least = bytes(&self.min_size)?.unwrap_or(0);
        let most = bytes(&self.max_size)?.unwrap_or(u64::MAX);
        Ok((least, most))
    }
}

/// A path's folder, and the pattern for the names in it.
fn split(path: &str) -> Result<(&str, Pattern), Refusal> {
    let is_plain = |part: &str| !["", ".", ".."].contains(&part);
    let is_sound = path.starts_with('/') && path.split('/').skip(1).all(is_plain);
    match path.rsplit_once('/') {
        Some((folder, name)) if is_sound && !folder.is_empty() && !has_wildcard(folder) => {
            Ok((folder, pattern(name)?))
        }
        _ => Err(refusal!(
            "{path:?} must be an absolute path in a folder, without .. and with wildcards in its last part only"
        )),
    }
}

fn pattern(text: &str) -> Result<Pattern, Refusal> {
    let parsed = Pattern::new(text).ok().filter(|_| !text.trim().is_empty());
    parsed.ok_or_else(|| refusal!("{text:?} is not a pattern; write text with *, ? or [a-z] in it"))
}
