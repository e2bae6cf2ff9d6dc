//! The record of what was acknowledged and what was seen, kept outside every volume, and the checker that reads it.
//!
//! For a workload `NAME`, `NAME.acks` has each record whose fsync succeeded. Each time its container starts, it leaves
//! `NAME.COUNT.ID.seen`: a copy of what it found in the volume, when `COUNT` records had been acknowledged.

use anyhow::{Context, Result, bail};
use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::PathBuf;

/// What a container does first. Only a missing file counts as an empty volume: a disk whose power is being cut gives
/// errors, which `ls` and `test` would pass off as absence.
pub const REPORT: &str = r#"
id=$(cat /proc/sys/kernel/random/uuid); count=$(wc -l </ledger/$NAME.acks) || exit 1
error=$(cat /data/records 2>&1 >/ledger/$id.draft) || case $error in *'No such file'*) ;; *) exit 1 ;; esac
mv /ledger/$id.draft /ledger/$NAME.$count.$id.seen"#;

/// A record is `NAME RANDOM CHECKSUM`. It starts a new line, in case the last write was torn.
pub const WRITE: &str = r#"
while sleep 0.5; do
  read -r random </proc/sys/kernel/random/uuid; set -- $(echo "$NAME $random" | sha256sum)
  printf '\n%s\n' "$NAME $random $1" | dd of=/data/records oflag=append conv=notrunc,fsync 2>/dev/null &&
    echo "$NAME $random $1" >>/ledger/$NAME.acks
done"#;

pub struct Ledger {
    pub folder: PathBuf,
    /// For each workload, those whose records it may hold: itself, and what it was cloned from.
    lineages: BTreeMap<String, Vec<String>>,
    /// How many starts have been checked, by workload.
    starts: BTreeMap<String, usize>,
}

impl Ledger {
    pub fn new(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(&folder)?;
        Ok(Self {
            folder,
            lineages: BTreeMap::new(),
            starts: BTreeMap::new(),
        })
    }

    /// A clone owes every record that its source has acknowledged by now.
    pub fn open(&mut self, name: &str, source: Option<&str>) -> Result<()> {
        let inherited = source
            .map(|source| self.acknowledged(source))
            .unwrap_or_default();
        fs::write(
            self.folder.join(format!("{name}.acks")),
            inherited
                .iter()
                .flat_map(|line| [line, "\n"])
                .collect::<String>(),
        )?;
        let mut lineage = source
            .and_then(|source| self.lineages.get(source))
            .cloned()
            .unwrap_or_default();
        lineage.push(name.into());
        self.lineages.insert(name.into(), lineage);
        Ok(())
    }

    pub fn acknowledged(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.folder.join(format!("{name}.acks"))).unwrap_or_default();
        text.split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .map(String::from)
            .collect()
    }

    pub fn has_written(&self, name: &str) -> bool {
        self.acknowledged(name)
            .last()
            .is_some_and(|record| owner(record) == Some(name))
    }

    pub fn starts(&self, name: &str) -> usize {
        self.starts.get(name).copied().unwrap_or(0)
    }

    /// Judges every start since the last call.
    pub fn check(&mut self) -> Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let file = entry.file_name().to_string_lossy().into_owned();
            let [name, count, _, "seen"] = file.split('.').collect::<Vec<_>>()[..] else {
                continue;
            };
            let acknowledged = self.acknowledged(name);
            let found = fs::read(entry.path())?;
            let owed = acknowledged
                .get(..count.parse()?)
                .context("the ledger has shrunk")?;
            let lineage = self
                .lineages
                .get(name)
                .with_context(|| format!("{name} is no workload"))?;
            judge(owed, &String::from_utf8_lossy(&found), lineage)
                .with_context(|| format!("a pod of {name}"))?;
            *self.starts.entry(name.into()).or_default() += 1;
            fs::remove_file(entry.path())?;
        }
        Ok(())
    }

    pub fn summary(&self) -> String {
        let own = |name: &String| {
            self.acknowledged(name)
                .iter()
                .filter(|record| owner(record) == Some(name))
                .count()
        };
        let records = self.lineages.keys().map(own).sum::<usize>();
        let starts = self.starts.values().sum::<usize>();
        format!(
            "{} volumes, {records} acknowledged records, {starts} pod starts checked",
            self.lineages.len()
        )
    }
}

/// Who wrote a record, if it is whole.
fn owner(record: &str) -> Option<&str> {
    use sha2::Digest;
    let (body, checksum) = record.rsplit_once(' ')?;
    (format!("{:x}", sha2::Sha256::digest(format!("{body}\n"))) == checksum)
        .then_some(body.split(' ').next()?)
}

/// Torn records and whole ones that were never acknowledged are both allowed.
fn judge(owed: &[String], found: &str, lineage: &[String]) -> Result<()> {
    if let Some(foreign) = found
        .lines()
        .filter_map(owner)
        .find(|owner| !lineage.iter().any(|name| name == owner))
    {
        bail!("saw a foreign volume, with records of {foreign}");
    }
    let found: HashSet<_> = found.lines().collect();
    let missing: Vec<_> = owed
        .iter()
        .enumerate()
        .filter(|(_, record)| !found.contains(record.as_str()))
        .collect();
    match missing.first() {
        None => Ok(()),
        Some(_) if found.is_empty() => bail!(
            "saw an empty volume, after {} records were acknowledged",
            owed.len()
        ),
        Some((first, _)) => {
            bail!(
                "missed {} of {} acknowledged records, from number {}",
                missing.len(),
                owed.len(),
                first + 1
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sha2::Digest;

    fn record(name: &str, random: u32) -> String {
        format!(
            "{name} {random} {:x}",
            sha2::Sha256::digest(format!("{name} {random}\n"))
        )
    }

    #[test]
    fn each_kind_of_loss_is_caught() {
        let owed = [record("a", 1), record("a", 2)];
        let verdict =
            |found: String| judge(&owed, &found, &["a".into()]).map_err(|error| error.to_string());
        let whole = owed.join("\n");
        assert_eq!(
            verdict(format!("{whole}\n{}\na 4 to\0\0", record("a", 3))),
            Ok(())
        );
        assert!(verdict(String::new()).unwrap_err().contains("empty volume"));
        assert!(
            verdict(owed[0].clone())
                .unwrap_err()
                .contains("missed 1 of 2")
        );
        assert!(
            verdict(whole.replace("a 2", "a 7"))
                .unwrap_err()
                .contains("missed 1 of 2")
        );
        assert!(
            verdict(format!("{whole}\n{}", record("b", 1)))
                .unwrap_err()
                .contains("foreign")
        );
    }

    #[test]
    fn a_volume_that_cannot_be_read_is_not_taken_for_an_empty_one() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let data = folder.path().join("data");
        let mut ledger = Ledger::new(folder.path().join("ledger"))?;
        ledger.open("a", None)?;
        fs::write(ledger.folder.join("a.acks"), record("a", 1) + "\n")?;
        let script = REPORT
            .replace("/data/", "data/")
            .replace("/ledger/", "ledger/");
        let mut shell = std::process::Command::new("sh");
        shell
            .args(["-c", &script])
            .env("NAME", "a")
            .env("LC_ALL", "C")
            .current_dir(&folder);

        fs::write(&data, "not a folder")?;
        assert!(!shell.status()?.success());
        ledger.check()?;
        assert_eq!(ledger.starts("a"), 0);

        fs::remove_file(&data)?;
        fs::create_dir(&data)?;
        assert!(shell.status()?.success());
        assert!(format!("{:#}", ledger.check().unwrap_err()).contains("empty volume"));
        Ok(())
    }
}
