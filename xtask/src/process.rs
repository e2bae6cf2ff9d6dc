//! Running other programs.

use anyhow::{Context, Result, bail};
use std::ffi::OsStr;
use std::fmt;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// Builds a `Command` from a program and arguments of mixed types.
#[macro_export]
macro_rules! cmd {
    ($program:expr $(, $argument:expr)* $(,)?) => {{
        #[allow(unused_mut)]
        let mut command = std::process::Command::new(&$program);
        $(command.arg(&$argument);)*
        command
    }};
}

/// How a program ended.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The exit status, or -1 after a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// The standard output without its last newline. Panics unless the status is 0.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert!(self.code == 0, "{self}");
        self.stdout.trim_end().to_owned()
    }

    /// The standard output as JSON, whatever the status.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        let parsed = serde_json::from_str(&self.stdout);
        assert!(parsed.is_ok(), "the output is not JSON: {self}");
        parsed.unwrap_or_default()
    }

    /// Whether either stream has this text.
    pub fn says(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "exit status {}\n{}{}",
            self.code, self.stdout, self.stderr
        )
    }
}

pub trait Run {
    /// Runs to the end, whatever the status.
    fn outcome(&mut self) -> Result<Outcome>;
    /// The same, with this on its standard input.
    fn feed(&mut self, input: &str) -> Result<Outcome>;
    /// The standard output without its last newline, or an error that holds both streams.
    fn read(&mut self) -> Result<String>;
    /// Runs on this program's own streams.
    fn show(&mut self) -> Result<()>;
}

impl Run for Command {
    fn outcome(&mut self) -> Result<Outcome> {
        self.feed("")
    }

    fn feed(&mut self, input: &str) -> Result<Outcome> {
        self.stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = self
            .spawn()
            .with_context(|| format!("cannot start {}", describe(self)))?;
        let mut pipe = child.stdin.take().context("no pipe to the program")?;
        let output = std::thread::scope(|scope| {
            // A program may end without reading its input.
            scope.spawn(move || pipe.write_all(input.as_bytes()).ok());
            child.wait_with_output()
        })?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let code = output.status.code().unwrap_or(-1);
        Ok(Outcome {
            code,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        })
    }

    fn read(&mut self) -> Result<String> {
        let outcome = self.outcome()?;
        if outcome.code != 0 {
            bail!("{}: {outcome}", describe(self));
        }
        Ok(outcome.ok())
    }

    fn show(&mut self) -> Result<()> {
        let status = self
            .status()
            .with_context(|| format!("cannot start {}", describe(self)))?;
        if !status.success() {
            bail!("{}: {status}", describe(self));
        }
        Ok(())
    }
}

fn describe(command: &Command) -> String {
    let words: Vec<_> = [command.get_program()]
        .into_iter()
        .chain(command.get_args())
        .collect();
    format!("`{}`", words.join(OsStr::new(" ")).to_string_lossy())
}

/// PATH, and the system folders that an ordinary user's PATH leaves out.
pub fn search_path() -> String {
    format!(
        "{}:/usr/sbin:/sbin",
        std::env::var("PATH").unwrap_or_else(|_| "/usr/bin:/bin".into())
    )
}

pub fn which(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&search_path())
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The program as root: through `sudo`, with the harness's own variables, unless this process is root already.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut command = cmd!("sudo", "env", format!("PATH={}", search_path()));
    command.arg(format!(
        "{}={}",
        crate::workspace::TOOLS_VARIABLE,
        crate::workspace::tools().display()
    ));
    let ours = std::env::vars().filter(|(name, _)| name.starts_with("HOLDFAST_"));
    command
        .args(ours.map(|(name, value)| format!("{name}={value}")))
        .arg(program);
    command
}
