//! Keeps disk work off the async thread.

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        // A loop that died quietly would leave an agent that looks healthy and does nothing.
        Err(error) if error.is_panic() => std::process::abort(),
        Err(_shutting_down) => std::future::pending().await,
    }
}
