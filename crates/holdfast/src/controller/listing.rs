//! Holds planning back while one watch lists its collection.

use super::cache::Cache;
use crate::cluster::Seen;

pub struct Listing<'a> {
    cache: &'a Cache,
    /// Planning goes on without the kind once a list of it has failed, as when its conversion webhook is down.
    is_dispensable: bool,
    /// A list has begun, and none has ended since.
    is_underway: bool,
    holds_planning: bool,
    is_counted: bool,
}

impl<'a> Listing<'a> {
    /// A new cache already waits for each of its watches.
    pub fn new(cache: &'a Cache, is_dispensable: bool) -> Self {
        Self {
            cache,
            is_dispensable,
            is_underway: false,
            holds_planning: true,
            is_counted: false,
        }
    }

    pub fn follow(&mut self, seen: &Seen) {
        match seen {
            Seen::ListStarted if !self.is_underway => {
                self.is_underway = true;
                self.hold();
            }
            Seen::ListStarted if self.is_dispensable => self.release(),
            Seen::ListEnded => {
                self.is_underway = false;
                self.release();
            }
            _ => {}
        }
    }

    fn hold(&mut self) {
        if !std::mem::replace(&mut self.holds_planning, true) {
            self.cache.begin_list();
        }
    }

    fn release(&mut self) {
        if std::mem::take(&mut self.holds_planning) {
            self.cache.end_list();
        }
        if !std::mem::replace(&mut self.is_counted, true) {
            self.cache.count_listed();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use holdfast_plan::engine::Engine;

    /// Whether planning may go on after each of: a failed list, its retry, the end of that, and a later list.
    fn planning(is_dispensable: bool) -> [bool; 4] {
        let engine = Engine::new(Default::default(), &[], jiff::Timestamp::UNIX_EPOCH);
        let cache = Cache::new(engine, 1);
        let mut listing = Listing::new(&cache, is_dispensable);
        let events = [
            Seen::ListStarted,
            Seen::ListStarted,
            Seen::ListEnded,
            Seen::ListStarted,
        ];
        events.map(|seen| {
            listing.follow(&seen);
            cache.is_synced() && cache.is_current()
        })
    }

    #[test]
    fn only_a_dispensable_kind_is_done_without_when_its_list_fails() {
        assert_eq!(planning(false), [false, false, true, false]);
        assert_eq!(planning(true), [false, true, true, false]);
    }
}
