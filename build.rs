//! Generates the wire types. protox stands in for protoc, so cargo alone builds the crate.
//! Also tells the linker about the binary.

use std::env;
use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto/onnx.proto");
    let schema = protox::compile(["onnx.proto"], ["proto"])?;
    // `Bytes` fields borrow from the mapped file, where `Vec<u8>` would copy every weight.
    prost_build::Config::new().bytes(["."]).compile_fds(schema)?;

    // Loading the shared unwinder takes 2% of a small run. GCC installs this one beside it; a cross linker may lack it.
    let target = env::var("TARGET")?;
    if target.ends_with("-linux-gnu") && target == env::var("HOST")? {
        println!("cargo::rustc-link-arg-bins=-Wl,--push-state,--whole-archive,-lgcc_eh,--pop-state");
    }
    Ok(())
}
