//! Decides how much of a file, or of anything else but a folder, has to be read again.

use super::{Earlier, Scan};
use crate::changes::Change;
use crate::clock;
use crate::evidence::Evidence;
use crate::extents::{self, Comparison, Extent, Extents};
use crate::fallback::Fallback;
use crate::kernel::{btrfs, fiemap, sys};
use crate::ledger::{Record, Recorded};
use crate::listing::{self, Entry, READING, Stamp};
use crate::watch::{ActivityProbe, DeviceWatch};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::path::DecInt;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

/// A smaller file is read as quickly as it is mapped.
const SMALLEST_MAPPED: u64 = 256 << 10;
const PATIENCE_PER_FILE: Duration = Duration::from_millis(500);

/// A file whose extents are worth recording.
struct Mapping<'a> {
    extents: Box<dyn Extents + 'a>,
    /// Whatever the file's extents are, any of its bytes may have changed.
    is_in_doubt: bool,
}

/// The extents of a file in which some of the writes that were marked may not have landed yet.
struct InFlight<'a> {
    extents: fiemap::FileExtents<'a>,
    watch: &'a DeviceWatch,
}

impl Extents for InFlight<'_> {
    fn next(&mut self) -> io::Result<Option<Extent>> {
        let next = self.extents.next()?;
        if let Some(Extent {
            bytes,
            place: Some(place),
        }) = &next
        {
            self.watch
                .keep_marks(bytes.end - bytes.start, place.address);
        }
        Ok(next)
    }
}

impl<'a> Scan<'a> {
    /// A volume that is one file. Each snapshot of it is another inode.
    pub(super) fn image(
        &mut self,
        file: BorrowedFd,
        entry: Entry,
        earlier: Option<Earlier>,
    ) -> io::Result<()> {
        self.examine(Some(file), entry, earlier)
    }

    pub(super) fn file(
        &mut self,
        folder: BorrowedFd,
        entry: Entry,
        earlier: Option<Earlier>,
    ) -> io::Result<()> {
        let stamp = self.lasting(entry.stamp);
        // It may have been a second name, which a reader has to part from the first.
        let was_linked = earlier.as_ref().is_some_and(|it| it.record.stamp.links > 1);
        let earlier = match self.of_same_inode(&stamp, earlier)? {
            Some(earlier) if self.is_unchanged(&stamp, &earlier.record) => {
                return self.carry_over(stamp, earlier);
            }
            Some(earlier) if was_linked || stamp.links > 1 => earlier.skip().map(|()| None)?,
            other => other,
        };
        let pinned = self.pin(folder, &entry)?;
        self.examine(pinned.as_ref().map(AsFd::as_fd), entry, earlier)
    }

    fn carry_over(&mut self, stamp: Stamp, earlier: Earlier) -> io::Result<()> {
        let Earlier { record, ledger } = earlier;
        if stamp.links > 1 || stamp != record.stamp {
            let name = record.name.clone();
            let inode = stamp.inode;
            if stamp.file_type() == FileType::RegularFile {
                self.changes.put(&Change::Part { name, inode })?;
                self.changes.end()?;
            } else {
                self.changes.put(&Change::Whole { name, inode })?;
            }
        }
        let record = Record { stamp, ..record };
        self.ledger.record(&record)?;
        if !record.is_mapped {
            return Ok(());
        }
        let recorded = Recorded {
            extents: &mut ledger.extents(),
            ledger: &mut self.ledger,
        };
        recorded.finish()
    }

    /// Holds a file without opening it, since a pod could have put a device in its place. Nothing if there is no more
    /// to learn from it, or if the name now leads elsewhere.
    fn pin(&self, folder: BorrowedFd, entry: &Entry) -> io::Result<Option<OwnedFd>> {
        let is_wanted = match self.evidence {
            Evidence::Clock(_) => false,
            Evidence::Device(..) => true,
            Evidence::Snapshots(_) => entry.stamp.size >= SMALLEST_MAPPED,
        };
        if !is_wanted || entry.stamp.file_type() != FileType::RegularFile {
            return Ok(None);
        }
        let Some(pinned) = listing::open(folder, &entry.name, OFlags::PATH)? else {
            return Ok(None);
        };
        let found = Entry::new(Box::default(), &fs::fstat(&pinned)?);
        Ok(found.stamp.is_same_inode(&entry.stamp).then_some(pinned))
    }

    /// It must be asked after the stamp was taken: a writer that comes later moves the ctime.
    fn is_settled(&self, pinned: Option<BorrowedFd>, stamp: &Stamp) -> io::Result<bool> {
        if !clock::precedes(stamp.changed, self.trusted_before) {
            return Ok(false);
        }
        match (self.evidence, pinned) {
            (Evidence::Device(probe, _), Some(file)) => Ok(!probe.has_writers(file)?),
            (Evidence::Device(..), None) => Ok(stamp.file_type() != FileType::RegularFile),
            _ => Ok(true),
        }
    }

    /// Lists a file that may have changed.
    fn examine(
        &mut self,
        pinned: Option<BorrowedFd>,
        entry: Entry,
        earlier: Option<Earlier>,
    ) -> io::Result<()> {
        let stamp = self.lasting(entry.stamp);
        let is_settled = self.is_settled(pinned, &stamp)?;
        if let (Evidence::Device(probe, _), Some(pinned)) = (self.evidence, pinned)
            && !is_settled
        {
            if self.control.expects_rest() {
                self.await_direct_io(probe, pinned)?;
            }
            if stamp.size >= SMALLEST_MAPPED {
                self.busy.note(&self.path, &entry.name);
            }
        }

        let file = match pinned {
            // A reader takes such a file by one name, whose changes need not be those that another was listed with.
            Some(_) if stamp.links > 1 && !is_settled => None,
            Some(pinned) if stamp.size >= SMALLEST_MAPPED => self.open(pinned)?,
            _ => None,
        };
        let generation = match (&file, &self.evidence) {
            (Some(file), Evidence::Device(..)) => sys::generation(file.as_fd())?,
            _ => 0,
        };
        // A new file with a deleted one's number may have holes where a reader saw that one's data.
        let was_mapped = earlier
            .as_ref()
            .is_some_and(|it| it.record.is_mapped && it.record.generation == generation);
        let mapping = match &file {
            Some(file) => self.map(file.as_fd(), &stamp, was_mapped)?,
            None => None,
        };
        self.ledger.record(&Record {
            generation,
            name: entry.name.clone(),
            stamp,
            is_settled,
            is_mapped: mapping.is_some(),
        })?;
        match (mapping, earlier) {
            (Some(mapping), Some(earlier)) if was_mapped && !mapping.is_in_doubt => {
                self.list_part(entry, mapping, earlier)
            }
            (mapping, earlier) => {
                earlier.map_or(Ok(()), Earlier::skip)?;
                self.list_whole(entry, mapping)
            }
        }
    }

    /// Nothing if someone holds a lease on it.
    fn open(&self, pinned: BorrowedFd) -> io::Result<Option<OwnedFd>> {
        let name = DecInt::from_fd(pinned);
        match fs::openat(
            &self.descriptors,
            name,
            READING | OFlags::NONBLOCK,
            Mode::empty(),
        ) {
            Err(Errno::WOULDBLOCK) => Ok(None),
            file => Ok(Some(file?)),
        }
    }

    fn map<'b>(
        &mut self,
        file: BorrowedFd<'b>,
        stamp: &Stamp,
        was_mapped: bool,
    ) -> io::Result<Option<Mapping<'b>>>
    where
        'a: 'b,
    {
        match self.evidence {
            Evidence::Clock(_) => Ok(None),
            Evidence::Snapshots(_) => Ok(Some(Mapping {
                extents: Box::new(btrfs::FileExtents::new(file, stamp.inode)),
                is_in_doubt: false,
            })),
            Evidence::Device(probe, watch) => {
                if let Some(bypass) = DeviceWatch::bypass(file)? {
                    self.fallback = Some(bypass);
                    return Ok(None);
                }
                let is_in_flight = !self.await_direct_io(probe, file)?;
                fiemap::write_back(file)?;
                let has_gap = was_mapped && watch.has_gap()?;
                if has_gap {
                    self.fallback = Some(Fallback::MissedWrites);
                }
                let is_in_doubt = !was_mapped || has_gap || watch.was_remapped(stamp.inode);
                // There is no telling which of its bytes are still to land.
                if is_in_flight && is_in_doubt {
                    return Ok(None);
                }
                let extents = fiemap::FileExtents::new(file);
                let extents: Box<dyn Extents> = if is_in_flight {
                    Box::new(InFlight { extents, watch })
                } else {
                    Box::new(extents)
                };
                Ok(Some(Mapping {
                    extents,
                    is_in_doubt,
                }))
            }
        }
    }

    fn await_direct_io(&mut self, probe: &ActivityProbe, file: BorrowedFd) -> io::Result<bool> {
        let started = Instant::now();
        let has_paused = probe.await_direct_io(file, self.patience.min(PATIENCE_PER_FILE))?;
        self.patience = self.patience.saturating_sub(started.elapsed());
        if !has_paused {
            self.fallback = Some(Fallback::NeverIdle);
            self.control.note_restless();
        }
        Ok(has_paused)
    }

    fn list_whole(&mut self, entry: Entry, mapping: Option<Mapping>) -> io::Result<()> {
        let stamp = entry.stamp;
        if stamp.file_type() == FileType::RegularFile {
            let share = stamp.size.min(entry.allocated) / u64::from(stamp.links.max(1));
            self.bytes = self.bytes.saturating_add(share);
        }
        self.changes.put(&Change::Whole {
            name: entry.name,
            inode: stamp.inode,
        })?;
        let Some(mut mapping) = mapping else {
            return Ok(());
        };
        let recorded = Recorded {
            extents: &mut *mapping.extents,
            ledger: &mut self.ledger,
        };
        recorded.finish()
    }

    fn list_part(&mut self, entry: Entry, mapping: Mapping, earlier: Earlier) -> io::Result<()> {
        let mut extents = mapping.extents;
        let Stamp { inode, size, .. } = entry.stamp;
        let watch = match self.evidence {
            Evidence::Device(_, watch) => Some(watch),
            _ => None,
        };
        // A reader may have seen data that has since become a hole again.
        let was_emptied = watch.is_some_and(|watch| watch.was_emptied(inode));
        let name = entry.name;
        self.changes.put(&Change::Part { name, inode })?;
        let mut listed = 0;
        let mut list = |bytes: Range<u64>| {
            let added = self.changes.range(bytes)?;
            listed += added.end.min(size).saturating_sub(added.start);
            Ok(())
        };
        // What lay past the nearer of the two ends, in that block, reads differently now.
        let old_size = earlier.record.stamp.size;
        let edge = (old_size != size).then_some(old_size.min(size));
        let mut old = earlier.ledger.extents();
        let mut new = Recorded {
            extents: &mut *extents,
            ledger: &mut self.ledger,
        };
        extents::compare(&mut old, &mut new, |bytes, comparison| {
            let edge = edge.filter(|edge| bytes.contains(edge));
            let before_edge = bytes.start..edge.unwrap_or(bytes.end);
            match (comparison, watch) {
                (Comparison::Different, _) => return list(bytes),
                (Comparison::Empty, _) if was_emptied => return list(bytes),
                (Comparison::InPlace(address), Some(watch)) => watch
                    .written(before_edge, address)
                    .try_for_each(&mut list)?,
                _ => {}
            }
            edge.map_or(Ok(()), |edge| list(edge..bytes.end))
        })?;
        new.finish()?;
        old.skip()?;
        self.bytes = self.bytes.saturating_add(listed.min(entry.allocated));
        self.changes.end()
    }
}
