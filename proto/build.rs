//! Generates the gRPC code with protox, so that building needs no protoc.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for name in ["agent", "health"] {
        let mut compiler = protox::Compiler::new(["proto"])?;
        compiler
            .include_imports(true)
            .include_source_info(true)
            .open_file(format!("roadstead/{name}/v1/{name}.proto"))?;
        fs::write(
            out.join(format!("{name}.descriptors")),
            compiler.encode_file_descriptor_set(),
        )?;
        tonic_prost_build::configure()
            .build_transport(false)
            .btree_map(".")
            .skip_debug([
                ".roadstead.agent.v1.Delivery",
                ".roadstead.agent.v1.JoinRequest",
            ])
            .compile_fds(compiler.file_descriptor_set())?;
    }
    Ok(())
}
