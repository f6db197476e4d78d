//! The simulator as a client sees it, over its sockets.

mod chaos;
mod client;
mod http;
mod pd;
mod reads;
mod refusals;
mod registering;
mod resolved;
mod rows;
mod servers;
mod streams;
mod transactions;
mod writes;
