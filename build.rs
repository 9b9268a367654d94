//! Generates the wire types. protox stands in for protoc, so cargo alone builds the crate.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto/onnx.proto");
    let schema = protox::compile(["onnx.proto"], ["proto"])?;
    // `Bytes` fields borrow from the mapped file, where `Vec<u8>` would copy every weight.
    prost_build::Config::new().bytes(["."]).compile_fds(schema)?;
    Ok(())
}
