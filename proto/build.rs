//! Generates the gRPC code with protox, so that building needs no protoc.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    for name in ["agent", "health", "replica"] {
        // Code is also generated for the packages that a file imports. With a directory for each
        // package, those copies overwrite nothing.
        let out = PathBuf::from(env::var("OUT_DIR")?).join(name);
        fs::create_dir_all(&out)?;
        let mut compiler = protox::Compiler::new(["proto"])?;
        compiler
            .include_imports(true)
            .include_source_info(true)
            .open_file(format!("roadstead/{name}/v1/{name}.proto"))?;
        fs::write(
            out.join("descriptors"),
            compiler.encode_file_descriptor_set(),
        )?;
        let mut builder = tonic_prost_build::configure()
            .out_dir(out)
            .build_transport(false)
            .btree_map(".")
            .bytes(".roadstead.agent.v1.Delivery.spec_json")
            .skip_debug([
                ".roadstead.agent.v1.Delivery",
                ".roadstead.agent.v1.JoinRequest",
            ]);
        if name != "agent" {
            builder = builder.extern_path(".roadstead.agent.v1", "crate::agent");
        }
        builder.compile_fds(compiler.file_descriptor_set())?;
    }
    Ok(())
}
