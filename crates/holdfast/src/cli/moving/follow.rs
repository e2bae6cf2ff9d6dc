//! Follows moves to their end: with a bar for each on a terminal, and a line for each change elsewhere.

use super::{Flags, failed};
use crate::cli::{Exit, terminal};
use crate::cluster::Cluster;
use holdfast_plan::api::transfer::{MovePhase, Progress, VolumeMove, VolumeMoveStatus};
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::base::{duration, quantity};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde_json::json;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(400);
/// How often a log gets a line of progress.
const LOG_EVERY: Duration = Duration::from_secs(10);
/// How long the API server may be away before the command gives up.
const PATIENCE: Duration = Duration::from_secs(60);

struct Followed<'a> {
    key: &'a Key,
    /// Nothing once it has been deleted.
    latest: Option<VolumeMove>,
    ended: bool,
    bar: Option<ProgressBar>,
    logged_state: String,
    logged_at: Instant,
}

pub(super) async fn follow(
    cluster: &Cluster,
    keys: &[Key],
    hoped_for: MovePhase,
    flags: &Flags,
) -> anyhow::Result<Exit> {
    let live = terminal::is_live(&std::io::stderr()) && !flags.no_wait;
    let bars = MultiProgress::with_draw_target(if live {
        ProgressDrawTarget::stderr()
    } else {
        ProgressDrawTarget::hidden()
    });
    let started = Instant::now();
    let mut answered = Instant::now();
    let begin = |key| Followed {
        key,
        latest: None,
        ended: false,
        bar: None,
        logged_state: String::new(),
        logged_at: started,
    };
    let mut all: Vec<Followed> = keys.iter().map(begin).collect();
    let timed_out = loop {
        let mut polled = 0;
        for one in all.iter_mut().filter(|one| !one.ended) {
            polled += 1;
            match cluster.get(Kind::VolumeMove, one.key).await {
                Ok(json) => {
                    answered = Instant::now();
                    let latest = json.as_deref().map(serde_json::from_str).transpose()?;
                    one.update(latest, &bars, live);
                }
                Err(error)
                    if answered.elapsed() > PATIENCE || matches!(error.code(), Some(401 | 403)) =>
                {
                    return Err(failed("following the move, which goes on", error));
                }
                Err(_) => {}
            }
        }
        if all.iter().all(|one| one.ended) {
            break false;
        }
        let timed_out = flags
            .timeout
            .is_some_and(|timeout| started.elapsed() >= timeout);
        if flags.no_wait || timed_out {
            break timed_out;
        }
        tokio::time::sleep(POLL * (1 + polled / 5)).await;
    };
    let items: Vec<&VolumeMove> = all.iter().filter_map(|one| one.latest.as_ref()).collect();
    flags.output.print(
        &json!({"apiVersion": "v1", "kind": "List", "items": items}),
        |_| String::new(),
    )?;
    let went_wrong =
        |one: &Followed| one.ended && one.latest.as_ref().is_none_or(|it| it.phase() != hoped_for);
    if timed_out {
        Err(Exit::TimedOut
            .because("stopped waiting; the move goes on, and the same command follows it again"))
    } else if all.iter().any(went_wrong) {
        Ok(Exit::Failed)
    } else {
        Ok(Exit::Fine)
    }
}

impl Followed<'_> {
    fn update(&mut self, latest: Option<VolumeMove>, bars: &MultiProgress, live: bool) {
        self.ended = latest.as_ref().is_none_or(|it| it.phase().is_finished());
        self.latest = latest;
        let status = self
            .latest
            .as_ref()
            .map(|it| it.status.clone().unwrap_or_default());
        let state = status
            .as_ref()
            .map_or("deleted before it ended".into(), state);
        let progress = status
            .filter(|it| matches!(it.phase, MovePhase::Copying | MovePhase::Syncing))
            .map(|it| it.progress);
        let figures = progress.as_ref().map(figures).unwrap_or_default();
        let line = format!("{}: {state}{figures}", self.key);
        if self.ended {
            if let Some(bar) = self.bar.take() {
                bar.finish_and_clear();
            }
            bars.suspend(|| terminal::note(&line));
        } else if live {
            let bar = self.bar.get_or_insert_with(|| bars.add(new_bar()));
            if let Some(progress) = progress.filter(|progress| progress.total_bytes > 0) {
                bar.set_length(progress.total_bytes);
                bar.set_position(progress.done_bytes);
            }
            // The figures come first, since a narrow terminal cuts the end.
            bar.set_message(terminal::safe(&format!("{}{figures} {state}", self.key)));
        } else {
            let figures_are_due = !figures.is_empty() && self.logged_at.elapsed() >= LOG_EVERY;
            if state != self.logged_state || figures_are_due {
                terminal::note(&line);
                self.logged_state = state;
                self.logged_at = Instant::now();
            }
        }
    }
}

pub fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("[{bar:20}] {wide_msg}")
        .unwrap_or(ProgressStyle::default_bar());
    ProgressBar::new(1).with_style(style.progress_chars("=> "))
}

fn state(status: &VolumeMoveStatus) -> String {
    match &status.message {
        Some(message) => format!("{:?}: {message}", status.phase),
        None => format!("{:?}", status.phase),
    }
}

pub fn figures(progress: &Progress) -> String {
    let Progress {
        done_bytes: done,
        total_bytes: total,
        bytes_per_second: rate,
        ..
    } = *progress;
    if done == 0 {
        return String::new();
    }
    let mut parts = vec![quantity::human(done)];
    if total > 0 {
        parts[0] += &format!(" of {}", quantity::human(total.max(done)));
    }
    if rate > 0 && done != total {
        parts.push(format!("{}/s", quantity::human(rate)));
        if total > done {
            let left = Duration::from_secs((total - done).div_ceil(rate));
            parts.push(format!("{} left", duration::format(left)));
        }
    }
    format!(" ({})", parts.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_give_the_rate_and_the_time_left() {
        let at = |done_bytes, total_bytes| {
            figures(&Progress {
                done_bytes,
                total_bytes,
                bytes_per_second: 10 << 20,
                ..Default::default()
            })
        };
        assert_eq!(at(1 << 30, 2 << 30), " (1Gi of 2Gi, 10Mi/s, 1m43s left)");
        assert_eq!(at(1 << 30, 0), " (1Gi, 10Mi/s)");
        assert_eq!(at(0, 0), "");
    }
}
