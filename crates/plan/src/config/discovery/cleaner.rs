//! What a class's `blockCleanerCommand` asks for. The static provisioner's stock scripts are built in.

use crate::base::refusal::Refusal;
use crate::refusal;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cleaner {
    QuickReset,
    Discard,
    Overwrite {
        random_passes: u32,
        zero_passes: u32,
    },
    Command(Vec<String>),
}

const MOST_PASSES: u32 = 100;

impl Cleaner {
    pub fn parse(command: &[String]) -> Result<Self, Refusal> {
        let Some((program, arguments)) = command.split_first() else {
            return Ok(Self::QuickReset);
        };
        let passes = |default: u32, least: u32| {
            let count = match arguments {
                [] => Some(default),
                [count] => count
                    .trim()
                    .parse()
                    .ok()
                    .filter(|count| (least..=MOST_PASSES).contains(count)),
                _ => None,
            };
            count.ok_or_else(|| {
                refusal!(
                    "{program} takes one argument: a number of passes from {least} to {MOST_PASSES}"
                )
            })
        };
        let alone = |cleaner| {
            if arguments.is_empty() {
                Ok(cleaner)
            } else {
                Err(refusal!("{program} takes no argument"))
            }
        };
        match program.strip_prefix("/scripts/") {
            Some("quick_reset.sh") => alone(Self::QuickReset),
            Some("blkdiscard.sh") => alone(Self::Discard),
            Some("dd_zero.sh") => Ok(Self::Overwrite {
                random_passes: 0,
                zero_passes: passes(1, 1)?,
            }),
            Some("shred.sh") => Ok(Self::Overwrite {
                random_passes: passes(3, 0)?,
                zero_passes: 1,
            }),
            Some("fsclean.sh") => Err(refusal!(
                "{program} cannot wipe a device; remove it, as mounts are always emptied"
            )),
            _ if program.trim().is_empty() => Err("the program's name is empty".into()),
            _ if program.starts_with("/scripts/") && program.contains(' ') => Err(refusal!(
                "{program:?} is one word; give each argument as its own item of the list"
            )),
            _ => Ok(Self::Command(command.to_vec())),
        }
    }
}
