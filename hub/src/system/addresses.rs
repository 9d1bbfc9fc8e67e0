//! Where the hub listens, and the URLs and names under which clients and agents reach it.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use http::Uri;

#[derive(Debug, clap::Args)]
#[group(id = "addresses")]
pub struct Options {
    /// Where to serve the API and the gRPC health service. Port 0 picks a free one
    #[arg(
        long,
        env = "ROADSTEAD_LISTEN",
        value_name = "ADDRESS",
        default_value = "127.0.0.1:7443"
    )]
    pub listen: SocketAddr,

    /// Where to serve agents
    #[arg(
        long,
        env = "ROADSTEAD_AGENT_LISTEN",
        value_name = "ADDRESS",
        default_value = "127.0.0.1:7444"
    )]
    pub agent_listen: SocketAddr,

    /// How clients reach the API, if not at --listen
    #[arg(long, env = "ROADSTEAD_ADVERTISE_URL", value_name = "URL", value_parser = https_url)]
    pub advertise_url: Option<Uri>,

    /// How agents reach the hub, if not at --agent-listen
    #[arg(long, env = "ROADSTEAD_AGENT_ADVERTISE_URL", value_name = "URL", value_parser = https_url)]
    pub agent_advertise_url: Option<Uri>,

    /// Another name or address for the serving certificates. May be repeated
    #[arg(
        long,
        env = "ROADSTEAD_TLS_SAN",
        value_name = "NAME",
        value_delimiter = ','
    )]
    pub tls_san: Vec<String>,
}

/// Parses the value of a flag that names a hub.
pub fn https_url(text: &str) -> Result<Uri, String> {
    let url = text.parse::<Uri>().ok();
    let url = url.filter(|url| {
        url.scheme_str() == Some("https") && url.host().is_some_and(|host| !host.is_empty())
    });
    let url = url.filter(|url| url.path() == "/" && url.query().is_none());
    url.ok_or_else(|| "must be https://HOST or https://HOST:PORT".into())
}

/// The address to give to clients: the advertised one, or else where the hub is listening.
pub fn public_url(advertised: Option<&Uri>, mut bound: SocketAddr) -> String {
    if let Some(authority) = advertised.and_then(Uri::authority) {
        return format!("https://{authority}");
    }
    // `[::]` takes IPv4 too, and many hosts have no `::1`.
    if bound.ip().is_unspecified() {
        bound.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("https://{bound}")
}

/// The names that the serving certificate covers: loopback, and where the hub listens and is
/// advertised.
pub fn serving_names(listen: &[SocketAddr], advertised: &[Uri]) -> Vec<String> {
    let mut names = BTreeSet::from(["localhost", "127.0.0.1", "::1"].map(String::from));
    let addresses = listen.iter().map(SocketAddr::ip);
    let specific = addresses.filter(|ip| !ip.is_unspecified());
    names.extend(specific.map(|ip| ip.to_string()));
    let hosts = advertised.iter().filter_map(Uri::host);
    names.extend(hosts.map(|host| host.trim_matches(['[', ']']).to_lowercase()));
    names.into_iter().collect()
}

/// One IPv6 host can use any address in its /64.
pub fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => std::net::Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_get_an_address_that_they_can_dial() {
        for (advertised, bound, expected) in [
            (None, "10.0.0.1:1", "https://10.0.0.1:1"),
            (None, "0.0.0.0:1", "https://127.0.0.1:1"),
            (None, "[::]:1", "https://127.0.0.1:1"),
            (
                Some("https://hub.example.com/"),
                "0.0.0.0:1",
                "https://hub.example.com",
            ),
        ] {
            let advertised = advertised.map(|url| https_url(url).unwrap());
            assert_eq!(
                public_url(advertised.as_ref(), bound.parse().unwrap()),
                expected
            );
        }
        for bad in ["http://hub", "hub:7443", "https://hub/api"] {
            assert!(https_url(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn serving_names_cover_listeners_and_advertised_hosts() {
        let listen = ["0.0.0.0:1", "192.0.2.1:2"].map(|text| text.parse().unwrap());
        let urls = ["https://Hub.example:7444", "https://[2001:db8::1]"];
        let names = serving_names(&listen, &urls.map(|text| text.parse().unwrap()));
        let expected = "127.0.0.1 192.0.2.1 2001:db8::1 ::1 hub.example localhost";
        assert_eq!(names.join(" "), expected);
    }
}
