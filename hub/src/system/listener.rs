//! Serves a router over TLS, as HTTP/1.1 and HTTP/2. `server` uses it for both ports.
//!
//! Anyone can connect, so it bounds what a connection can make the hub hold: the handshake, the
//! headers and the buffers. `unauthenticated` bounds the number of such connections.

use std::{
    error::Error,
    io,
    net::{Ipv4Addr, SocketAddr},
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::Router;
use futures::TryFutureExt;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::graceful::GracefulConnection,
};
use rustix::io::Errno;
use rustls::{ServerConfig, pki_types::CertificateDer};
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpSocket, TcpStream},
    runtime::Handle,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{
    threads,
    unauthenticated::{Connection, UnauthenticatedConnections},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Several times what a post-quantum key share and a chain of RSA certificates take, and one whole
/// record of data, which rustls may read before it reports that the handshake has ended.
const MAX_HANDSHAKE_BYTES: u64 = (20 + 17) << 10;
/// A connection that has not authenticated by then takes no further requests.
const AUTHENTICATION_TIMEOUT: Duration = Duration::from_secs(45);
/// How long its requests in flight then get. One may be a sign-in that waits for the provider.
const UNAUTHENTICATED_DRAIN_TIMEOUT: Duration = Duration::from_secs(15);
/// How long an HTTP/1.1 connection waits for its next request. Clients drop idle connections sooner
/// (Go's after 90 s), so they never send on one that the hub is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(100);
/// HTTP/2 pings find a peer that vanished without closing its connection.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(20);
/// How long requests in flight get to finish.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);
/// Accepting mostly fails for lack of file descriptors, which does not end at once.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(250);

/// A whole fleet connects at once after a restart. Linux allows this many by default.
const BACKLOG: u32 = 4096;
/// How many connections each port evicts when the process has no file descriptor left.
const EVICTIONS_PER_FAILED_ACCEPT: usize = 16;
/// Time for the evicted connections to close.
const EVICTION_DELAY: Duration = Duration::from_millis(5);
/// How much of one response HTTP/2 buffers for a peer that is not reading.
const MAX_SEND_BUFFER_BYTES: usize = 128 << 10;

/// HTTP/1.1 also limits the number of headers, and allocates room for them all for each request.
const TYPICAL_HEADER_BYTES: usize = 128;

#[derive(Clone, Copy)]
struct Limits {
    /// How much a stream may send that the hub has not read.
    window_bytes: u32,
    header_bytes: u32,
    /// For a peer with a verified certificate. A front proxy sends a header for each group.
    certified_header_bytes: u32,
    /// Of all unauthenticated connections. One in its handshake weighs 1.
    max_unauthenticated_weight: usize,
    /// What an unauthenticated connection gains with its handshake, and with each request in flight.
    added_weight: usize,
}

const API_LIMITS: Limits = Limits {
    window_bytes: 1 << 20,
    // Room for an ID token with a thousand groups.
    header_bytes: 64 << 10,
    // Kubernetes' own limit.
    certified_header_bytes: 1 << 20,
    max_unauthenticated_weight: 4096,
    added_weight: 3,
};

const AGENT_LIMITS: Limits = Limits {
    // A busy hub buffers this much for each agent.
    window_bytes: 128 << 10,
    header_bytes: 16 << 10,
    certified_header_bytes: 16 << 10,
    // The largest fleet can be in its handshakes all at once.
    max_unauthenticated_weight: 12_288,
    added_weight: 2,
};

/// A bound socket. Connections wait in its backlog until it is served.
pub struct Port {
    socket: TcpListener,
    pub address: SocketAddr,
    runtime: Handle,
    limits: Limits,
    pub unauthenticated: Arc<UnauthenticatedConnections>,
}

impl Port {
    /// It has its own runtime, so that a request does not queue behind a fleet's reports.
    pub fn for_api(address: SocketAddr) -> io::Result<Self> {
        Self::bind(address, threads::api_runtime()?, API_LIMITS)
    }

    pub fn for_agents(address: SocketAddr) -> io::Result<Self> {
        Self::bind(address, Handle::current(), AGENT_LIMITS)
    }

    fn bind(address: SocketAddr, runtime: Handle, limits: Limits) -> io::Result<Self> {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => match TcpSocket::new_v6() {
                // `[::]` stands for every address, also on a kernel that has no IPv6.
                Err(error)
                    if address.ip().is_unspecified()
                        && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) =>
                {
                    let address = (Ipv4Addr::UNSPECIFIED, address.port());
                    return Self::bind(address.into(), runtime, limits);
                }
                socket => socket?,
            },
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let socket = socket.listen(BACKLOG)?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            runtime,
            limits,
            unauthenticated: UnauthenticatedConnections::new(limits.max_unauthenticated_weight),
        })
    }
}

/// Who is on the other end. Every request has one among its extensions.
#[derive(Clone)]
pub struct Peer {
    pub address: SocketAddr,
    /// Present only when TLS has verified it.
    pub certificate: Option<Arc<CertificateDer<'static>>>,
    pub connection: Arc<Connection>,
}

/// Serves until `shutdown`, and then returns within [`SHUTDOWN_TIMEOUT`]. Handlers that stream
/// should end their streams on the same token. `all_ports` share the process's file descriptors.
pub async fn serve(
    port: Port,
    all_ports: &[Arc<UnauthenticatedConnections>],
    tls: Arc<ServerConfig>,
    router: Router,
    shutdown: CancellationToken,
) {
    let Port {
        socket: listener,
        runtime,
        limits,
        unauthenticated,
        ..
    } = port;
    let acceptor = TlsAcceptor::from(tls);
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            () = shutdown.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((socket, address)) => {
                // On `[::]`, an IPv4 peer shows as `::ffff:…`.
                let address = SocketAddr::new(address.ip().to_canonical(), address.port());
                let (acceptor, router) = (acceptor.clone(), router.clone());
                let peer = Peer {
                    address,
                    certificate: None,
                    connection: unauthenticated.accept(address.ip(), Instant::now()),
                };
                let (handle, shutdown) = (peer.connection.clone(), shutdown.child_token());
                let served = async move {
                    tokio::select! {
                        served = connection(socket, peer, limits, acceptor, router, &shutdown) => served,
                        () = handle.closed() => Err("the hub cut it".into()),
                        () = expire_if_unauthenticated(&handle, &shutdown) => Err("it did not authenticate".into()),
                    }
                };
                let served = served.unwrap_or_else(move |error| {
                    tracing::debug!(%address, %error, "a connection ended");
                });
                connections.spawn_on(served, &runtime);
            }
            Err(error) => {
                let evict = |port: &Arc<UnauthenticatedConnections>| {
                    port.evict(EVICTIONS_PER_FAILED_ACCEPT, Instant::now())
                };
                let is_out_of_files = matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::MFILE | Errno::NFILE)
                );
                if is_out_of_files && all_ports.iter().map(evict).sum::<usize>() > 0 {
                    sleep(EVICTION_DELAY).await;
                } else {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }
    drop(listener);
    let drained = async { while connections.join_next().await.is_some() {} };
    if timeout(SHUTDOWN_TIMEOUT, drained).await.is_err() {
        tracing::debug!(connections = connections.len(), "cutting connections");
    }
}

/// Never returns for a connection that authenticates.
async fn expire_if_unauthenticated(connection: &Connection, shutdown: &CancellationToken) {
    sleep(AUTHENTICATION_TIMEOUT).await;
    if !connection.is_authenticated() {
        shutdown.cancel();
        sleep(UNAUTHENTICATED_DRAIN_TIMEOUT).await;
    }
    if connection.is_authenticated() {
        std::future::pending().await
    }
}

async fn connection(
    socket: TcpStream,
    mut peer: Peer,
    limits: Limits,
    acceptor: TlsAcceptor,
    router: Router,
    shutdown: &CancellationToken,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    // Moves it from the runtime that accepted it to this one.
    let socket = TcpStream::from_std(socket.into_std()?)?;
    socket.set_nodelay(true)?;
    let (reader, writer) = socket.into_split();
    let socket = tokio::io::join(reader.take(MAX_HANDSHAKE_BYTES), writer);
    // Each stage's future is boxed. Otherwise every connection would reserve memory for all of
    // them.
    let handshake = Box::pin(timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)));
    let mut stream = match shutdown.run_until_cancelled(handshake).await {
        Some(stream) => Box::new(stream??),
        None => return Ok(()),
    };
    let (socket, session) = stream.get_mut();
    socket.reader_mut().set_limit(u64::MAX);
    let is_http2 = session.alpn_protocol() == Some(b"h2");
    let certificate = session.peer_certificates().and_then(<[_]>::first);
    peer.certificate = certificate.cloned().map(Arc::new);
    let is_certified = peer.certificate.is_some();
    let header_bytes = if is_certified {
        peer.connection.mark_authenticated();
        limits.certified_header_bytes
    } else {
        limits.header_bytes
    };
    let _weight = peer.connection.add_weight(limits.added_weight);
    let service = service_fn(move |mut request: http::Request<Incoming>| {
        let weight = peer.connection.add_weight(limits.added_weight);
        request.extensions_mut().insert(peer.clone());
        router.clone().oneshot(request).inspect_ok(|_| drop(weight))
    });
    let io = TokioIo::new(stream);
    if is_http2 {
        let served = Box::pin(
            http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .initial_stream_window_size(limits.window_bytes)
                .max_header_list_size(header_bytes)
                .max_send_buf_size(MAX_SEND_BUFFER_BYTES)
                .keep_alive_interval(KEEPALIVE_INTERVAL)
                .keep_alive_timeout(KEEPALIVE_TIMEOUT)
                .serve_connection(io, service),
        );
        Ok(drive(served, shutdown).await?)
    } else {
        let served = {
            let mut builder = http1::Builder::new();
            if is_certified {
                builder.max_headers(header_bytes as usize / TYPICAL_HEADER_BYTES);
            }
            builder
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE_TIMEOUT)
                .max_buf_size(header_bytes as usize);
            Box::pin(builder.serve_connection(io, service))
        };
        Ok(drive(served, shutdown).await?)
    }
}

async fn drive<C: GracefulConnection>(
    mut connection: Pin<Box<C>>,
    shutdown: &CancellationToken,
) -> Result<(), C::Error> {
    if let Some(ended) = shutdown.run_until_cancelled(connection.as_mut()).await {
        return ended;
    }
    connection.as_mut().graceful_shutdown();
    connection.await
}
