//! The HTTP routes.

use super::Readiness;
use http::{Response, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::registry::Registry;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;

pub async fn serve(listener: TcpListener, metrics: Arc<Registry>, readiness: Readiness) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely: retrying at once would spin.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let metrics = metrics.clone();
        let readiness = readiness.clone();
        let service = hyper::service::service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(
                request.uri().path(),
                &metrics,
                &readiness,
            )))
        });
        // The timer drops clients that never finish a request.
        let mut server = hyper::server::conn::http1::Builder::new();
        tokio::spawn(
            server
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

fn answer(path: &str, metrics: &Registry, readiness: &Readiness) -> Response<String> {
    let mut response = Response::new(String::new());
    let (status, text) = match path {
        "/healthz" => (StatusCode::OK, "ok\n"),
        "/readyz" if readiness.get() => (StatusCode::OK, "ok\n"),
        "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        "/metrics" => match prometheus_client::encoding::text::encode(response.body_mut(), metrics)
        {
            Ok(()) => {
                let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                response.headers_mut().insert(
                    header::CONTENT_TYPE,
                    header::HeaderValue::from_static(format),
                );
                (StatusCode::OK, "")
            }
            Err(_) => (
                StatusCode::INTERNAL_SERVER_ERROR,
                "cannot encode the metrics\n",
            ),
        },
        _ => (
            StatusCode::NOT_FOUND,
            "the routes are /healthz, /readyz and /metrics\n",
        ),
    };
    *response.status_mut() = status;
    response.body_mut().push_str(text);
    response
}
