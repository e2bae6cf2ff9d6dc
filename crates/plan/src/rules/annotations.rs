//! Annotations under our prefix that mean nothing to us.

use crate::base::names;

pub struct Unknown<'a> {
    pub key: &'a str,
    /// The setting that was probably meant.
    pub meant: Option<&'static str>,
}

pub fn unknown<'a>(keys: impl Iterator<Item = &'a str>) -> impl Iterator<Item = Unknown<'a>> {
    keys.filter_map(|key| {
        let is_ours = key
            .get(..names::PREFIX.len())?
            .eq_ignore_ascii_case(names::PREFIX);
        let is_known = names::SETTINGS.contains(&key) || names::MARKS.contains(&key);
        (is_ours && !is_known).then(|| Unknown {
            key,
            meant: nearest_setting(key),
        })
    })
}

/// The shared prefix would make every setting look near.
fn nearest_setting(key: &str) -> Option<&'static str> {
    let endings = names::SETTINGS.map(|setting| &setting[names::PREFIX.len()..]);
    let meant = names::nearest(&key[names::PREFIX.len()..], &endings)?;
    names::SETTINGS
        .into_iter()
        .find(|setting| setting.ends_with(meant))
}

impl Unknown<'_> {
    pub fn cause(&self) -> String {
        format!("annotation {} is unknown", self.key)
    }

    pub fn remedy(&self) -> String {
        match self.meant {
            Some(meant) => format!("did you mean {meant}?"),
            None => format!("remove it, or use one of {}", names::SETTINGS.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_unknown_keys_are_named_with_their_nearest_spelling() {
        let keys = [
            "holdfast.storage/keep-delete",
            "Holdfast.Storage/onLoss",
            "holdfast.storage/colour",
            names::KEEP_DELETED,
            names::REBOUND,
            "example.com/keep-delete",
            "é",
        ];
        let meant: Vec<_> = unknown(keys.into_iter()).map(|it| it.meant).collect();
        assert_eq!(
            meant,
            [Some(names::KEEP_DELETED), Some(names::ON_LOSS), None]
        );
    }
}
