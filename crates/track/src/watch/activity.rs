//! Asks the kernel who is at work on a file, in a way that the file's users cannot notice.
//!
//! A ctime moves and a sector is marked before the data lands, so neither says that a write is over. These counts do.

use crate::kernel::assembler::Operation::{Add, ShiftLeft};
use crate::kernel::assembler::Register::{R0, R6, R7};
use crate::kernel::assembler::Width::{Long, Word};
use crate::kernel::assembler::{Assembler, Helper};
use crate::kernel::btf::Btf;
use crate::kernel::sys;
use crate::spool::Scratch;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

pub struct ActivityProbe {
    writers: OwnedFd,
    direct_io: OwnedFd,
}

impl ActivityProbe {
    pub fn new(btf: &Btf, scratch: &Scratch) -> io::Result<Self> {
        let probe = Self {
            writers: count_reader(btf, "i_writecount")?,
            direct_io: count_reader(btf, "i_dio_count")?,
        };
        let ours = scratch.file()?;
        let writers = count(&probe.writers, ours.as_fd())?;
        let direct_io = count(&probe.direct_io, ours.as_fd())?;
        if writers != 1 || direct_io != 0 {
            return Err(io::Error::other("it miscounts the users of a file"));
        }
        Ok(probe)
    }

    /// A writable mapping, and a write in flight, keep a file open for writing after its descriptor is closed.
    pub fn has_writers(&self, file: BorrowedFd) -> io::Result<bool> {
        // A program that is running counts below zero.
        Ok(count(&self.writers, file)? > 0)
    }

    /// Waits for a moment with no direct I/O on the file, which shows that all that had begun is over.
    pub fn await_direct_io(&self, file: BorrowedFd, patience: Duration) -> io::Result<bool> {
        let started = Instant::now();
        while count(&self.direct_io, file)? != 0 {
            if started.elapsed() >= patience {
                return Ok(false);
            }
            std::thread::sleep(Duration::from_micros(20));
        }
        Ok(true)
    }
}

fn count(reader: &OwnedFd, file: BorrowedFd) -> io::Result<i32> {
    sys::run_program(reader.as_fd(), file.as_raw_fd() as u64).map(|count| count as i32)
}

/// A program that is given a descriptor of ours, and returns a count from its inode. If it fails, the count is high.
fn count_reader(btf: &Btf, field: &str) -> io::Result<OwnedFd> {
    let mut code = Assembler::default();
    let failed = code.label();
    code.argument(R7, 0);
    code.call(Helper::CurrentTask);
    code.read(R6, R0, btf.offset("task_struct", "files")?, Long, failed);
    code.read(R6, R6, btf.offset("files_struct", "fdt")?, Long, failed);
    code.read(R6, R6, btf.offset("fdtable", "fd")?, Long, failed);
    code.apply(ShiftLeft, R7, 3);
    code.apply(Add, R6, R7);
    code.read(R6, R6, 0, Long, failed);
    code.read(R6, R6, btf.offset("file", "f_inode")?, Long, failed);
    code.read(R6, R6, btf.offset("inode", field)?, Word, failed);
    code.finish_with(R6);
    code.place(failed);
    code.finish_with(i32::MAX);
    let explain = |error| io::Error::other(format!("cannot load a BPF program: {error}"));
    code.load().map_err(explain)
}
