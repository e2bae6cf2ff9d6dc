//! Follows an import to its end: with a bar on a terminal, and a line for each change elsewhere.

use super::attend::{self, Attendance};
use crate::cli::moving::follow::{figures, new_bar};
use crate::cli::{Exit, terminal};
use crate::cluster::{ApiError, Cluster, StepError};
use holdfast_plan::base::object::Key;
use holdfast_plan::model::Volume;
use holdfast_plan::rules::import::reader::{Container, NO_COMMAND};
use holdfast_plan::rules::import::{Import, Phase};
use indicatif::ProgressBar;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(400);
/// How often a log gets a line of progress.
const LOG_EVERY: Duration = Duration::from_secs(10);
/// How long the API server may be away before the command gives up.
const PATIENCE: Duration = Duration::from_secs(60);

pub enum Ending {
    Imported,
    Undone(String),
    /// It needs the command no longer.
    Left(Phase),
    TimedOut(Phase),
}

pub struct Follower<'a> {
    cluster: &'a Cluster,
    key: Key,
    /// Without it, the command only watches.
    container: Option<Container>,
    /// As they were last seen.
    import: Import,
    volume: Option<Volume>,
    bar: Option<ProgressBar>,
    logged_state: String,
    logged_at: Instant,
    last_trouble: Option<String>,
}

impl<'a> Follower<'a> {
    pub fn new(
        cluster: &'a Cluster,
        id: &str,
        import: &Import,
        container: Option<Container>,
    ) -> Self {
        Self {
            cluster,
            key: Key::global(id),
            container,
            import: import.clone(),
            volume: None,
            bar: terminal::is_live(&std::io::stderr()).then(new_bar),
            logged_state: String::new(),
            logged_at: Instant::now(),
            last_trouble: None,
        }
    }

    pub async fn run(
        mut self,
        no_wait: bool,
        timeout: Option<Duration>,
    ) -> anyhow::Result<(Volume, Ending)> {
        let started = Instant::now();
        let mut answered = Instant::now();
        let ending = loop {
            match self.look(no_wait).await {
                Ok(Some(ending)) => break ending,
                Ok(None) => answered = Instant::now(),
                Err(error) if is_passing(&error) && answered.elapsed() < PATIENCE => {}
                Err(error) => {
                    return Err(error
                        .context("the same command resumes the import, and --cancel undoes it"));
                }
            }
            if timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
                break Ending::TimedOut(self.import.phase);
            }
            tokio::time::sleep(POLL).await;
        };
        let volume = self.volume.take();
        let volume = volume.ok_or_else(|| {
            Exit::Failed.because("the import's volume is gone; see kubectl describe pvc")
        })?;
        Ok((volume, ending))
    }

    async fn look(&mut self, no_wait: bool) -> anyhow::Result<Option<Ending>> {
        let Some(volume) = attend::read::<Volume>(self.cluster, &self.key).await? else {
            return Ok(Some(self.undone()));
        };
        let Some(import) = Import::on(&volume) else {
            let has_switched = volume.spec.is_existing() && volume.spec.fate().is_live();
            self.volume = Some(volume);
            return Ok(Some(if has_switched {
                Ending::Imported
            } else {
                self.undone()
            }));
        };
        self.import = import;
        self.show(&volume);
        let volume = self.volume.insert(volume);
        let attendance = match &self.container {
            Some(container) => {
                attend::attend(self.cluster, volume, &self.import, container).await?
            }
            None => Attendance::default(),
        };
        self.warn(attendance.trouble);
        Ok((no_wait && attendance.may_leave).then_some(Ending::Left(self.import.phase)))
    }

    fn undone(&self) -> Ending {
        Ending::Undone(match self.import.phase {
            Phase::Undoing => self.import.message.clone(),
            _ => "the claim's Events tell".into(),
        })
    }

    fn warn(&mut self, trouble: Option<String>) {
        let Some(trouble) = trouble.filter(|it| Some(it) != self.last_trouble.as_ref()) else {
            return;
        };
        let print = || terminal::note(&format!("warning: {trouble}"));
        match &self.bar {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
        self.last_trouble = Some(trouble);
    }

    fn show(&mut self, volume: &Volume) {
        let import = &self.import;
        let state = match import.message.as_str() {
            "" => format!("{:?}", import.phase),
            NO_COMMAND if self.container.is_some() => format!(
                "{:?}: starting a pod that reads the old volume",
                import.phase
            ),
            message => format!("{:?}: {message}", import.phase),
        };
        let is_copying = matches!(import.phase, Phase::Copying | Phase::Syncing);
        let progress = volume
            .reception()
            .map(|it| it.progress)
            .filter(|it| is_copying && it.done_bytes != it.total_bytes);
        let figures = progress.as_ref().map(figures).unwrap_or_default();
        let key = import.claim_key();
        if let Some(bar) = &self.bar {
            if let Some(progress) = progress.filter(|progress| progress.total_bytes > 0) {
                bar.set_length(progress.total_bytes);
                bar.set_position(progress.done_bytes);
            }
            // The figures come first, since a narrow terminal cuts the end.
            bar.set_message(terminal::safe(&format!("{key}{figures} {state}")));
            return;
        }
        let figures_are_due = !figures.is_empty() && self.logged_at.elapsed() >= LOG_EVERY;
        if state != self.logged_state || figures_are_due {
            terminal::note(&format!("{key}: {state}{figures}"));
            self.logged_state = state;
            self.logged_at = Instant::now();
        }
    }
}

impl Drop for Follower<'_> {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}

/// Looking again is the cure.
fn is_passing(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        matches!(cause.downcast_ref(), Some(StepError::Stale(_)))
            || cause.downcast_ref().is_some_and(ApiError::is_transient)
    })
}
