//! The gRPC messages of TiKV, PD and etcd that spanfeed and its simulator use.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! Only the fields and methods that we call are declared. Decoders skip the others.

#![allow(clippy::large_enum_variant, reason = "the protocol decides the shape of the messages")]

macro_rules! packages {
    ($($name:ident => $file:literal),* $(,)?) => {
        $(pub mod $name {
            tonic::include_proto!($file);
        })*
    };
}

packages! {
    cdcpb => "cdcpb",
    errorpb => "errorpb",
    etcdserverpb => "etcdserverpb",
    keyspacepb => "keyspacepb",
    kvrpcpb => "kvrpcpb",
    metapb => "metapb",
    pdpb => "pdpb",
    tikvpb => "tikvpb",
}
