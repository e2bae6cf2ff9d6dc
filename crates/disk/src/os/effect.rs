//! Marks each change to a disk, so that it can be traced and so that tests can stop right after it.

use std::cell::RefCell;

type Observer = Box<dyn FnMut(&'static str)>;

thread_local! {
    static OBSERVER: RefCell<Option<Observer>> = const { RefCell::new(None) };
}

pub fn done(effect: &'static str) {
    tracing::trace!(effect);
    OBSERVER.with_borrow_mut(|observer| {
        if let Some(observer) = observer {
            observer(effect);
        }
    });
}

/// Sets what is called after each effect on this thread.
pub fn observe(observer: Option<Observer>) {
    OBSERVER.set(observer);
}
