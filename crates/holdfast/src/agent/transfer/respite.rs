//! Keeps the pauses of one pod apart, even when they are for different volumes.

use super::meeting::NoInstant;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// By a pod's UID, or a frozen image's id.
#[derive(Default)]
pub struct Respites(Mutex<HashMap<String, Respite>>);

struct Respite {
    /// Nothing while the pause lasts.
    until: Option<Instant>,
    /// What whoever asks meanwhile is told.
    answer: NoInstant,
}

impl Respites {
    /// Reserves these writers for one pause, which `grant` must follow.
    pub fn reserve(&self, writers: &[String]) -> Result<(), NoInstant> {
        let mut respites = self.0.lock();
        respites.retain(|_, respite| respite.until.is_none_or(|until| until > Instant::now()));
        if let Some(respite) = writers.iter().find_map(|writer| respites.get(writer)) {
            return Err(respite.answer.clone());
        }
        let reserved = |writer: &String| {
            (
                writer.clone(),
                Respite {
                    until: None,
                    answer: NoInstant::NotYet,
                },
            )
        };
        respites.extend(writers.iter().map(reserved));
        Ok(())
    }

    pub fn grant(&self, writers: &[String], length: Duration, answer: NoInstant) {
        let until = Some(Instant::now() + length);
        let resting = |writer: &String| {
            (
                writer.clone(),
                Respite {
                    until,
                    answer: answer.clone(),
                },
            )
        };
        self.0.lock().extend(writers.iter().map(resting));
    }
}
