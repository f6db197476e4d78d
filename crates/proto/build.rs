//! Compiles `proto/` in pure Rust, so that the build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    // Boxed, because an error is rare and several times the size of the pair that carries it.
    let builder = tonic_prost_build::configure()
        .bytes(".")
        .boxed(".kvrpcpb.KvPair.error")
        .build_transport(false);
    let files = ["cdcpb.proto", "etcdserverpb.proto", "keyspacepb.proto", "pdpb.proto"];
    builder.clone().compile_fds(protox::compile(files, ["proto"])?)?;
    // A test's server implements only the few of a store's methods that it needs.
    builder
        .generate_default_stubs(true)
        .compile_fds(protox::compile(["tikvpb.proto"], ["proto"])?)?;
    Ok(())
}
