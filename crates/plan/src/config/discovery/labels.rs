//! Kubernetes' rules for labels and names.

use super::fields::{Field, Parsed};
use crate::base::selector::Labels;

pub fn read(field: &Field) -> Parsed<Labels> {
    let mut labels = Labels::new();
    for (key, field) in field.entries()? {
        let value = field.text()?.unwrap_or_default();
        if !value.is_empty() && !is_label_word(&value) {
            return Err(field.remark(format!(
                "{value:?} is not a label's value; use at most 63 letters, digits, -, _ and ."
            )));
        }
        labels.insert(label_key(key, &field)?, value);
    }
    Ok(labels)
}

pub fn label_key(key: &str, field: &Field) -> Parsed<String> {
    let valid = match key.split_once('/') {
        Some((domain, name)) => is_dns_name(domain) && is_label_word(name),
        None => is_label_word(key),
    };
    if !valid {
        return Err(field.remark(format!(
            "{key:?} is not a label's key, such as example.com/tier"
        )));
    }
    Ok(key.into())
}

fn is_label_word(word: &str) -> bool {
    word.len() <= 63 && is_word(word, |character| character.is_ascii_alphanumeric(), "-_.")
}

pub fn is_dns_name(name: &str) -> bool {
    let plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    name.len() <= 253 && name.split('.').all(|part| is_word(part, plain, "-"))
}

fn is_word(word: &str, plain: fn(char) -> bool, inner: &str) -> bool {
    word.starts_with(plain)
        && word.ends_with(plain)
        && word.chars().all(|one| plain(one) || inner.contains(one))
}
