//! A wait's progress on standard error: a few lines redrawn on a terminal, and a line for each change in a log.

use super::terminal;
use holdfast_plan::base::duration;
use holdfast_plan::base::object::Key;
use holdfast_plan::diagnosis::waiting::Round;
use holdfast_plan::diagnosis::{Reason, State};
use indicatif::{ProgressBar, ProgressStyle};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const MOST_LIVE_LINES: usize = 8;
const MOST_WARNINGS: usize = 20;
/// CI systems end a job that stays silent.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

pub struct Progress {
    live: Option<ProgressBar>,
    reasons: BTreeMap<Key, Reason>,
    warned: BTreeSet<String>,
    last_line: Option<Duration>,
}

impl Progress {
    pub fn start() -> Self {
        let live = match ProgressStyle::with_template("{spinner} {msg}") {
            Ok(style) if terminal::is_live(&std::io::stderr()) => {
                Some(ProgressBar::new_spinner().with_style(style))
            }
            _ => None,
        };
        Self {
            live,
            reasons: BTreeMap::new(),
            warned: BTreeSet::new(),
            last_line: None,
        }
    }

    /// Says it once, however often it is told.
    pub fn warn(&mut self, warning: &str) {
        if self.warned.len() > MOST_WARNINGS || !self.warned.insert(warning.into()) {
            return;
        }
        let warning = if self.warned.len() > MOST_WARNINGS {
            "more warnings are left out"
        } else {
            warning
        };
        let print = || terminal::note(&format!("warning: {warning}"));
        match &self.live {
            Some(live) => live.suspend(print),
            None => print(),
        }
    }

    pub fn show(&mut self, round: &Round, elapsed: Duration) {
        for warning in &round.warnings {
            self.warn(warning);
        }
        if round.outcome.is_some() {
            return;
        }
        let clock = duration::format(elapsed);
        let summary = format!(
            "[{clock}] waiting for {} of {} claims",
            round.unfinished,
            round.judgements.len()
        );
        if let Some(live) = &self.live {
            live.set_message(summary + &worst_claims(round));
            return;
        }
        for (key, judgement) in &round.judgements {
            let before = self.reasons.insert(key.clone(), judgement.reason);
            let never_in_doubt = before.is_none() && judgement.state() <= State::AwaitingConsumer;
            if before != Some(judgement.reason) && !never_in_doubt {
                terminal::note(&format!(
                    "[{clock}] {key}: {:?} ({:?}): {}",
                    judgement.state(),
                    judgement.reason,
                    judgement.message
                ));
                self.last_line = Some(elapsed);
            }
        }
        if self
            .last_line
            .is_none_or(|last| elapsed.saturating_sub(last) >= LONGEST_SILENCE)
        {
            terminal::note(&summary);
            for (key, judgement) in &round.judgements {
                if judgement.shows_progress {
                    terminal::note(&format!("[{clock}] {key}: {}", judgement.message));
                }
            }
            self.last_line = Some(elapsed);
        }
    }

    pub fn tick(&self) {
        if let Some(live) = &self.live {
            live.tick();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(live) = &self.live {
            live.finish_and_clear();
        }
    }
}

/// An indented line for each of the few claims that are furthest from Ready.
fn worst_claims(round: &Round) -> String {
    let mut open: Vec<_> = round.judgements.iter().collect();
    open.retain(|(_, judgement)| judgement.state() != State::Ready);
    open.sort_by_key(|(_, judgement)| Reverse(judgement.state()));
    let mut lines = String::new();
    for (key, judgement) in open.into_iter().take(MOST_LIVE_LINES) {
        let line = format!("{key}: {:?}: {}", judgement.state(), judgement.message);
        lines += &format!("\n  {}", terminal::safe(&line));
    }
    lines
}
