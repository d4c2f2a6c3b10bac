use std::path::PathBuf;

use prost::Message;

const PROTOS: [&str; 8] = [
    "kindred/v1/admin.proto",
    "kindred/v1/placement.proto",
    "kindred/v1/evaluation.proto",
    "kindred/v1/data.proto",
    "kindred/v1/model.proto",
    "kindred/v1/recommendation.proto",
    "kindred/v1/schema.proto",
    "kindred/v1/segment.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=kindred");
    let descriptors = protox::compile(PROTOS, ["."])?;
    std::fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names().btree_map(["."]).bytes(["."]);
    tonic_prost_build::configure().compile_fds_with_config(descriptors, config)?;
    Ok(())
}
