//! HTTP/1.1 connections to a hub that send exactly what a test writes, and read only when it does.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::TcpStream,
    sync::Arc,
};

use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::{Hub, OrFail, Port, WAIT_TIMEOUT, grpc};

pub struct RawConnection(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl RawConnection {
    /// Connects to one of the hub's ports, and sends `text`.
    pub fn send(hub: &Hub, port: &Port, text: &str) -> io::Result<Self> {
        let mut tls: ClientConfig =
            Arc::unwrap_or_clone(grpc::tls(&hub.ca, None).or_fail("set up TLS"));
        tls.alpn_protocols.clear();
        let address = port.address();
        let session = ClientConnection::new(Arc::new(tls), address.ip().into());
        let socket = TcpStream::connect_timeout(&address, WAIT_TIMEOUT)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(WAIT_TIMEOUT))?;
        socket.set_write_timeout(Some(WAIT_TIMEOUT))?;
        let stream = StreamOwned::new(session.map_err(io::Error::other)?, socket);
        let mut connection = Self(BufReader::with_capacity(256, stream));
        connection.write(text)?;
        Ok(connection)
    }

    /// A request to the API with a token. `more` is further header lines.
    pub fn request(hub: &Hub, token: &str, method: &str, path: &str, more: &str) -> Self {
        let head = format!(
            "{method} {path} HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer {token}\r\n{more}\r\n"
        );
        Self::send(hub, &hub.api_port, &head).or_fail(path)
    }

    pub fn write(&mut self, text: &str) -> io::Result<()> {
        self.0.get_mut().write_all(text.as_bytes())?;
        self.0.get_mut().flush()
    }

    /// Reads up to the next status line, and returns its code.
    pub fn status(&mut self) -> io::Result<u16> {
        for line in (&mut self.0).lines() {
            let line = line?;
            let code = line
                .split_once("HTTP/1.1 ")
                .and_then(|(_, rest)| rest.get(..3));
            if let Some(code) = code {
                return code.parse().map_err(io::Error::other);
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
