//! The programs that run at tracepoints, and set marks.

use crate::kernel::assembler::Condition::{Above, Equal, Unequal};
use crate::kernel::assembler::Operation::{Add, And, Or, ShiftLeft, ShiftRight, Subtract};
use crate::kernel::assembler::Register::{R1, R2, R6, R7, R8, R9};
use crate::kernel::assembler::Width::{Long, Word};
use crate::kernel::assembler::{Assembler, Label};
use crate::kernel::bitmap::Bitmap;
use crate::kernel::btf::Btf;
use crate::kernel::sys;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// A program at its tracepoint, until this is dropped.
pub struct Attached {
    program: OwnedFd,
    _link: OwnedFd,
}

impl Attached {
    fn new(code: Assembler, tracepoint: &CStr) -> io::Result<Self> {
        let explain = |error: io::Error| {
            let name = tracepoint.to_string_lossy();
            io::Error::new(error.kind(), format!("cannot watch {name}: {error}"))
        };
        let program = code.load().map_err(explain)?;
        let link = sys::attach_program(program.as_fd(), tracepoint).map_err(explain)?;
        Ok(Self {
            program,
            _link: link,
        })
    }

    pub fn skipped_runs(&self) -> io::Result<u64> {
        sys::skipped_runs(self.program.as_fd())
    }
}

/// Ends a program. One that jumps to `failed` sets the first mark of `failures`.
fn finish(code: &mut Assembler, done: Label, failed: Label, failures: &Bitmap) {
    code.place(done);
    code.finish_with(0);
    let lost = code.label();
    code.place(failed);
    code.set(R1, 0);
    code.look_up(failures.array(), lost);
    code.set(R1, 1);
    code.or_atomically(R1);
    code.place(lost);
    code.finish_with(0);
}

/// Marks each run of `1 << shift` bytes of a disk that is written, zeroed or discarded through `device`.
pub fn mark_writes(
    btf: &Btf,
    device: u32,
    shift: u32,
    marks: &Bitmap,
    failures: &Bitmap,
) -> io::Result<Attached> {
    let position = btf.offset("bio", "bi_iter")?;
    let sector = position + btf.offset("bvec_iter", "bi_sector")?;
    let size = position + btf.offset("bvec_iter", "bi_size")?;
    let mut code = Assembler::default();
    let done = code.label();
    let failed = code.label();

    // Every operation that changes data has an odd number.
    code.argument(R6, 0);
    code.read(R7, R6, btf.offset("bio", "bi_opf")?, Word, failed);
    code.apply(And, R7, 1);
    code.jump_if(R7, Equal, 0, done);

    code.read(R7, R6, btf.offset("bio", "bi_bdev")?, Long, failed);
    code.read(R7, R7, btf.offset("block_device", "bd_dev")?, Word, failed);
    code.set_unsigned(R1, device);
    code.jump_if(R7, Unequal, R1, done);

    // R7 becomes the first mark, and R8 the last.
    code.read(R8, R6, size, Word, failed);
    code.jump_if(R8, Equal, 0, done);
    code.read(R7, R6, sector, Long, failed);
    code.apply(ShiftLeft, R7, 9);
    code.apply(Add, R8, R7);
    code.apply(Subtract, R8, 1);
    code.apply(ShiftRight, R7, shift as i32);
    code.apply(ShiftRight, R8, shift as i32);

    // A word at a time, with its bits in R6. The count in R9 shows the verifier an end: a bio is under 4 GiB.
    let most_words = (1 << (32 - 6 - shift.min(26))) + 1;
    let next_word = code.label();
    let not_last = code.label();
    code.set(R9, 0);
    code.place(next_word);
    code.jump_if(R9, Above, most_words, failed);
    code.apply(Add, R9, 1);
    code.set(R1, R7);
    code.apply(And, R1, 63);
    code.set(R6, -1);
    code.apply(ShiftLeft, R6, R1);
    code.set(R1, R7);
    code.apply(ShiftRight, R1, 6);
    code.apply(And, R1, marks.index_mask());
    code.look_up(marks.array(), failed);
    code.apply(Or, R7, 63);
    code.jump_if(R8, Above, R7, not_last);
    code.apply(Subtract, R7, R8);
    code.apply(And, R7, 63);
    code.set(R2, -1);
    code.apply(ShiftRight, R2, R7);
    code.apply(And, R6, R2);
    code.or_atomically(R6);
    code.finish_with(0);
    code.place(not_last);
    code.or_atomically(R6);
    code.apply(Add, R7, 1);
    code.jump_if(R7, Unequal, 0, next_word);

    finish(&mut code, done, failed, failures);
    Attached::new(code, c"block_bio_queue")
}

/// Marks the number of the inode, on any device, that lies `offset` bytes into one of a tracepoint's arguments.
pub fn mark_inodes(
    (tracepoint, argument): (&CStr, i16),
    offset: i32,
    marks: &Bitmap,
    failures: &Bitmap,
) -> io::Result<Attached> {
    let mut code = Assembler::default();
    let done = code.label();
    let failed = code.label();
    code.argument(R6, argument);
    code.read(R7, R6, offset, Long, failed);
    code.set(R1, R7);
    code.apply(ShiftRight, R1, 6);
    code.apply(And, R1, marks.index_mask());
    code.look_up(marks.array(), failed);
    code.apply(And, R7, 63);
    code.set(R6, 1);
    code.apply(ShiftLeft, R6, R7);
    code.or_atomically(R6);
    finish(&mut code, done, failed, failures);
    Attached::new(code, tracepoint)
}
