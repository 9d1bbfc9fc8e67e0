//! gRPC connections to a hub.

use std::{io, net::SocketAddr, sync::Arc};

use hyper_util::rt::TokioIo;
use rcgen::KeyPair;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tonic::transport::{Channel, Endpoint};

use crate::OrFail;

/// `ca` and the client's certificate are in PEM.
pub fn tls(ca: &str, client: Option<(&str, &KeyPair)>) -> anyhow::Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.as_bytes())?)?;
    let builder = ClientConfig::builder_with_provider(crate::pki::provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let mut config = match client {
        Some((pem, key)) => builder.with_client_auth_cert(
            vec![CertificateDer::from_pem_slice(pem.as_bytes())?],
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        )?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config))
}

/// Connects at the first call, on the runtime that is current now.
pub fn channel(address: SocketAddr, tls: Arc<ClientConfig>) -> Channel {
    let connector = tower::service_fn(move |_| dial(address, tls.clone()));
    endpoint(address).connect_with_connector_lazy(connector)
}

/// Connects now.
pub async fn connect(address: SocketAddr, tls: Arc<ClientConfig>) -> anyhow::Result<Channel> {
    let connector = tower::service_fn(move |_| dial(address, tls.clone()));
    Ok(endpoint(address).connect_with_connector(connector).await?)
}

async fn dial(
    address: SocketAddr,
    tls: Arc<ClientConfig>,
) -> io::Result<TokioIo<TlsStream<TcpStream>>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let stream = TlsConnector::from(tls).connect(address.ip().into(), socket);
    stream.await.map(TokioIo::new)
}

/// Given an https address to dial, tonic insists on doing the TLS itself.
fn endpoint(address: SocketAddr) -> Endpoint {
    let endpoint = Endpoint::from_shared(format!("http://{address}"));
    let origin = format!("https://{address}").parse();
    (endpoint.or_fail("parse the hub's address")).origin(origin.or_fail("parse the hub's address"))
}
