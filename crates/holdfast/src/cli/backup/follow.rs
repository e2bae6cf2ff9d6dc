//! Waits for the controller's work: with one redrawn line on a terminal, and a line for each change elsewhere.

use crate::cli::moving::follow::figures;
use crate::cli::{Exit, terminal};
use crate::cluster::{ApiError, Cluster};
use holdfast_plan::api::transfer::Progress;
use holdfast_plan::base::duration;
use holdfast_plan::base::object::Key;
use holdfast_plan::model::View;
use indicatif::{ProgressBar, ProgressStyle};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(400);
/// How often a log gets a line while the state stays the same.
const LOG_EVERY: Duration = Duration::from_secs(10);
/// How long the API server may be away before the command gives up.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Waiting {
    /// Return once the work has been ordered
    #[arg(long)]
    pub no_wait: bool,
    /// Stop waiting after this long; the work goes on
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, conflicts_with = "no_wait")]
    pub timeout: Option<Duration>,
}

pub enum Look<T> {
    Over(T),
    /// How the work stands.
    Going(String, Progress),
}

impl<T> Look<T> {
    pub fn waiting(state: impl Into<String>) -> Self {
        Self::Going(state.into(), Progress::default())
    }
}

impl Waiting {
    /// Looks until the work is over. An API server that is briefly away is waited for.
    pub async fn until<T>(
        self,
        mut look: impl AsyncFnMut() -> anyhow::Result<Look<T>>,
    ) -> anyhow::Result<T> {
        let started = Instant::now();
        let mut answered = started;
        let mut line = Line::new();
        loop {
            match look().await {
                Ok(Look::Over(outcome)) => return Ok(outcome),
                Ok(Look::Going(state, progress)) => {
                    answered = Instant::now();
                    line.show(state, &progress);
                }
                Err(error) if is_transient(&error) && answered.elapsed() < PATIENCE => {}
                Err(error) => return Err(error),
            }
            if self.timeout.is_some_and(|most| started.elapsed() >= most) {
                let message = format!("stopped waiting, and the work goes on: {}", line.state);
                return Err(Exit::TimedOut.because(message));
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(ApiError::is_transient)
}

/// The live object, or nothing if there is none.
pub async fn get<T: View>(cluster: &Cluster, key: &Key) -> anyhow::Result<Option<T>> {
    let json = cluster.get(T::KIND, key).await?;
    Ok(json.as_deref().map(T::parse).transpose()?)
}

struct Line {
    live: Option<ProgressBar>,
    state: String,
    logged_at: Instant,
}

impl Line {
    fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {wide_msg}").ok();
        let style = style.filter(|_| terminal::is_live(&std::io::stderr()));
        Self {
            live: style.map(|style| ProgressBar::new_spinner().with_style(style)),
            state: String::new(),
            logged_at: Instant::now(),
        }
    }

    fn show(&mut self, state: String, progress: &Progress) {
        let text = format!("{state}{}", figures(progress));
        if let Some(live) = &self.live {
            live.set_message(terminal::safe(&text));
            live.tick();
        } else if state != self.state || self.logged_at.elapsed() >= LOG_EVERY {
            terminal::note(&text);
            self.logged_at = Instant::now();
        }
        self.state = state;
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        if let Some(live) = &self.live {
            live.finish_and_clear();
        }
    }
}
