//! Whether a pool hangs.
//!
//! Long work proves nothing, as an erase or a copy may take hours. It only calls for a probe: one small synced write.
//! An idle pool gets none.

use std::time::Duration;

/// How long a disk may give no answer at all. The controller gives up on a silent agent after twice this.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// How long a probe may wait behind other requests that the disk does complete.
const PATIENCE_WHILE_BUSY: Duration = Duration::from_secs(120);
const LONG_WORK: Duration = Duration::from_secs(1);
const BETWEEN_PROBES: Duration = Duration::from_secs(5);

/// One look at a pool, for which its disk is not asked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signs {
    /// For how long the agent's oldest operation in it has run.
    pub longest_work: Duration,
    /// The requests that its device has completed, if the kernel counts them.
    pub completed: Option<u64>,
    pub has_requests_in_flight: bool,
    pub is_probe_running: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Fine,
    /// Start a probe now.
    Probe,
    Hung,
}

/// What is remembered of one pool. Times are by a clock that never goes back.
#[derive(Debug, Default)]
pub struct Watch {
    last: Signs,
    progress_at: Duration,
    probed_at: Option<Duration>,
    is_hung: bool,
}

impl Watch {
    pub fn look(&mut self, signs: Signs, now: Duration) -> Verdict {
        let last = std::mem::replace(&mut self.last, signs);
        let has_progressed = signs.completed != last.completed;
        if has_progressed {
            self.progress_at = now;
        }
        let since_probe = self.probed_at.map(|at| now.saturating_sub(at));
        if signs.is_probe_running {
            let waited = since_probe.unwrap_or_default();
            let silence = waited.min(now.saturating_sub(self.progress_at));
            // Only the probe's end undoes it, or a disk that answers now and then would come and go.
            self.is_hung |= silence >= PATIENCE || waited >= PATIENCE_WHILE_BUSY;
            return if self.is_hung {
                Verdict::Hung
            } else {
                Verdict::Fine
            };
        }
        self.is_hung = false;
        let is_stalled =
            last.has_requests_in_flight && signs.has_requests_in_flight && !has_progressed;
        let is_suspect = is_stalled || signs.longest_work >= LONG_WORK;
        if !is_suspect || since_probe.is_some_and(|time| time < BETWEEN_PROBES) {
            return Verdict::Fine;
        }
        self.probed_at = Some(now);
        Verdict::Probe
    }
}

pub fn no_answer(path: &str) -> String {
    format!(
        "the disk of {path} does not answer; check it and the kernel's log, and all resumes once it answers"
    )
}

pub fn held_by_earlier_agent(path: &str) -> String {
    format!(
        "an earlier agent was working in {path} and cannot end, as a disk does not answer; \
         check the node's disks, and all resumes once that one answers"
    )
}
