//! How the tests connect to a broker.

use std::net::SocketAddr;

use rdkafka::ClientConfig;
use rdkafka::config::FromClientConfig;

/// The account on the SASL listeners, for PLAIN and both kinds of SCRAM.
pub const USER: &str = "ada";
pub const PASSWORD: &str = "correct-horse";

pub(super) fn client<T: FromClientConfig>(addr: SocketAddr, settings: &[(&str, &str)]) -> T {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", addr.to_string()).set("allow.auto.create.topics", "false");
    config.set("reconnect.backoff.max.ms", "200").set("socket.nagle.disable", "true");
    config.extend(settings.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
    config.create().unwrap()
}
