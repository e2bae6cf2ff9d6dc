//! A nameless file in a pool that holds one pass.

use std::fs::File;
use std::ops::Deref;
use std::sync::Arc;
use tokio::runtime::Handle;

/// Closing it frees its blocks, and so waits for its disk. That is kept off the async thread.
pub struct Staging(Option<File>);

impl Staging {
    pub fn new(file: File) -> Arc<Self> {
        Arc::new(Self(Some(file)))
    }
}

impl Deref for Staging {
    type Target = File;

    fn deref(&self) -> &File {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let file = self.0.take();
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn_blocking(move || drop(file));
        }
    }
}
