use std::path::PathBuf;

use protox::prost_reflect::DescriptorPool;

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

/// Who may call a method is never left to a default.
fn check_scopes(pool: &DescriptorPool) -> Result<(), String> {
    let option = pool.get_extension_by_name("kindred.v1.key_scope").ok_or("the option key_scope is not declared")?;
    for service in pool.services() {
        for method in service.methods() {
            let options = method.options();
            let scopes = options.get_extension(&option);
            let scopes = scopes.as_list().unwrap_or_default();
            if scopes.is_empty() || scopes.iter().any(|scope| scope.as_enum_number() == Some(0)) {
                return Err(format!("{} needs `option (key_scope) = KEY_SCOPE_...;`", method.full_name()));
            }
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=kindred");
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_source_info(true).include_imports(true).open_files(PROTOS)?;
    check_scopes(&compiler.descriptor_pool())?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names().btree_map(["."]).bytes(["."]);
    let services = tonic_prost_build::configure().codec_path("crate::Codec");
    services.compile_fds_with_config(compiler.file_descriptor_set(), config)?;
    Ok(())
}
