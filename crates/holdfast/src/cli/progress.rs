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
        let style = ProgressStyle::with_template("{spinner} {msg}")
            .ok()
            .filter(|_| terminal::is_live(&std::io::stderr()));
        let live = style.map(|style| ProgressBar::new_spinner().with_style(style));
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
        self.live
            .as_ref()
            .map_or_else(print, |live| live.suspend(print));
    }

    pub fn show(&mut self, round: &Round, elapsed: Duration) {
        round.warnings.iter().for_each(|warning| self.warn(warning));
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
            let mut open: Vec<_> = round
                .judgements
                .iter()
                .filter(|(_, judgement)| judgement.state() != State::Ready)
                .collect();
            open.sort_by_key(|(_, judgement)| Reverse(judgement.state()));
            let lines = open.iter().take(MOST_LIVE_LINES).map(|(key, judgement)| {
                format!(
                    "\n  {}",
                    terminal::safe(&format!(
                        "{key}: {:?}: {}",
                        judgement.state(),
                        judgement.message
                    ))
                )
            });
            return live.set_message(summary + &lines.collect::<String>());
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
            self.last_line = Some(elapsed);
        }
    }

    pub fn tick(&self) {
        self.live.iter().for_each(ProgressBar::tick);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.live.iter().for_each(ProgressBar::finish_and_clear);
    }
}
