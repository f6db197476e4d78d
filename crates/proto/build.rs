//! Compiles `proto/` in pure Rust, so that the build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = ["cdcpb.proto", "etcdserverpb.proto", "keyspacepb.proto", "pdpb.proto", "tikvpb.proto"];
    tonic_prost_build::configure()
        .bytes(".")
        .build_transport(false)
        .compile_fds(protox::compile(files, ["proto"])?)?;
    Ok(())
}
