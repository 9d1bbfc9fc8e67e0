//! Serves `/healthz` and `/readyz` for the kubelet, and `/metrics`. The daemon starts it.

use std::{
    convert::Infallible,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use roadstead_telemetry::metrics;
use rustix::io::Errno;
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};

const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CONNECTIONS: usize = 64;

/// Set once the agent has joined, has works to look after, or stands by for the leader and has
/// reached the hub. A hub's
/// outage does not clear it, since the agent goes on working.
#[derive(Clone, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    pub fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Binds the address, and answers in the background from then on.
    pub async fn serve(&self, address: SocketAddr) -> io::Result<()> {
        let listener = match TcpListener::bind(address).await {
            // `[::]` stands for every address, also on a kernel that has no IPv6.
            Err(error)
                if address.ip().is_unspecified()
                    && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) =>
            {
                TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await?
            }
            listener => listener?,
        };
        tracing::info!(
            "serving /healthz, /readyz and /metrics on http://{}",
            listener.local_addr()?
        );
        tokio::spawn(self.clone().accept(listener));
        Ok(())
    }

    async fn accept(self, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            if connections.len() == MAX_CONNECTIONS {
                connections.join_next().await;
            }
            let Ok((socket, _)) = listener.accept().await else {
                // This usually means that file descriptors have run out, which takes a while to
                // clear.
                sleep(Duration::from_secs(1)).await;
                continue;
            };
            let readiness = self.clone();
            let service = service_fn(move |request: http::Request<_>| {
                std::future::ready(Ok::<_, Infallible>(readiness.answer(request.uri().path())))
            });
            let served = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(socket), service);
            connections.spawn(timeout(CONNECTION_TIMEOUT, served));
        }
    }

    fn answer(&self, path: &str) -> Response<String> {
        if path == "/metrics" {
            let mut response = Response::new(crate::metrics::page());
            let format = HeaderValue::from_static(metrics::CONTENT_TYPE);
            response.headers_mut().insert(CONTENT_TYPE, format);
            return response;
        }
        let (status, text) = match path {
            "/readyz" if !self.0.load(Ordering::Relaxed) => {
                (StatusCode::SERVICE_UNAVAILABLE, "not joined yet\n")
            }
            "/healthz" | "/readyz" => (StatusCode::OK, "ok\n"),
            _ => (StatusCode::NOT_FOUND, "not found\n"),
        };
        let mut response = Response::new(text.to_owned());
        *response.status_mut() = status;
        response
    }
}
